import { Deferred } from "./async.js";
import type { Frame, Notice, OutOfSync, Outgoing, StreamName, SubscribeOptions, Subscribed } from "./frames.js";
import { newId } from "./link.js";

/** Iterate it with `for await`. Leaving the loop unsubscribes; a refusal, or a client that stops, throws there. */
export interface Subscription<T> extends AsyncIterableIterator<T, undefined> {
  /** Resolves when the broker has first accepted it. */
  readonly ready: Promise<void>;
  close(): void;
}

/** About as many markets as fit in one frame, with their cursors. */
export const maxMarkets = 1000;

/** One subscribe frame's worth of streams, through any number of sockets. */
export abstract class Stream<T> implements Subscription<T> {
  readonly id = newId();
  readonly #ready = new Deferred<void>();
  readonly ready = this.#ready.promise;
  /** Whether the broker has ever accepted it. */
  accepted = false;
  ended = false;
  /** Set by the router. */
  onClose?: () => void;
  resubscribe?: () => void;

  /** By market, which is "" on a channel that has none. */
  protected readonly cursors = new Map<string, number>();
  #error?: Error;
  #changed?: Deferred<void>;

  constructor(
    readonly channel: string,
    readonly markets: readonly string[],
    readonly options: SubscribeOptions,
  ) {}

  abstract receive(frame: Frame | Notice, text: string): void;
  /** What came before the ack has been received by now. */
  abstract acked(ack: Subscribed): void;
  interrupted?(): void;
  protected abstract take(): T | undefined;

  name(op: Outgoing["op"]): Outgoing {
    const { interval, account } = this.options;
    const markets = this.markets.length > 1 ? { markets: this.markets } : { market: this.markets[0] };
    return { op, channel: this.channel, ...markets, interval, account };
  }

  request(): Outgoing {
    const { depth, intervalMs, last } = this.options;
    const frame = { ...this.name("subscribe"), depth, interval_ms: intervalMs };
    const since = this.cursors.get("") ?? Object.fromEntries([...this.cursors].slice(0, maxMarkets));
    return this.cursors.size > 0 ? { ...frame, since } : { ...frame, last: this.accepted ? undefined : last };
  }

  accept(ack: Subscribed): void {
    this.acked(ack);
    this.accepted = true;
    this.#ready.resolve();
  }

  /** What is queued can still be read. */
  end(error?: Error): void {
    if (this.ended) return;
    this.ended = true;
    this.#error = error;
    this.#ready.reject(error ?? new Error("the subscription was closed"));
    this.interrupted?.();
    this.wake();
  }

  close(): void {
    if (!this.ended) this.onClose?.();
    this.end();
  }

  protected wake(): void {
    this.#changed?.resolve();
    this.#changed = undefined;
  }

  async next(): Promise<IteratorResult<T, undefined>> {
    for (;;) {
      const value = this.take();
      if (value !== undefined) return { value };
      if (this.#error) throw this.#error;
      if (this.ended) return { done: true, value: undefined };
      await (this.#changed ??= new Deferred()).promise;
    }
  }

  return(): Promise<IteratorResult<T, undefined>> {
    this.close();
    return Promise.resolve({ done: true, value: undefined });
  }

  [Symbol.asyncIterator](): this {
    return this;
  }
}

/** Every frame in order, from a bounded queue. */
export class Events extends Stream<Frame | Notice> {
  #queue: (Frame | Notice)[] = [];
  /** One for each market whose frames were thrown away. They are read before the queue. */
  readonly #losses = new Map<string | null, OutOfSync>();

  constructor(
    channel: string,
    markets: readonly string[],
    options: SubscribeOptions,
    private readonly limit: number,
  ) {
    super(channel, markets, options);
  }

  receive(frame: Frame | Notice): void {
    if (frame.op === "event") this.cursors.set(frame.market ?? "", frame.seq);
    if (this.#queue.length >= this.limit) {
      // All of it goes, so that a consumer which takes a snapshot now has room to catch up.
      for (const lost of this.#queue) {
        const stream = lost.op === "notice" ? { channel: this.channel, market: null } : lost;
        this.#losses.set(stream.market, outOfSync(stream, "fell_behind"));
      }
      this.#queue = [];
    }
    this.#queue.push(frame);
    this.wake();
  }

  acked(ack: Subscribed): void {
    if (ack.market !== "*") this.cursors.set(ack.market ?? "", ack.seq_at_join);
    else if (this.accepted) this.receive(outOfSync(ack, "wildcard_resumed"));
  }

  protected take(): Frame | Notice | undefined {
    for (const [market, loss] of this.#losses) {
      this.#losses.delete(market);
      return loss;
    }
    return this.#queue.shift();
  }
}

function outOfSync({ channel, market, interval, account }: StreamName, reason: OutOfSync["reason"]): OutOfSync {
  return { op: "out_of_sync", channel, market, interval, account, oldest_seq: null, reason };
}
