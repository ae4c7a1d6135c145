import { Deferred } from "./async.js";
import { BrokerError, UnknownOutcomeError, refusal } from "./errors.js";
import type { Answer, ErrorFrame, Incoming, Outgoing } from "./frames.js";

/** The part of the standard WebSocket that is used, which `ws` has too. */
export interface Socket {
  send(text: string): void;
  close(code?: number): void;
  addEventListener(type: "open" | "error", listener: (event: object) => void): void;
  addEventListener(type: "message", listener: (event: { data: unknown }) => void): void;
  addEventListener(type: "close", listener: (event: { code: number; reason: string }) => void): void;
}

export type SocketConstructor = new (url: string) => Socket;

export interface Timing {
  frameRate: number;
  heartbeatMs: number;
  timeoutMs: number;
}

/** A frame to send, and what to do with its first answer. */
export interface Job {
  id: number;
  /** Called when its turn comes, so that cursors are fresh. Undefined withdraws it. */
  frame(): Outgoing | undefined;
  answered(answer: Answer): void;
  /** Set on a job that must not be sent twice. It is told if the socket ends first. */
  lost?(): void;
}

/** Half of the time in which the broker lets restores past the frame rate. */
const freeRestoreMs = 5000;
const silentBeatsToPing = 2;
const silentBeatsToDie = 3;

let lastId = 0;
export const newId = (): number => ++lastId;

/** One socket. It keeps to the frame rate, matches answers to frames, and notices silence. */
export class Link {
  readonly #socket: Socket;
  readonly #timing: Timing;
  readonly #admitted = new Deferred<void>();
  readonly #ended = new Deferred<never>();
  /** Resolves once the broker has answered on the socket. */
  readonly admitted = this.#admitted.promise;
  /** Rejects with the cause when the socket ends. */
  readonly ended = this.#ended.promise;
  onFrame?: (frame: Incoming, text: string) => void;

  /** Calls and pings go ahead of subscribes. */
  readonly #urgent: Job[] = [];
  readonly #routine: Job[] = [];
  readonly #unanswered = new Map<number, Job>();
  #rate: number;
  #credit: number;
  #creditAt = performance.now();
  #freeUntil = performance.now() + freeRestoreMs;
  #pacer?: number;
  #heartbeat?: number;
  #silentBeats = 0;
  #over = false;

  constructor(socket: Socket, timing: Timing) {
    this.#socket = socket;
    this.#timing = timing;
    this.#rate = this.#credit = timing.frameRate;
    socket.addEventListener("open", () => this.#ping()); // a refusal opens too, and then closes
    socket.addEventListener("error", (event) => {
      const why = "message" in event ? `: ${String(event.message)}` : ""; // a browser does not say
      this.close(new Error(`the connection to the broker failed${why}`));
    });
    socket.addEventListener("close", ({ code, reason }) => this.close(closeCause(code, reason)));
    socket.addEventListener("message", ({ data }) => {
      try {
        if (!this.#over) this.#receive(String(data));
      } catch (cause) {
        this.close(new Error("a frame could not be read", { cause }));
      }
    });
  }

  /** Queues a frame that is safe to send again, as it will be if the broker drops it. */
  send(job: Job): void {
    this.#routine.push(job);
    this.#flush();
  }

  /** Sends a frame at most once, and returns its answer. */
  call(frame: Outgoing): Promise<Answer> {
    JSON.stringify(frame); // so that params which cannot be encoded fail here, and not in the queue
    return new Promise((resolve, reject) => {
      const id = newId();
      const lost = (): void => {
        clearTimeout(timer);
        const queued = this.#urgent.indexOf(job);
        if (queued >= 0) this.#urgent.splice(queued, 1);
        if (this.#unanswered.delete(id)) reject(new UnknownOutcomeError(`no answer came to ${frame.method ?? frame.op}`));
        else reject(new BrokerError("not_sent", "the socket ended, or the frame rate left no room in time"));
      };
      const answered = (answer: Answer): void => {
        clearTimeout(timer);
        if (answer.op !== "error") resolve(answer);
        else if (answer.code === "backend_timeout" || answer.code === "backend_error") reject(new UnknownOutcomeError(answer.message));
        else reject(refusal(answer));
      };
      const job: Job = { id, frame: () => frame, answered, lost };
      const timer = setTimeout(lost, this.#timing.timeoutMs);
      if (this.#over) return lost();
      this.#urgent.push(job);
      this.#flush();
    });
  }

  close(cause: Error): void {
    if (this.#over) return;
    this.#over = true;
    clearTimeout(this.#pacer);
    clearInterval(this.#heartbeat);
    this.#socket.close(1000);
    this.#admitted.reject(cause);
    this.#ended.reject(cause);
    for (const job of [...this.#urgent, ...this.#unanswered.values()]) job.lost?.();
  }

  #flush(): void {
    clearTimeout(this.#pacer);
    while (!this.#over) {
      const queue = this.#urgent.length > 0 ? this.#urgent : this.#routine;
      const job = queue[0];
      if (!job) return;
      const frame = job.frame();
      if (frame) {
        const wait = frame.since !== undefined && performance.now() < this.#freeUntil ? 0 : this.#spend();
        if (wait > 0) {
          this.#pacer = setTimeout(() => this.#flush(), wait);
          return;
        }
        this.#unanswered.set(job.id, job);
        this.#socket.send(JSON.stringify({ ...frame, id: job.id }));
      }
      queue.shift();
    }
  }

  /** Takes one frame's credit, or says how long until there is enough. It saves up half of the broker's burst. */
  #spend(): number {
    if (this.#rate === Infinity) return 0;
    const now = performance.now();
    this.#credit = Math.min(Math.max(1, this.#rate), this.#credit + ((now - this.#creditAt) * this.#rate) / 1000);
    this.#creditAt = now;
    if (this.#credit < 1) return ((1 - this.#credit) * 1000) / this.#rate;
    this.#credit--;
    return 0;
  }

  #receive(text: string): void {
    this.#silentBeats = 0;
    const frame = JSON.parse(text) as Incoming;
    if (frame.op === "error" && frame.code === "rate_limit_exceeded" && !frame.rate_limit) this.#slowDown(frame);
    if ("id" in frame && frame.id !== undefined) {
      const job = this.#unanswered.get(frame.id);
      this.#unanswered.delete(frame.id);
      job?.answered(frame);
    }
    this.onFrame?.(frame, text);
  }

  /** The tier's rate is lower than was assumed. The broker says so once, and drops further frames silently. */
  #slowDown(frame: ErrorFrame): void {
    this.#rate = Math.max(1, Math.min(this.#rate / 2, 1000 / (frame.retry_after_ms ?? 1000)));
    this.#credit = this.#freeUntil = 0;
    this.#creditAt = performance.now();
    this.#ping();
  }

  #beat(): void {
    this.#silentBeats++;
    if (this.#silentBeats >= silentBeatsToDie) this.close(new Error("the broker has gone silent"));
    else if (this.#silentBeats >= silentBeatsToPing || this.#repeatable().length > 0) this.#ping();
  }

  #repeatable(): Job[] {
    return [...this.#unanswered.values()].filter((job) => !job.lost);
  }

  /** The broker answers in order, so what was sent before a ping and has no answer by its pong was dropped. */
  #ping(): void {
    const earlier = this.#repeatable();
    const answered = (answer: Answer): void => {
      if (answer.op !== "pong") return;
      this.#heartbeat ??= setInterval(() => this.#beat(), this.#timing.heartbeatMs);
      this.#admitted.resolve();
      this.#routine.unshift(...earlier.filter((job) => this.#unanswered.get(job.id) === job && this.#unanswered.delete(job.id)));
      this.#flush();
    };
    this.#urgent.unshift({ id: newId(), frame: () => ({ op: "ping" }), answered, lost: () => undefined });
    this.#flush();
  }
}

/** A page cannot read a refused upgrade, so the broker is asked to close instead, with 4000 plus the status. */
function closeCause(code: number, reason: string): Error {
  if (code >= 4400 && code < 4600) {
    const [name = "refused", seconds] = reason.split(" ");
    const status = code - 4000;
    return new BrokerError(name, `the connection was refused with ${status}`, { status, retryAfterMs: 1000 * Number(seconds) || undefined });
  }
  return reason ? new BrokerError(reason, `closed with ${code}`) : new Error(`the connection ended with ${code}`);
}
