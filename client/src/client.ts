import type { RowcastRecord } from './events.js';
import { Feed, type FeedOptions, type Subscription } from './feed.js';
import { type Call, Http, type HttpOptions } from './http.js';
import { parseJson, stringifyJson } from './json.js';

export type RowcastOptions = HttpOptions;

export interface ListOptions {
  filter?: string;
  signal?: AbortSignal;
}

export interface Listing<T> {
  results: T[];
  /** Subscribe from here to miss nothing. */
  lastEventId: string;
}

export interface WriteOptions {
  /** An ETag from `getVersioned`. The write gets 412 if someone else has saved since. */
  ifMatch?: string;
}

interface Page<T> {
  results: T[];
  next_page_token: string;
  last_event_id: string;
}

async function read<T>(response: Promise<Response>): Promise<T> {
  return parseJson(await (await response).text());
}

/** One signed-in user's way to a gateway, in one tab. */
export class Rowcast {
  /** The tag on this client's writes. */
  readonly origin: string = `web-${crypto.getRandomValues(new BigUint64Array(1))[0]?.toString(36)}`;
  readonly #http: Http;

  constructor(options: RowcastOptions) {
    this.#http = new Http(options);
  }

  /** Follows the record feed until closed, reconnecting and resuming by itself. */
  subscribe<T extends RowcastRecord>(options: FeedOptions<T>): Subscription {
    return new Feed(this.#http, this.origin, options);
  }

  get<T extends RowcastRecord>(path: string, signal?: AbortSignal): Promise<T> {
    return read(this.#call(path, { signal }));
  }

  async getVersioned<T extends RowcastRecord>(path: string): Promise<{ record: T; etag: string }> {
    const response = this.#call(path, {});
    return { record: await read(response), etag: (await response).headers.get('etag') ?? '' };
  }

  /** Every page of a collection. */
  async list<T extends RowcastRecord>(collection: string, { filter, signal }: ListOptions = {}): Promise<Listing<T>> {
    const results: T[] = [];
    let page: Page<T> | undefined;
    do {
      const query = { filter, max_page_size: '1000', page_token: page?.next_page_token };
      page = await read<Page<T>>(this.#call(collection, { query, signal }));
      results.push(...page.results);
    } while (page.next_page_token);
    return { results, lastEventId: page.last_event_id };
  }

  create<T extends RowcastRecord>(collection: string, fields: Partial<T>): Promise<T> {
    return read(this.#write('POST', collection, fields));
  }

  update<T extends RowcastRecord>(path: string, fields: Partial<T>, options?: WriteOptions): Promise<T> {
    return read(this.#write('PATCH', path, fields, options));
  }

  async delete(path: string, options?: WriteOptions): Promise<void> {
    await this.#write('DELETE', path, undefined, options);
  }

  #write(method: string, path: string, fields: object | undefined, options?: WriteOptions): Promise<Response> {
    const headers = {
      'content-type': 'application/json',
      'x-rowcast-client': this.origin,
      'if-match': options?.ifMatch,
    };
    return this.#call(path, { method, headers, body: stringifyJson(fields) });
  }

  async #call(path: string, call: Call): Promise<Response> {
    // URL parsing would turn these into a request for another record.
    if (/[?#\\\t\r\n]|(^|\/)(\.|%2e){1,2}(\/|$)/i.test(path)) {
      throw new TypeError(`"${path}" is not a path: percent-encode its ids, which cannot be "." or ".."`);
    }
    return this.#http.send(`/api/aep/${path}`, call);
  }
}
