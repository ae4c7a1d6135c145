// The Nexus Exchange SDK, unchanged, against the real binary with its default settings.
import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "@nats-io/transport-node";
import { Client, createWsClient } from "@nexus-xyz/exchange-ts";
import WebSocket from "ws";
import { eventually, startBroker, startRelay } from "./harness.js";

let broker, nats;

before(async () => {
  broker = await startBroker();
  await eventually("the broker to be ready", broker.ready);
  nats = await connect({ servers: broker.natsUrl });
});

after(async () => {
  await nats?.close();
  await broker?.stop();
});

async function newClient(account, baseUrl, settings) {
  const key = await broker.admin("POST", "/admin/keys", { account, ...settings });
  return new Client({ baseUrl, apiKey: key.key_id, apiSecret: key.secret });
}

test("mints, holds 50 subscriptions, and resumes them all after a cut", async (t) => {
  const relay = await startRelay(broker.url);
  t.after(relay.stop);
  const client = await newClient("alice", relay.url);

  // The SDK shows its user neither acks nor errors, so the test reads them off its sockets.
  const sockets = [];
  class WatchedSocket extends WebSocket {
    frames = [];
    constructor(url) {
      super(url);
      sockets.push(this);
      this.on("message", (data) => this.frames.push(JSON.parse(data)));
    }
  }
  const framesOf = (op) => sockets.flatMap((socket) => socket.frames).filter((frame) => frame.op === op);
  const ws = createWsClient({ url: client.wsUrl, tokenProvider: client.wsTokenProvider(), WebSocketImpl: WatchedSocket });
  t.after(() => ws.close());

  const streams = [
    ...Array.from({ length: 48 }, (_, i) => ({ channel: "trades", market: `M${i}-USD` })),
    { channel: "orders" },
    { channel: "fills" },
  ].map(({ channel, market }) => ({ channel, market, subject: market ? `md.${channel}.${market}` : `acct.${channel}.alice`, received: [] }));

  for (const [i, stream] of streams.entries()) {
    const { events } = ws.subscribe(stream.channel, { market: stream.market });
    (async () => {
      for await (const event of events) stream.received.push(event);
    })();
    await eventually(`the ack of ${stream.subject}`, () => framesOf("subscribed").length > i);
    await sleep(100); // A subscribe with no cursor counts towards the tier's 10 frames a second.
  }

  let published = 0;
  async function publishToEach(count) {
    for (const last = published + count; published < last; published++) {
      for (const { subject } of streams) nats.publish(subject, JSON.stringify({ subject, n: published }));
    }
    await nats.flush();
  }
  const caughtUp = () => streams.every((stream) => stream.received.length >= published);

  // The SDK sends a cursor only for a stream on which it has seen an event.
  await publishToEach(1);
  await eventually("the first events", caughtUp);

  relay.cut();
  await eventually("the SDK to notice the cut", () => ws.status() === "reconnecting");
  await eventually("the broker to release the subscriptions", async () => {
    const { limits } = await broker.admin("GET", "/admin/accounts/alice");
    return limits.find((limit) => limit.name === "account_subscriptions").used === 0;
  });
  await publishToEach(20);
  assert.ok(streams.every((stream) => stream.received.length === 1));

  relay.mend();
  await eventually("50 more acks", () => framesOf("subscribed").length === 100 || framesOf("error").length > 0);
  assert.deepEqual(framesOf("error"), []);
  await publishToEach(2);
  await eventually("the missed events, then live ones", caughtUp);

  for (const { subject, received } of streams) {
    assert.deepEqual(
      received.map((event) => [event.seq - received[0].seq, event.data]),
      Array.from({ length: 23 }, (_, n) => [BigInt(n), { subject, n }]),
    );
  }
  assert.equal(sockets.length, 2);
});

test("getRateLimit reads the request budget", async () => {
  const client = await newClient("bob", broker.url);
  assert.deepEqual(await client.getRateLimit(), { tier: "pro", limit: 20, remaining: 20, reset_at_ms: 0 });

  await broker.admin("PUT", "/admin/tiers", { address: "bob", tier: "Unlimited" });
  assert.deepEqual(await client.getRateLimit(), { tier: "unlimited", limit: null, remaining: null, reset_at_ms: null });
});

test("getRateLimit shows what minting spent", async () => {
  const client = await newClient("carol", broker.url, { request_rate: 1 });
  let status, began;
  // The one token is back within a second, so a stalled attempt is made again.
  await eventually("a status that shows the mint", async () => {
    began = Date.now();
    await client.mintWsToken();
    status = await client.getRateLimit();
    return status.remaining === 0;
  });
  assert.equal(status.limit, 1);
  assert.ok(status.reset_at_ms > began && status.reset_at_ms <= Date.now() + 1001, `reset_at_ms is ${status.reset_at_ms}`);
});
