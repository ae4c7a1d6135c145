import { Deferred, backoff, sleep, within } from "./async.js";
import { type Book, BookReplica, type Table, TableReplica } from "./books.js";
import { BrokerError } from "./errors.js";
import type { Frame, Json, Notice, OutOfSync, SubscribeOptions, ViewOptions } from "./frames.js";
import { Link, type SocketConstructor } from "./link.js";
import { Router } from "./router.js";
import { Guard, type Session } from "./session.js";
import { Events, type Stream, type Subscription } from "./stream.js";
import { type ApiKey, mint } from "./tokens.js";

export type State = "connected" | "reconnecting" | "closed";

export interface Options {
  /** Such as `wss://edge.example.com/ws`. */
  url: string | URL;
  /** Called for each attempt, since a token opens one socket. With neither this nor `apiKey`, the client is anonymous. */
  token?: () => string | Promise<string>;
  apiKey?: ApiKey;
  /** For Node before 22: the `ws` package's. */
  WebSocket?: SocketConstructor;
  /** The tier's frames a second. Default 10. */
  frameRate?: number;
  /** Frames that a subscription may hold unread. Default 10,000. */
  queueLimit?: number;
  /** A silent link is pinged within two of these, and given up after one more. Default 5,000. */
  heartbeatMs?: number;
  /** For a token, a connection, or a request's answer. Default 10,000. */
  timeoutMs?: number;
  /** Told of each connection, each failed attempt, and the end. */
  onState?: (state: State, cause?: Error) => void;
  /** Closes the client, also while `connect` is waiting. */
  signal?: AbortSignal;
}

/** A connection that lasted this long starts the backoff again. */
const steadyMs = 5000;
/** One token may be lost to a restart of the broker. This many in a row are bad credentials. */
const maxUnauthorized = 3;

/** Resolves once connected. It waits out a broker that says to try later, and rejects on any other failure. */
export function connect(options: Options): Promise<Client> {
  return Client.connect(options);
}

export class Client {
  readonly #options: Options;
  readonly #router = new Router();
  readonly #guard = new Guard();
  readonly #stop = new AbortController();
  readonly #connected = new Deferred<void>();
  readonly #closed = new Deferred<void>();
  /** Resolves after `close`, and rejects with the cause if the client stops by itself. */
  readonly closed = this.#closed.promise;
  #state: State = "reconnecting";
  #link?: Link;

  private constructor(options: Options) {
    this.#options = options;
  }

  static async connect(options: Options): Promise<Client> {
    options.signal?.throwIfAborted();
    const client = new Client(options);
    options.signal?.addEventListener("abort", () => client.close(), { signal: client.#stop.signal });
    void client.#run();
    await client.#connected.promise;
    return client;
  }

  get state(): State {
    return this.#state;
  }

  /** Every event in order, with `out_of_sync` wherever some were lost. The market may be `*`, or a list. */
  subscribe(channel: "notices"): Subscription<Notice | OutOfSync>;
  subscribe<Payload = Json>(channel: string, market?: string | readonly string[] | null, options?: SubscribeOptions): Subscription<Frame<Payload>>;
  subscribe(channel: string, market?: string | readonly string[] | null, options: SubscribeOptions = {}): Subscription<Frame | Notice> {
    return this.#add(new Events(channel, [...new Set([market ?? []].flat())], options, this.#options.queueLimit ?? 10_000));
  }

  /** The newest book, each time that it has changed or gone stale. */
  book(channel: string, market?: string | null, options: ViewOptions = {}): Subscription<Book> {
    return this.#add(new BookReplica(channel, oneMarket(market), options));
  }

  /** The newest table. A number in a row that a double would round is given as a string. */
  table<Row = Json>(channel: string, market?: string | null, options: Omit<ViewOptions, "depth"> = {}): Subscription<Table<Row>> {
    return this.#add(new TableReplica<Row>(channel, oneMarket(market), options));
  }

  /**
   * Sends a command once, and returns the backend's reply. After a BrokerError it was not
   * carried out; after an UnknownOutcomeError it may have been. It never waits for a reconnect.
   */
  async request<Result = Json>(method: string, params: object = {}, options: { account?: string } = {}): Promise<Result> {
    this.#guard.check();
    const answer = await this.#live().call({ op: "request", method, params, account: options.account });
    if (answer.op !== "response") throw new Error(`${method} was answered with ${answer.op}`);
    return answer.result as Result;
  }

  /** Has the venue cancel this session's orders if the client goes away. Again changes the timeout. */
  async arm(timeoutMs: number): Promise<Session> {
    return this.#guard.arm(this.#live(), timeoutMs);
  }

  async disarm(): Promise<void> {
    await this.#guard.disarm(this.#live());
  }

  /** Ends every subscription. A session that is still armed fires. */
  close(): void {
    this.#end();
  }

  #add<T extends object>(stream: Stream<T>): Subscription<T> {
    if (this.#state === "closed") throw new BrokerError("closed", "the client has stopped");
    this.#router.add(stream);
    return stream;
  }

  #live(): Link {
    if (this.#state !== "connected" || !this.#link) throw new BrokerError("not_sent", `the client is ${this.#state}`);
    return this.#link;
  }

  async #run(): Promise<void> {
    const { signal } = this.#stop;
    let [failures, unauthorized, connectedAt] = [0, 0, Infinity];
    let everConnected = false;
    while (!signal.aborted) {
      try {
        const link = await this.#open();
        [unauthorized, connectedAt, everConnected] = [0, performance.now(), true];
        this.#router.attach(link);
        this.#enter("connected");
        this.#connected.resolve();
        await link.ended;
      } catch (thrown) {
        const cause = thrown instanceof Error ? thrown : new Error(String(thrown));
        const { code, status = 0, retryAfterMs = 0 } = cause instanceof BrokerError ? cause : {};
        this.#link?.close(cause);
        if (this.#state === "connected") this.#router.detach();
        if (status === 401) unauthorized++;
        const permanent = code === "revoked" || code === "session_taken_over" || [400, 403, 426].includes(status) || unauthorized >= maxUnauthorized;
        if (permanent || !(everConnected || status === 429 || status === 503)) return this.#end(cause);
        if (performance.now() - connectedAt > steadyMs) failures = 0;
        connectedAt = Infinity;
        this.#enter("reconnecting", cause);
        await sleep(retryAfterMs + backoff(failures++), signal);
      }
    }
  }

  /** Returns a socket that holds the session, so that no order can go out unguarded. */
  async #open(): Promise<Link> {
    const { token, apiKey, WebSocket = globalThis.WebSocket, frameRate = 10, heartbeatMs = 5000, timeoutMs = 10_000 } = this.#options;
    if (!WebSocket) throw new TypeError('there is no WebSocket here: pass the one of the "ws" package as the WebSocket option');
    const { signal } = this.#stop;
    const url = new URL(this.#options.url);
    const minting = apiKey ? mint(url, apiKey, AbortSignal.timeout(timeoutMs)) : token?.();
    if (minting !== undefined) url.searchParams.set("token", (await within(timeoutMs, signal, "a token", minting)).trim());
    signal.throwIfAborted();
    url.searchParams.set("refusal", "close");
    const link = (this.#link = new Link(new WebSocket(url.href), { frameRate, heartbeatMs, timeoutMs }));
    await within(timeoutMs, signal, "a connection", link.admitted);
    await this.#guard.takeOver(link);
    return link;
  }

  #enter(state: State, cause?: Error): void {
    if (this.#state === "closed") return;
    this.#state = state;
    queueMicrotask(() => this.#options.onState?.(state, cause)); // so that what it throws is not taken for a broken link
  }

  #end(cause?: Error): void {
    if (this.#state === "closed") return;
    const error = cause ?? new BrokerError("closed", "the client was closed");
    this.#enter("closed", cause);
    this.#stop.abort();
    this.#link?.close(error);
    this.#router.detach();
    this.#router.end(cause);
    if (!(cause instanceof BrokerError && cause.code === "session_taken_over")) this.#guard.fire();
    this.#connected.reject(error);
    if (cause) this.#closed.reject(cause);
    else this.#closed.resolve();
  }
}

function oneMarket(market?: string | null): string[] {
  if (market === "*") throw new RangeError("a book or a table is of one market");
  return market ? [market] : [];
}
