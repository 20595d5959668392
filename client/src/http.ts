/** A token, or a function that is asked before each request. `refresh` says that the last one was refused. */
export type TokenSource = string | ((context: { refresh: boolean }) => string | Promise<string>);

export interface HttpOptions {
  /** The gateway. By default, the page's own origin. */
  url?: string;
  /** Leave it out where a cookie carries the session. */
  token?: TokenSource;
  /** `include` sends cookies to another origin. */
  credentials?: RequestCredentials;
  fetch?: typeof fetch;
}

interface ErrorBody {
  code?: string;
  message?: string;
  request_id?: string;
  field_details?: { field: string; message: string }[];
}

export class RowcastError extends Error {
  override readonly name = 'RowcastError';
  readonly status: number;
  /** Undefined if something other than the gateway answered, such as a proxy. */
  readonly code: string | undefined;
  readonly requestId: string | undefined;
  readonly fieldDetails: { field: string; message: string }[];
  readonly retryAfterMs: number;

  constructor(response: Response, body: ErrorBody | null) {
    super(body?.message ?? `the server answered ${response.status}`);
    this.status = response.status;
    this.code = body?.code;
    this.requestId = body?.request_id;
    this.fieldDetails = body?.field_details ?? [];
    this.retryAfterMs = Number(response.headers.get('retry-after')) * 1000 || 0;
  }
}

export interface Call {
  method?: string;
  query?: Record<string, string | undefined>;
  headers?: Record<string, string | undefined>;
  body?: string;
  signal?: AbortSignal;
}

function present(values: Record<string, string | undefined> = {}): [string, string][] {
  return Object.entries(values).filter((entry): entry is [string, string] => Boolean(entry[1]));
}

/** Requests to one gateway, each with a token that is renewed when it is refused. */
export class Http {
  readonly url: string;
  readonly #options: HttpOptions;
  #refreshing: Promise<string> | undefined;

  constructor(options: HttpOptions) {
    this.url = options.url?.replace(/\/$/, '') ?? '';
    this.#options = options;
  }

  /** Throws unless the answer is a success. */
  async send(path: string, call: Call, refresh = false): Promise<Response> {
    const { fetch: request = fetch, credentials, token: source } = this.#options;
    const token = await this.#token(refresh);
    const query = new URLSearchParams(present(call.query)).toString();
    const response = await request(`${this.url}${path}${query && `?${query}`}`, {
      method: call.method,
      headers: present({ ...call.headers, authorization: token && `Bearer ${token}` }),
      body: call.body,
      signal: call.signal,
      credentials,
      // Otherwise Chromium makes requests for one URL wait for each other.
      cache: 'no-store',
    });
    if (response.ok) return response;
    const error = new RowcastError(response, await response.json().catch(() => null));
    if (error.status === 401 && !refresh && typeof source === 'function') return this.send(path, call, true);
    throw error;
  }

  /** Requests that are refused together share one refresh, since a refresh token may work only once. */
  async #token(refresh: boolean): Promise<string | undefined> {
    const source = this.#options.token;
    if (typeof source !== 'function') return source;
    if (refresh) {
      this.#refreshing ??= Promise.resolve(source({ refresh })).finally(() => {
        this.#refreshing = undefined;
      });
    }
    return this.#refreshing ?? source({ refresh });
  }
}
