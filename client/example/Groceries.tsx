import type { RowcastRecord } from '@rowcast/client';
import {
  actorLabel,
  type RemoteChange,
  RemoteChangeBadge,
  remoteChangeClass,
  useChangeToasts,
  useRecentRemoteChanges,
  useResourceCreate,
  useResourceDelete,
  useResourceList,
  useResourceUpdate,
} from '@rowcast/client/react';
import { memo, type ReactNode, useCallback, useDeferredValue, useState } from 'react';
import { toastError } from './Toasts.js';

interface Grocery extends RowcastRecord {
  name: string;
  checked: boolean;
}

function describe(change: RemoteChange<Grocery>): string {
  const { kind, record, previous } = change;
  const ticked = record?.checked ? 'checked off' : 'unchecked';
  const verbs = {
    created: 'added',
    deleted: 'removed',
    updated: record?.checked === previous?.checked ? 'edited' : ticked,
  };
  return `${actorLabel(change)} ${verbs[kind]} ${(record ?? previous)?.name ?? 'an item'}`;
}

function summarize(changes: RemoteChange<Grocery>[]): string {
  const actors = [...new Set(changes.map(actorLabel))].join(' and ');
  return `${actors} ${changes.every(({ kind }) => kind === 'deleted') ? 'cleared' : 'changed'} ${changes.length} items`;
}

export function Groceries(): ReactNode {
  const { data: groceries, error } = useResourceList<Grocery>('grocery');
  const recent = useRecentRemoteChanges<Grocery>('grocery');
  const { mutate: update } = useResourceUpdate<Grocery>('grocery');
  const { mutateAsync: remove } = useResourceDelete('grocery');
  useChangeToasts('grocery', describe, { summarize });

  const tick = useCallback<Tick>((id, checked) => update({ id, data: { checked } }, { onError: toastError }), [update]);
  const checked = groceries?.filter((grocery) => grocery.checked) ?? [];
  return (
    <>
      <NewGrocery />
      {error && <p role="alert">{error.message}</p>}
      {/* Deferred, so that React renders a long list in slices and typing stays smooth. */}
      <Rows groceries={useDeferredValue(groceries)} recent={useDeferredValue(recent)} tick={tick} />
      {checked.length > 0 && (
        <button type="button" onClick={() => Promise.all(checked.map(({ id }) => remove(id))).catch(toastError)}>
          Clear {checked.length} checked
        </button>
      )}
    </>
  );
}

function NewGrocery(): ReactNode {
  const [name, setName] = useState('');
  const create = useResourceCreate<Grocery>('grocery');
  return (
    <form
      className="add"
      onSubmit={(event) => {
        event.preventDefault();
        create.mutate({ name }, { onSuccess: () => setName(''), onError: toastError });
      }}
    >
      <input
        aria-label="New item"
        placeholder="Add an item"
        required
        value={name}
        onChange={(event) => setName(event.target.value)}
      />
      <button type="submit" disabled={create.isPending}>
        Add
      </button>
    </form>
  );
}

type Tick = (id: string, checked: boolean) => void;

interface RowsProps {
  groceries?: Grocery[];
  recent: ReadonlyMap<string, RemoteChange>;
  tick: Tick;
}

/** The browser skips each block of rows that is off screen. */
const BLOCK = 50;

const Rows = memo(({ groceries = [], recent, tick }: RowsProps): ReactNode => {
  const starts = Array.from({ length: Math.ceil(groceries.length / BLOCK) }, (_, block) => block * BLOCK);
  return (
    <div className="card">
      {starts.map((start) => (
        <ul key={start}>
          {groceries.slice(start, start + BLOCK).map((grocery) => (
            <Row key={grocery.id} grocery={grocery} change={recent.get(grocery.id)} tick={tick} />
          ))}
        </ul>
      ))}
    </div>
  );
});

const Row = memo(
  ({ grocery, change, tick }: { grocery: Grocery; change?: RemoteChange; tick: Tick }): ReactNode => (
    <li className={remoteChangeClass(change)}>
      <label>
        <input type="checkbox" checked={grocery.checked} onChange={(event) => tick(grocery.id, event.target.checked)} />
        <span className="name">{grocery.name}</span>
        <RemoteChangeBadge change={change} />
      </label>
    </li>
  ),
);
