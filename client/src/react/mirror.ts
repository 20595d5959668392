import { onlineManager, replaceEqualDeep } from '@tanstack/react-query';
import type { Rowcast } from '../client.js';
import type { RowcastRecord } from '../events.js';
import { RowcastError } from '../http.js';
import { Listeners } from './listeners.js';
import { Pending, type Write } from './pending.js';
import { merge, type Shelf, type Version, type View } from './shelf.js';

/** A write that changed nothing has no event, so the wait for one must end. */
const ECHO_MS = 2000;

export interface News {
  id: string;
  version: Version;
  isOwnEvent: boolean;
}

/** Keeps one resource's cache right while fetches, writes and events overtake each other. */
export class Mirror {
  readonly shelf: Shelf;
  /** A refetched item differed from what was shown, and no event had said so. */
  readonly onDrift = new Listeners<{ previous: RowcastRecord; record?: RowcastRecord }>();
  readonly #client: Rowcast;
  readonly #collection: string;
  readonly #pending = new Map<string, Pending>();
  /** For each request under way, what has been learnt since it began. That outranks its answer. */
  readonly #flights = new Set<Map<string, Version>>();

  constructor(client: Rowcast, collection: string, shelf: Shelf) {
    this.#client = client;
    this.#collection = collection;
    this.shelf = shelf;
  }

  learn(news: readonly News[]): void {
    const shown = new Map<string, Version>();
    for (const { id, version, isOwnEvent } of news) {
      for (const flight of this.#flights) flight.set(id, version);
      this.#pending.get(id)?.learn(version, isOwnEvent);
      shown.set(id, this.#shown(id, version));
    }
    this.shelf.put(shown);
  }

  async list(view: View, signal: AbortSignal): Promise<RowcastRecord[]> {
    const [{ results, lastEventId }, learnt] = await this.#fly(
      this.#client.list(this.#path(view), { filter: view.filter, signal }),
    );
    this.shelf.noteListed(view, lastEventId);
    return merge(results, learnt, view).flatMap((record) => this.#shown(record.id, record) ?? []);
  }

  async item(view: View & { id: string }, signal: AbortSignal): Promise<Version> {
    const orNull = (error: unknown): null => {
      if (error instanceof RowcastError && error.code === 'not_found') return null;
      throw error;
    };
    const [fetched, learnt] = await this.#fly(this.#client.get(this.#path(view), signal).catch(orNull));
    const newer = learnt.get(view.id);
    const [previous, record] = [this.shelf.item(view.id), this.#shown(view.id, newer === undefined ? fetched : newer)];
    if (previous && replaceEqualDeep(previous, record) !== previous) {
      this.onDrift.tell({ previous, record: record ?? undefined });
    }
    return record;
  }

  async create(parent: string | undefined, fields: Partial<RowcastRecord>): Promise<RowcastRecord> {
    await online();
    const [record, learnt] = await this.#fly(this.#client.create(this.#path({ parent }), fields));
    if (!learnt.has(record.id)) {
      this.learn([{ id: record.id, version: record, isOwnEvent: false }]);
      this.shelf.reconsider([record.path]);
    }
    return record;
  }

  /** Shows the write at once, and takes it back if it fails. Null `fields` delete. */
  write(id: string, fields: Write['fields']): Promise<Version> {
    const pending = this.#pending.get(id) ?? new Pending(this.shelf.records().get(id));
    const write = { fields, isSent: false, isAnswered: false, isEchoed: false };
    this.#pending.set(id, pending);
    pending.writes.push(write);
    this.#show(id, pending);
    const outcome = pending.queue.then(() => this.#send(id, pending, write));
    pending.queue = outcome.catch(() => {
      this.#retire(id, pending, write);
      // A delete left its lists, and a write whose answer was lost may have happened.
      this.shelf.refetch();
    });
    return outcome;
  }

  async #send(id: string, pending: Pending, write: Write): Promise<Version> {
    await online();
    const [path, revision, { fields }] = [this.#path({ id }), pending.revision, write];
    write.isSent = true;
    const saved = fields ? await this.#client.update(path, fields) : await this.#client.delete(path).then(() => null);
    write.isAnswered = true;
    if (write.isEchoed) {
      this.#retire(id, pending, write);
      return saved;
    }
    // The database may have changed the values, or the key.
    write.fields = saved?.id === id ? pick(saved, Object.keys(fields ?? {})) : null;
    const isContested = pending.revision !== revision;
    if (!isContested) this.learn([{ id, version: write.fields && saved, isOwnEvent: false }]);
    const settled = pending.revision;
    setTimeout(() => {
      if (write.isEchoed) return;
      this.#retire(id, pending, write);
      if (isContested || pending.revision !== settled) this.shelf.refetch();
      else if (saved) this.shelf.reconsider([saved.path]);
    }, ECHO_MS);
    return saved;
  }

  #retire(id: string, pending: Pending, write: Write): void {
    pending.writes = pending.writes.filter((other) => other !== write);
    if (this.#pending.get(id) === pending) this.#show(id, pending);
  }

  #show(id: string, pending: Pending): void {
    const { shown } = pending;
    if (pending.writes.length === 0) this.#pending.delete(id);
    if (shown !== undefined) this.shelf.put(new Map([[id, shown]]));
  }

  /** The gateway's version, under this tab's own writes. */
  #shown(id: string, version: Version): Version {
    const pending = this.#pending.get(id);
    if (!pending) return version;
    pending.truth = version;
    if (pending.writes.length === 0) this.#pending.delete(id);
    return pending.shown ?? null;
  }

  async #fly<T>(request: Promise<T>): Promise<[T, Map<string, Version>]> {
    const learnt = new Map<string, Version>();
    this.#flights.add(learnt);
    return [await request.finally(() => this.#flights.delete(learnt)), learnt];
  }

  #path({ parent, id }: View): string {
    const collection = parent ? `${parent}/${this.#collection.split('/').at(-1)}` : this.#collection;
    return id === undefined ? collection : `${collection}/${id.split(',').map(encodeURIComponent).join(',')}`;
  }
}

function pick(record: RowcastRecord, names: string[]): Partial<RowcastRecord> {
  return Object.fromEntries(Object.entries(record).filter(([name]) => names.includes(name)));
}

async function online(): Promise<void> {
  if (onlineManager.isOnline()) return;
  let unsubscribe: (() => void) | undefined;
  await new Promise<void>((resolve) => {
    unsubscribe = onlineManager.subscribe((isOnline) => isOnline && resolve());
  });
  unsubscribe?.();
}
