import { createParser, type EventSourceMessage } from 'eventsource-parser';
import type { FeedEvent, RowcastRecord } from './events.js';
import { type Http, RowcastError } from './http.js';
import { parseJson } from './json.js';
import { isAwake, sleep, takeSeat, watchWakefulness } from './page.js';

/** `failed` is for good: the gateway refused the request itself, as for a bad filter. */
export type FeedStatus = 'connecting' | 'live' | 'paused' | 'failed' | 'closed';

export interface FeedOptions<T extends RowcastRecord = RowcastRecord> {
  /** Refetch on `access.changed`, and on a `stream.ready` that is not `resumed`. */
  onEvent(event: FeedEvent<T>): void;
  /** `error` is why the last attempt failed, if it did. */
  onStatus?(status: FeedStatus, error?: unknown): void;
  resources?: readonly string[];
  filter?: string;
  /** Also hear what a delete took along. A copy of a list needs it, so it is on by default. */
  sideEffects?: boolean;
  /** Also hear this client's own writes. */
  includeOwn?: boolean;
  lastEventId?: string;
  /** A connection that is silent for this long is replaced. The gateway speaks every 25 s. */
  silenceMs?: number;
}

export interface Subscription {
  readonly status: FeedStatus;
  readonly lastEventId: string | undefined;
  close(): void;
}

const FIRST_BACKOFF_MS = 250;
const LONGEST_BACKOFF_MS = 15_000;
/** A connection that lasted this long resets the backoff. */
const STEADY_MS = 2000;
/** A burst is handled in slices this long, so that the page can paint in between. */
const SLICE_MS = 10;
const GAVE_WAY = Symbol('another stream wanted the seat');

export class Feed<T extends RowcastRecord> implements Subscription {
  status: FeedStatus = 'connecting';
  lastEventId: string | undefined;
  readonly #http: Http;
  readonly #origin: string;
  readonly #options: FeedOptions<T>;
  readonly #closing = new AbortController();
  /** Ends the present run of connections, when the page is hidden or offline. */
  #run: AbortController | undefined;
  #needsFreshToken = false;

  constructor(http: Http, origin: string, options: FeedOptions<T>) {
    this.#http = http;
    this.#origin = origin;
    this.#options = options;
    this.lastEventId = options.lastEventId;
    watchWakefulness(() => this.#followPage(), this.#closing.signal);
    // The caller has its subscription before any callback.
    queueMicrotask(() => this.#followPage());
  }

  close(): void {
    this.#end('closed');
  }

  #end(status: FeedStatus, error?: unknown): void {
    if (this.#closing.signal.aborted) return;
    this.#closing.abort();
    this.#run?.abort();
    this.#report(status, error);
  }

  #report(status: FeedStatus, error?: unknown): void {
    if (status === this.status && error === undefined) return;
    this.status = status;
    guard(() => this.#options.onStatus?.(status, error));
  }

  #followPage(): void {
    if (this.#closing.signal.aborted) return;
    if (!isAwake()) {
      this.#run?.abort();
      this.#run = undefined;
      this.#report('paused');
    } else if (!this.#run) {
      this.#run = new AbortController();
      this.#report('connecting');
      void this.#keepConnected(this.#run.signal);
    }
  }

  async #keepConnected(run: AbortSignal): Promise<void> {
    let backoff = FIRST_BACKOFF_MS;
    while (!run.aborted) {
      const [connection, started] = [new AbortController(), performance.now()];
      const hangUp = (): void => connection.abort();
      run.addEventListener('abort', hangUp);
      const error = await this.#connect(connection).catch((error: unknown) => error);
      run.removeEventListener('abort', hangUp);
      hangUp();
      if (run.aborted || connection.signal.reason === GAVE_WAY) continue;

      const refusal = error instanceof RowcastError ? error : undefined;
      if (refusal?.code && [400, 403, 431].includes(refusal.status)) return this.#end('failed', error);
      if (this.status === 'live' && performance.now() - started > STEADY_MS) backoff = FIRST_BACKOFF_MS;
      this.#report('connecting', error);
      await sleep((refusal?.retryAfterMs ?? 0) + backoff * (0.5 + Math.random() / 2), run);
      backoff = Math.min(backoff * 2, LONGEST_BACKOFF_MS);
    }
  }

  async #connect(connection: AbortController): Promise<void> {
    const { resources, filter, sideEffects = true, silenceMs = 60_000 } = this.#options;
    const { signal } = connection;
    const seat = await takeSeat(this.#http.url, signal);
    const unlessSilent = <V>(work: Promise<V>): Promise<V> => {
      const watchdog = setTimeout(() => connection.abort(new Error('the connection fell silent')), silenceMs);
      return work.finally(() => clearTimeout(watchdog));
    };
    const call = {
      query: { resources: resources?.join(','), filter, side_effects: String(sideEffects) },
      headers: { accept: 'text/event-stream', 'last-event-id': this.lastEventId },
      signal,
    };
    const refresh = this.#needsFreshToken;
    this.#needsFreshToken = false;
    const response = await unlessSilent(this.#http.send('/api/events', call, refresh));
    if (!response.body || !response.headers.get('content-type')?.startsWith('text/event-stream')) {
      throw new Error(`${response.url} is not an event stream`);
    }
    seat?.whenWanted(() => connection.abort(GAVE_WAY));

    const messages: EventSourceMessage[] = [];
    const parser = createParser({ onEvent: (message) => messages.push(message) });
    const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
    let busyMs = 0;
    for (;;) {
      const chunk = await unlessSilent(reader.read());
      if (chunk.done) return;
      parser.feed(chunk.value);
      for (const message of messages.splice(0)) {
        signal.throwIfAborted();
        const started = performance.now();
        this.#handle(message);
        busyMs += performance.now() - started;
        if (busyMs < SLICE_MS) continue;
        busyMs = 0;
        await sleep(0);
      }
    }
  }

  #handle({ event: name, id, data }: EventSourceMessage): void {
    const event = { name, id, data: parseJson(data) } as FeedEvent<T>;
    if (id !== undefined) this.lastEventId = id || undefined;
    if (event.name === 'stream.ready') {
      if (!event.data.resumed) this.lastEventId = event.data.last_event_id;
      this.#report('live');
    } else if (event.name === 'stream.reset') {
      this.lastEventId = event.data.resume_after_event_id;
    } else if (event.name === 'stream.closed') {
      this.#needsFreshToken = event.data.reason !== 'shutdown';
    }
    const isOwn = 'origin' in event.data && event.data.origin === this.#origin;
    if (!isOwn || this.#options.includeOwn) guard(() => this.#options.onEvent(event));
  }
}

/** A callback that throws is reported as any uncaught error is, and does not break the stream. */
export function guard(callback: () => void): void {
  try {
    callback();
  } catch (error) {
    queueMicrotask(() => {
      throw error;
    });
  }
}
