// The playground's client: one socket at a time, what it has subscribed to, and a log of both. It draws nothing.
import { call, get } from "../api.js";
import { count, streamName } from "../format.js";
import { explainRefusal, explainSilence } from "./diagnosis.js";
import { Subscriptions } from "./subscriptions.js";

const tones = new Map([["event", "event"], ["error", "red"], ["out_of_sync", "amber"], ["notice", "violet"]]);
const flood = { batch: 50, pause: 20, most: 5000 };
export const ping = JSON.stringify({ op: "ping" });

const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export class Client {
  // What the newest token was minted with: {account, tier, permissions, accounts}.
  grant = null;
  // Why a subscription has had no event, by its name.
  silences = new Map();
  #socket = null;
  #admitted = false;
  #context; #log; #changed;

  constructor(context, log, changed) {
    [this.#context, this.#log, this.#changed] = [context, log, changed];
    this.subscriptions = new Subscriptions((name) => this.#channel(name)?.kind);
  }

  get state() {
    if (!this.#socket) return "closed";
    if (this.#socket.readyState > WebSocket.OPEN) return "closing";
    return this.#admitted ? "open" : "connecting";
  }

  // Resolves to whether the socket opened. With resume, it subscribes again from each cursor.
  async connect(url, grant, { resume = false } = {}) {
    if (location.protocol === "https:" && /^ws:\/\/(?!localhost[:/]|127\.|\[::1])/.test(url)) {
      throw new Error("This page came over HTTPS, so the browser allows only a wss:// URL. Give the public one.");
    }
    if (!/^wss?:\/\//.test(url) || !URL.canParse(url)) throw new Error("The URL must be like wss://example.com/ws.");
    await this.close();
    const { token } = await call("POST", "tokens", grant);
    const address = new URL(url);
    address.searchParams.set("token", token);
    address.searchParams.set("refusal", "close"); // a browser hides an HTTP refusal
    const refusal = await this.#open(address);
    if (refusal) {
      this.#remark(await explainRefusal(refusal, url, grant.account, this.#context.status), "red");
      return false;
    }
    // Another account's cursors would mean nothing.
    if (!resume || grant.account !== this.grant?.account) this.subscriptions.clear();
    this.grant = grant;
    this.#remark(`connected as ${grant.account}`, "green");
    this.subscriptions.resume().forEach((request) => this.send(JSON.stringify(request)));
    return true;
  }

  async close() {
    const socket = this.#socket;
    if (!socket) return;
    socket.close(1000);
    this.#changed();
    await new Promise((resolve) => socket.addEventListener("close", resolve));
  }

  send(text) {
    this.#socket.send(text);
    this.#log.add("→", text, "blue");
    this.#changed();
  }

  async flood() {
    const socket = this.#socket;
    const { tier, limits } = await get(`accounts/${encodeURIComponent(this.grant.account)}`);
    const { limit } = limits.find(({ name }) => name === "frame_rate");
    if (limit === null) return this.#remark(`The tier ${tier} has no frame rate, so a flood would break nothing. Connect under another tier to see one refused.`, "amber");
    this.#remark(`sending ${ping} again and again, against ${tier}'s ${count(limit)} a second`, "blue");
    for (let sent = 0; sent < flood.most && socket.readyState === WebSocket.OPEN; sent += flood.batch) {
      for (let i = 0; i < flood.batch; i++) socket.send(ping);
      await sleep(flood.pause);
    }
    if (socket.readyState === WebSocket.OPEN) this.#remark(`The flood stopped after ${count(flood.most)} frames, and the socket is still open.`, "amber");
  }

  #channel(name) {
    return this.#context.status.channels.find((channel) => channel.name === name);
  }

  #remark(text, tone) {
    this.#log.add("•", text, tone);
    this.#changed();
  }

  // Resolves to null once the socket is admitted, or else to its close. A refused socket opens too, so only a pong tells.
  #open(address) {
    const socket = (this.#socket = new WebSocket(address));
    this.#admitted = false;
    this.#changed();
    return new Promise((resolve) => {
      socket.onopen = () => this.send(ping);
      socket.onmessage = ({ data }) => {
        this.#admitted = true;
        this.#receive(data);
        resolve(null);
      };
      socket.onclose = (close) => {
        const { code, reason } = close;
        this.#socket = null;
        this.subscriptions.disconnect();
        if (this.#admitted) this.#log.add("•", `closed ${code} ${code === 1006 ? "with no close frame: the connection was lost" : reason}`, code === 1000 ? "grey" : "red");
        this.#changed();
        resolve(close);
      };
    });
  }

  #receive(text) {
    const frame = JSON.parse(text);
    this.#log.add("←", text, tones.get(frame.op) ?? "green");
    this.subscriptions.receive(frame, text);
    if (frame.op === "subscribed") this.#explainIfSilent(frame);
    this.#changed();
  }

  // An ack says only that the name is well formed.
  async #explainIfSilent(ack) {
    const channel = this.#channel(ack.channel), name = streamName(ack);
    this.silences.delete(name);
    if (!channel || this.subscriptions.streamsOf(ack).some((stream) => stream.events > 0)) return;
    const account = channel.scope === "account" ? ack.account ?? this.grant.account : undefined;
    this.silences.set(name, await explainSilence({ ...ack, account }).catch((error) => error.message));
    this.#changed();
  }
}
