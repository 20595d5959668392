import { useCallback, useContext, useEffect, useRef, useState } from 'react';
import type { RowcastRecord } from '../events.js';
import { actorLabel, type RemoteChange } from './changes.js';
import { ToastContext, useStore } from './provider.js';

type Resources = string | readonly string[];

interface Whose {
  /** Also count the signed-in user's changes on other devices. */
  includeMine?: boolean;
}

const HIGHLIGHT_MS = 4000;
const BURST_MS = 1500;
/** A burst that never pauses is still told of. */
const LONGEST_BURST_MS = 10_000;

function useLatest<T>(value: T): { current: T } {
  const latest = useRef(value);
  useEffect(() => {
    latest.current = value;
  });
  return latest;
}

function useBatches<T extends RowcastRecord>(
  resource: Resources,
  includeMine: boolean,
  handler: (changes: RemoteChange<T>[]) => void,
): void {
  const store = useStore();
  const latest = useLatest((changes: RemoteChange[]): void => {
    const resources = [resource].flat();
    const chosen = changes.filter((change) => resources.includes(change.resource) && (includeMine || !change.byMe));
    if (chosen.length > 0) handler(chosen as RemoteChange<T>[]);
  });
  useEffect(() => store.onChanges.add((changes) => latest.current(changes)), [store, latest]);
}

export function useResourceEvents<T extends RowcastRecord>(
  resource: Resources,
  handler: (change: RemoteChange<T>) => void,
): void {
  useBatches<T>(resource, true, (changes) => {
    for (const change of changes) handler(change);
  });
}

/** Each record's latest change, by id, for four seconds after it. */
export function useRecentRemoteChanges<T extends RowcastRecord>(
  resource: Resources,
  { includeMine = false }: Whose = {},
): ReadonlyMap<string, RemoteChange<T>> {
  const [recent, setRecent] = useState<ReadonlyMap<string, RemoteChange<T>>>(new Map());
  useBatches<T>(resource, includeMine, (changes) => {
    setRecent((earlier) => new Map([...earlier, ...changes.map((change) => [change.id, change] as const)]));
    const expiring = new Set(changes);
    const expire = (all: typeof recent): typeof recent =>
      new Map([...all].filter(([, change]) => !expiring.has(change)));
    setTimeout(() => setRecent(expire), HIGHLIGHT_MS);
  });
  return recent;
}

export interface ToastOptions<T extends RowcastRecord> extends Whose {
  /** One sentence for a burst. It gets the changes that `describe` did not skip. */
  summarize?: (changes: RemoteChange<T>[]) => string | null;
  /** In place of the provider's. */
  toast?: (message: string) => void;
}

function countChanges(changes: RemoteChange[]): string {
  const actors = new Set(changes.map(actorLabel));
  return actors.size === 1 ? `${[...actors]} made ${changes.length} changes` : `${changes.length} changes were made`;
}

/** A toast for each change, or one for all that come within 1.5 s of each other. */
export function useChangeToasts<T extends RowcastRecord>(
  resource: Resources,
  describe: (change: RemoteChange<T>) => string | null,
  options: ToastOptions<T> = {},
): void {
  const provided = useContext(ToastContext);
  const { summarize = countChanges, includeMine = false, toast = provided } = options;
  if (!toast) throw new Error('useChangeToasts needs a `toast` function, here or on <RowcastProvider>');
  const burst = useRef({ changes: [] as RemoteChange<T>[], sentence: '', startedAt: 0, timer: 0 }).current;
  const tell = useLatest((): void => {
    const changes = burst.changes.splice(0);
    const message = changes.length === 1 ? burst.sentence : summarize(changes);
    if (message) toast(message);
  });
  useBatches<T>(resource, includeMine, (changes) => {
    const earlier = burst.changes.length;
    for (const change of changes) {
      const sentence = describe(change);
      if (!sentence) continue;
      burst.sentence = sentence;
      burst.changes.push(change);
    }
    if (earlier === 0) burst.startedAt = Date.now();
    if (burst.changes.length === earlier || Date.now() - burst.startedAt > LONGEST_BURST_MS) return;
    clearTimeout(burst.timer);
    burst.timer = window.setTimeout(() => tell.current(), BURST_MS);
  });
  useEffect(() => () => clearTimeout(burst.timer), [burst]);
}

/** Tells an open form that its record was saved or deleted elsewhere. */
export function useRemoteEdits<T extends RowcastRecord>(
  resource: string,
  id: string | undefined,
  { enabled = true }: { enabled?: boolean } = {},
): { change: RemoteChange<T> | null; dismiss: () => void } {
  const [change, setChange] = useState<RemoteChange<T> | null>(null);
  const dismiss = useCallback(() => setChange(null), []);
  const mirror = useStore().mirror(resource);
  useBatches<T>(resource, true, (changes) => {
    const latest = changes.findLast((change) => change.id === id);
    if (latest && enabled) setChange(latest);
  });
  // Changes that the stream could not replay show only in a refetch, and the form is just as stale.
  useEffect(() => {
    if (!enabled) return undefined;
    return mirror.onDrift.add(({ previous, record }) => {
      if (previous.id !== id) return;
      const nobody = { actor: null, actorName: null, byMe: false };
      const found = {
        kind: record ? 'updated' : 'deleted',
        resource,
        id,
        path: previous.path,
        previous,
        record,
        ...nobody,
      };
      setChange(found as RemoteChange<T>);
    });
  }, [mirror, resource, id, enabled]);
  const isCurrent = enabled && change?.id === id && change?.resource === resource;
  if (change && !isCurrent) setChange(null);
  return { change: isCurrent ? change : null, dismiss };
}
