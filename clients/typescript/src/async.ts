export class Deferred<T> {
  resolve!: (value: T) => void;
  reject!: (error: Error) => void;
  readonly promise = new Promise<T>((resolve, reject) => {
    this.resolve = resolve;
    this.reject = reject;
  });

  constructor() {
    this.promise.catch(() => undefined); // nobody has to be waiting
  }
}

/** Ends early when the signal aborts. */
export function sleep(ms: number, signal: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = (): void => {
      clearTimeout(timer);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : ms);
    signal.addEventListener("abort", wake);
  });
}

/** Rejects if the work takes longer than ms, or the signal aborts. */
export async function within<T>(ms: number, signal: AbortSignal, what: string, work: T | Promise<T>): Promise<T> {
  const done = new AbortController();
  const late = sleep(ms, AbortSignal.any([signal, done.signal])).then(() => {
    throw new Error(`gave up waiting for ${what}`);
  });
  try {
    return await Promise.race([work, late]);
  } finally {
    done.abort();
  }
}

/** A random wait, below a limit that doubles with each failure from 250 ms to 10 s. */
export function backoff(failures: number): number {
  return Math.random() * Math.min(250 * 2 ** failures, 10_000);
}
