// Relays md.trades.* from NATS to WebSocket clients with Bun's server.publish, which is uWebSockets'.
// It speaks wsbroker's subscribe and event frames, and has no tokens, limits, history or checks.
// Usage: bun relay.js LISTEN_HOST:PORT NATS_HOST:PORT [CERTIFICATE_AND_KEY.pem]

const [listen, nats] = Bun.argv.slice(2, 4).map((address) => {
  const [hostname, port] = address.split(":");
  return { hostname, port: Number(port) };
});

const pem = Bun.argv[4] && Bun.file(Bun.argv[4]);

const PREFIX = "md.trades.";
const streams = new Map();

function stream(market) {
  let found = streams.get(market);
  if (!found) {
    // Sixteen digits, as wsbroker's numbers have, so that both send the same bytes.
    found = { seq: 1e15, envelope: `{"op":"event","channel":"trades","market":"${market}","seq":` };
    streams.set(market, found);
  }
  return found;
}

// The NATS protocol is read by hand, since a client library would cost Bun more. Payloads are ASCII.
let unread = "";
function relay(socket, chunk) {
  const text = unread + chunk.toString("latin1");
  let at = 0;
  for (let end; (end = text.indexOf("\r\n", at)) >= 0; ) {
    if (text.startsWith("MSG ", at)) {
      const payloadEnd = end + 2 + Number(text.slice(text.lastIndexOf(" ", end) + 1, end));
      if (payloadEnd + 2 > text.length) break;
      const market = text.slice(at + 4 + PREFIX.length, text.indexOf(" ", at + 4));
      const s = stream(market);
      server.publish(market, `${s.envelope}${++s.seq},"payload":${text.slice(end + 2, payloadEnd)}}`);
      end = payloadEnd;
    } else if (text.startsWith("PING", at)) {
      socket.write("PONG\r\n");
    }
    at = end + 2;
  }
  unread = text.slice(at);
}

const server = Bun.serve({
  ...listen,
  tls: pem && { cert: pem, key: pem },
  fetch: (request, server) => (server.upgrade(request) ? undefined : new Response(null, { status: 426 })),
  websocket: {
    perMessageDeflate: false,
    message(ws, text) {
      const frame = JSON.parse(text);
      if (frame.op !== "subscribe") return;
      for (const market of frame.markets ?? [frame.market]) {
        ws.subscribe(market);
        ws.send(JSON.stringify({ op: "subscribed", channel: "trades", market, seq_at_join: stream(market).seq }));
      }
    },
  },
});

await Bun.connect({
  ...nats,
  socket: {
    open: (socket) => void socket.write(`CONNECT {"verbose":false}\r\nSUB ${PREFIX}> 1\r\n`),
    data: relay,
    close: () => process.exit(1),
  },
});
