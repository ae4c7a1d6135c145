import { Deferred } from "./async.js";
import { BrokerError } from "./errors.js";
import type { Link } from "./link.js";

export interface Session {
  readonly id: string;
  /** Resolves when the client learns that the session has fired, and so that its orders are being cancelled. */
  readonly fired: Promise<void>;
}

/** Cancel on disconnect, from one socket to the next. */
export class Guard {
  #armed?: { session: Session; timeoutMs: number; fire: () => void };
  #fired = false;

  /** Refuses a request that its caller may wrongly think is guarded. */
  check(): void {
    if (this.#fired) throw new BrokerError("session_ended", "the session has fired; call arm or disarm to go on");
  }

  async arm(link: Link, timeoutMs: number): Promise<Session> {
    const answer = await link.call({ op: "arm", timeout_ms: timeoutMs });
    if (answer.op !== "armed") throw new Error(`arm was answered with ${answer.op}`);
    const fired = new Deferred<void>();
    this.#armed ??= { session: { id: answer.session, fired: fired.promise }, timeoutMs, fire: fired.resolve };
    this.#armed.timeoutMs = timeoutMs;
    this.#fired = false;
    return this.#armed.session;
  }

  async disarm(link: Link): Promise<void> {
    await link.call({ op: "disarm" });
    this.#armed = undefined;
    this.#fired = false;
  }

  async takeOver(link: Link): Promise<void> {
    if (!this.#armed) return;
    try {
      await link.call({ op: "arm", timeout_ms: this.#armed.timeoutMs, session: this.#armed.session.id });
    } catch (error) {
      if (!(error instanceof BrokerError && error.code === "session_ended")) throw error;
      this.fire();
    }
  }

  fire(): void {
    this.#fired ||= this.#armed !== undefined;
    this.#armed?.fire();
    this.#armed = undefined;
  }
}
