import { notifyManager, type QueryClient } from '@tanstack/react-query';
import type { Rowcast } from '../client.js';
import type { ChangeData, FeedEvent, RowcastRecord } from '../events.js';
import type { FeedStatus } from '../feed.js';
import type { RemoteChange } from './changes.js';
import { Listeners } from './listeners.js';
import { Mirror, type News } from './mirror.js';
import { Shelf } from './shelf.js';

/** In a burst, the cache is written this often. */
const BATCH_MS = 50;

type RecordEvent = Extract<FeedEvent, { name: `resource.${string}` }>;

const KINDS = {
  'resource.created': 'created',
  'resource.updated': 'updated',
  'resource.deleted': 'deleted',
  'resource.hidden': 'deleted',
} as const;

/** Takes the feed's events to each resource's mirror, in batches, and then tells the hooks. */
export class Store {
  status: FeedStatus = 'connecting';
  readonly onStatus = new Listeners<FeedStatus>();
  readonly onChanges = new Listeners<RemoteChange[]>();
  readonly #client: Rowcast;
  readonly #me: string;
  readonly #mirrors: Map<string, Mirror>;
  #inbox: FeedEvent[] = [];
  #timer: ReturnType<typeof setTimeout> | undefined;
  #appliedAt = Number.NEGATIVE_INFINITY;
  #hasConnected = false;

  constructor(client: Rowcast, queries: QueryClient, collections: Record<string, string>, userId: string) {
    this.#client = client;
    this.#me = `users/${userId}`;
    const mirror = ([resource, collection]: [string, string]): [string, Mirror] => {
      // The next user to sign in must not be shown this one's records.
      const shelf = new Shelf(queries, ['rowcast', `${client.origin} ${userId}`, resource]);
      return [resource, new Mirror(client, collection, shelf)];
    };
    this.#mirrors = new Map(Object.entries(collections).map(mirror));
  }

  mirror(resource: string): Mirror {
    const mirror = this.#mirrors.get(resource);
    if (!mirror) throw new Error(`"${resource}" is not among the resources given to <RowcastProvider>`);
    return mirror;
  }

  /** Returns the way to disconnect. */
  connect(): () => void {
    const subscription = this.#client.subscribe({
      resources: [...this.#mirrors.keys()],
      // Only the stream says whether this tab's write came before or after someone else's.
      includeOwn: true,
      onEvent: (event) => {
        this.#inbox.push(event);
        this.#timer ??= setTimeout(
          () => this.#applyInbox(),
          Math.max(0, this.#appliedAt + BATCH_MS - performance.now()),
        );
      },
      onStatus: (status) => {
        this.status = status;
        this.onStatus.tell(status);
      },
    });
    return () => subscription.close();
  }

  #applyInbox(): void {
    const events = this.#inbox.splice(0);
    this.#timer = undefined;
    const changes = new Map<FeedEvent, RemoteChange>();
    notifyManager.batch(() => {
      for (const [resource, mirror] of this.#mirrors) {
        const isAbout = (event: FeedEvent): event is RecordEvent =>
          event.name in KINDS && (event as RecordEvent).data.resource === resource;
        this.#applyRecords(mirror, events.filter(isAbout), changes);
        for (const event of events) this.#obey(event, resource, mirror.shelf);
      }
    });
    this.#hasConnected ||= events.some((event) => event.name === 'stream.ready');
    if (changes.size > 0) this.onChanges.tell(events.flatMap((event) => changes.get(event) ?? []));
    this.#appliedAt = performance.now();
  }

  #applyRecords(mirror: Mirror, events: RecordEvent[], changes: Map<FeedEvent, RemoteChange>): void {
    if (events.length === 0) return;
    const known: Map<string, RowcastRecord | undefined> = mirror.shelf.records();
    const news: News[] = [];
    for (const event of events) {
      const { resource, id, path } = event.data;
      const { record, record_omitted, origin, actor = null, actor_name = null } = event.data as Partial<ChangeData>;
      const isOwnEvent = origin === this.#client.origin;
      if (record_omitted) mirror.shelf.refetch(event.id, (view) => (view.id ?? id) === id);
      else news.push({ id, version: record ?? null, isOwnEvent });
      if (!isOwnEvent) {
        const by = { actor, actorName: actor_name, byMe: actor === this.#me };
        changes.set(event, { kind: KINDS[event.name], resource, id, path, record, previous: known.get(id), ...by });
      }
      known.set(id, record);
    }
    mirror.learn(news);
    mirror.shelf.reconsider(
      news.flatMap(({ version }) => version?.path ?? []),
      events.at(-1)?.id,
    );
  }

  #obey(event: FeedEvent, resource: string, shelf: Shelf): void {
    if (event.name === 'stream.ready' && !event.data.resumed) {
      // A list that was fetched while the first stream opened has usually missed nothing.
      shelf.refetch(this.#hasConnected ? undefined : event.data.last_event_id);
    } else if (event.name === 'access.changed' && event.data.resources.includes(resource)) {
      shelf.refetch(event.id);
    } else if (event.name === 'stream.closed' && ['user_removed', 'token_revoked'].includes(event.data.reason)) {
      shelf.clear();
    }
  }
}
