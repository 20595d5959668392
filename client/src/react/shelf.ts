import { hashKey, type Query, type QueryClient, type QueryKey } from '@tanstack/react-query';
import { hasReached, type RowcastRecord } from '../events.js';

/** Null is "there is no such record". */
export type Version = RowcastRecord | null;

/** Which of a resource's records a query shows: one (`id`), or a list. */
export interface View {
  id?: string;
  parent?: string;
  filter?: string;
}

const COALESCE_MS = 100;

function viewOf(query: Query): View {
  return query.queryKey[3] as View;
}

/** Whether every record belongs in this list, so that no request need say. */
function isWhole({ id, parent, filter }: View): boolean {
  return id === undefined && !parent && !filter;
}

function isUnder({ parent }: View, path: string): boolean {
  const segments = path.split('/');
  return !parent || parent.split('/').every((segment, n) => segment === '-' || segment === segments[n]);
}

/** One resource's lists and items in TanStack's cache. */
export class Shelf {
  readonly #queries: QueryClient;
  readonly #prefix: QueryKey;
  /** Each list's cursor, by the hash of its key. */
  readonly #listedAt = new Map<string, string>();
  /** Queries to refetch, unless they turn out to have reached this cursor. */
  readonly #stale = new Map<Query, string | undefined>();
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(queries: QueryClient, prefix: readonly [string, string, string]) {
    this.#queries = queries;
    this.#prefix = prefix;
  }

  key(view: View): QueryKey {
    return [...this.#prefix, view];
  }

  noteListed(view: View, cursor: string): void {
    this.#listedAt.set(hashKey(this.key(view)), cursor);
  }

  item(id: string): Version | undefined {
    return this.#queries.getQueryData(this.key({ id }));
  }

  /** What the queries show, by id. */
  records(): Map<string, RowcastRecord> {
    const records = new Map<string, RowcastRecord>();
    for (const query of this.#all()) {
      for (const record of [query.state.data ?? []].flat() as RowcastRecord[]) records.set(record.id, record);
    }
    return records;
  }

  /** Writes each query once, however many records changed. */
  put(versions: ReadonlyMap<string, Version>): void {
    for (const query of this.#all()) {
      const [view, shown] = [viewOf(query), query.state.data];
      if (shown === undefined) continue;
      const next = view.id === undefined ? merge(shown as RowcastRecord[], versions, view) : versions.get(view.id);
      if (next !== undefined && next !== shown) this.#queries.setQueryData(query.queryKey, next);
    }
  }

  /** Refetches the lists that cannot tell whether these records belong in them. */
  reconsider(paths: readonly string[], cursor?: string): void {
    const isUnsure = (view: View): boolean =>
      view.id === undefined && !isWhole(view) && paths.some((path) => isUnder(view, path));
    this.refetch(cursor, isUnsure);
  }

  refetch(cursor?: string, isChosen: (view: View) => boolean = () => true): void {
    for (const query of this.#all().filter((query) => isChosen(viewOf(query)))) {
      const isUnconditional = this.#stale.has(query) && this.#stale.get(query) === undefined;
      this.#stale.set(query, isUnconditional ? undefined : cursor);
    }
    this.#schedule();
  }

  /** Shows nothing of what was cached, and asks again. */
  clear(): void {
    void this.#queries.resetQueries({ queryKey: this.#prefix });
  }

  #schedule(): void {
    if (this.#stale.size === 0) return;
    this.#timer ??= setTimeout(() => {
      this.#timer = undefined;
      // A fetch under way may be older than the news, and cancelling it could starve a busy list.
      for (const [query, cursor] of this.#stale) if (query.state.fetchStatus === 'idle') this.#renew(query, cursor);
      this.#schedule();
    }, COALESCE_MS);
  }

  #renew(query: Query, cursor: string | undefined): void {
    this.#stale.delete(query);
    const listedAt = this.#listedAt.get(query.queryHash);
    if (cursor && listedAt && hasReached(listedAt, cursor)) return;
    // A query that nobody shows is dropped, or it would flash revoked records when it is next shown.
    if (query.getObserversCount() === 0) this.#queries.getQueryCache().remove(query);
    else void this.#queries.invalidateQueries({ predicate: (other) => other === query });
  }

  #all(): Query[] {
    return this.#queries.getQueryCache().findAll({ queryKey: this.#prefix });
  }
}

/** The list with these versions in it, or the same array if they do not concern it. */
export function merge(list: RowcastRecord[], versions: ReadonlyMap<string, Version>, view: View): RowcastRecord[] {
  const [merged, placed] = [[] as RowcastRecord[], new Set<string>()];
  for (const record of list) {
    const version = versions.get(record.id);
    if (version === undefined) merged.push(record);
    else if (version && isUnder(view, version.path)) merged.push(version);
    if (version) placed.add(record.id);
  }
  for (const [id, version] of isWhole(view) ? versions : []) if (version && !placed.has(id)) merged.push(version);
  return merged.length === list.length && merged.every((record, n) => record === list[n]) ? list : merged;
}
