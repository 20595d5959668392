// What a browser tab must mind: being hidden or offline, and the other tabs. None of it applies in Node.

const isPage = (): boolean => typeof document !== 'undefined';

/** Of the six connections that a browser gives a host over HTTP/1.1, the rest are left for requests. */
const SEATS = 4;
const TURN_MS = 400;

export function isAwake(): boolean {
  return !isPage() || (!document.hidden && navigator.onLine);
}

/** Calls back whenever `isAwake` may have changed, until the signal. */
export function watchWakefulness(onChange: () => void, signal: AbortSignal): void {
  if (!isPage()) return;
  document.addEventListener('visibilitychange', onChange, { signal });
  addEventListener('online', onChange, { signal });
  addEventListener('offline', onChange, { signal });
}

/** Resolves early on the signal. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = (): void => {
      clearTimeout(timer);
      signal?.removeEventListener('abort', wake);
      resolve();
    };
    const timer = setTimeout(wake, signal?.aborted ? 0 : ms);
    signal?.addEventListener('abort', wake);
  });
}

export interface Seat {
  /** Calls back once the turn is over and another stream is waiting. */
  whenWanted(giveWay: () => void): void;
}

/**
 * Waits for one of a gateway's seats, and holds it until the signal. Tabs take turns and never share a
 * stream, because they may be signed in as different users.
 */
export async function takeSeat(gateway: string, signal: AbortSignal): Promise<Seat | undefined> {
  if (!isPage() || !navigator.locks) return undefined;
  const queue = `rowcast ${gateway}`;
  const name = await navigator.locks.request(queue, { signal }, () => firstFreeSeat(queue, signal));
  const isWanted = async (): Promise<boolean> => {
    await sleep(TURN_MS, signal);
    return Boolean((await navigator.locks.query()).pending?.some((lock) => lock.name === name));
  };
  return {
    async whenWanted(giveWay: () => void): Promise<void> {
      while (!signal.aborted) if (await isWanted()) giveWay();
    },
  };
}

function firstFreeSeat(queue: string, signal: AbortSignal): Promise<string> {
  const seated = new AbortController();
  return new Promise((resolve, reject) => {
    for (let number = 0; number < SEATS; number++) {
      const name = `${queue} ${number}`;
      const sit = async (): Promise<void> => {
        if (seated.signal.aborted) return;
        seated.abort();
        resolve(name);
        if (!signal.aborted) await new Promise((leave) => signal.addEventListener('abort', leave));
      };
      navigator.locks.request(name, { signal: AbortSignal.any([signal, seated.signal]) }, sit).catch(reject);
    }
  });
}
