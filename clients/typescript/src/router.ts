import { backoff, sleep } from "./async.js";
import { BrokerError, refusal } from "./errors.js";
import type { Answer, ErrorFrame, Frame, Incoming, Notice, StreamName, Subscribed, Unsubscribed } from "./frames.js";
import { type Link, newId } from "./link.js";
import { type Stream, maxMarkets } from "./stream.js";

type AnyStream = Stream<object>;

/** Longer than the broker goes on counting the subscriptions of a half-open socket. */
const halfOpenMs = 60_000;

/** Keeps every subscription on the current socket, and hands each its frames. */
export class Router {
  readonly #streams = new Map<number, AnyStream>();
  #link?: Link;
  #detached = new AbortController();
  #lostAt = -Infinity;
  /** Acks make the routes, as only the broker knows a group's markets or a default period. Null discards. */
  readonly #routes = new Map<string, AnyStream | null>();
  /** A replay or a snapshot comes before its ack, and waits here for the route. */
  #early: [Frame | Notice, string][] = [];

  add(stream: AnyStream): void {
    const { channel, markets, options } = stream;
    if (markets.length > maxMarkets) throw new RangeError(`one subscription takes up to ${maxMarkets} markets`);
    if (options.account === "*") throw new RangeError("subscribe to each account by name, so that each has its cursor");
    if ([...this.#streams.values()].some((other) => overlap(stream, other))) throw alreadySubscribed(channel);
    this.#streams.set(stream.id, stream);
    stream.resubscribe = () => this.#subscribe(stream);
    stream.onClose = () => this.#remove(stream);
    this.#subscribe(stream);
  }

  attach(link: Link): void {
    this.#link = link;
    this.#detached = new AbortController();
    link.onFrame = (frame, text) => this.#receive(frame, text);
    for (const stream of this.#streams.values()) this.#subscribe(stream);
  }

  detach(): void {
    this.#link = undefined;
    this.#detached.abort();
    this.#lostAt = performance.now();
    this.#routes.clear();
    this.#early = [];
    for (const stream of this.#streams.values()) stream.interrupted?.();
  }

  end(error?: Error): void {
    for (const stream of this.#streams.values()) stream.end(error);
    this.#streams.clear();
  }

  #subscribe(stream: AnyStream, failures = 0): void {
    const answered = (answer: Answer): void => {
      if (answer.op !== "error") return;
      // The room may be held by this client's own last socket.
      const crowded = answer.code === "subscription_limit_exceeded" && answer.scope !== "connection" && answer.scope !== "socket";
      if (temporary(answer) || (crowded && (stream.accepted || performance.now() - this.#lostAt < halfOpenMs))) {
        this.#retry(answer, failures, () => this.#subscribe(stream, failures + 1));
      } else {
        if (stream.accepted) this.#remove(stream);
        this.#streams.delete(stream.id);
        stream.end(refusal(answer));
      }
    };
    this.#link?.send({ id: stream.id, frame: () => (stream.ended ? undefined : stream.request()), answered });
  }

  #remove(stream: AnyStream, failures = 0): void {
    this.#streams.delete(stream.id);
    const answered = (answer: Answer): void => {
      if (answer.op === "error" && temporary(answer)) this.#retry(answer, failures, () => this.#remove(stream, failures + 1));
    };
    this.#link?.send({ id: newId(), frame: () => stream.name("unsubscribe"), answered });
  }

  #retry(error: ErrorFrame, failures: number, again: () => void): void {
    const { signal } = this.#detached;
    void sleep((error.retry_after_ms ?? 0) + backoff(failures), signal).then(() => signal.aborted || again());
  }

  #receive(frame: Incoming, text: string): void {
    if (frame.op === "event" || frame.op === "out_of_sync" || frame.op === "notice") this.#deliver(frame, text);
    else if (frame.op === "subscribed") this.#subscribed(frame);
    else if (frame.op === "unsubscribed") this.#unsubscribed(frame);
  }

  #deliver(frame: Frame | Notice, text: string): void {
    const name = frame.op === "notice" ? { channel: "notices", market: null } : frame;
    const stream = this.#routes.get(key(this.#routes.has(key(name)) ? name : { ...name, market: "*" }));
    if (stream === undefined) this.#early.push([frame, text]);
    else if (stream?.ended === false) stream.receive(frame, text);
  }

  #subscribed(ack: Subscribed): void {
    const stream = this.#streams.get(ack.id);
    const holder = this.#routes.get(key(ack));
    if (holder?.ended === false && holder !== stream) {
      // Two names for one stream. The unsubscribe ends both, and the holder then resumes.
      if (stream) this.#fail(stream, alreadySubscribed(ack.channel));
      return;
    }
    this.#routes.set(key(ack), stream ?? null);
    for (const [frame, text] of this.#early.splice(0)) this.#deliver(frame, text);
    stream?.accept(ack);
  }

  #unsubscribed(ack: Unsubscribed): void {
    const stream = this.#routes.get(key(ack));
    this.#routes.delete(key(ack));
    if (stream?.ended !== false) return;
    if (ack.reason) this.#fail(stream, new BrokerError(ack.reason, `the broker ended the subscription to ${ack.channel}`));
    else this.#subscribe(stream);
  }

  #fail(stream: AnyStream, error: Error): void {
    stream.end(error);
    this.#remove(stream);
  }
}

function key({ channel, market, interval, account }: StreamName): string {
  return [channel, market, interval, account].join(" ");
}

/** A rate limit with no time to wait means that the frame weighs more than its whole budget. */
function temporary({ code, retry_after_ms }: ErrorFrame): boolean {
  return (code === "rate_limit_exceeded" && retry_after_ms !== undefined) || code === "admission_unavailable";
}

function overlap(a: AnyStream, b: AnyStream): boolean {
  if (a.channel !== b.channel || a.options.interval !== b.options.interval || a.options.account !== b.options.account) return false;
  return a.markets.length + b.markets.length === 0 || a.markets.some((one) => b.markets.some((other) => one === other || one === "*" || other === "*"));
}

function alreadySubscribed(channel: string): BrokerError {
  return new BrokerError("already_subscribed", `a socket holds a stream once, and this client has that one of ${channel}`);
}
