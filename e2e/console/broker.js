// Real brokers on loopback. WSBROKER names the binary; without it, one is built.
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { build, eventually } from "./processes.js";

export const secret = crypto.randomUUID();

export const brokerProgram = () => process.env.WSBROKER ?? build("./cmd/wsbroker", "wsbroker");

// Resolves once the server has taken every message. Each is [subject, seq, body].
async function publish(url, messages) {
  const { hostname, port } = new URL(url), socket = connect(port, hostname);
  await once(socket, "data");
  socket.write('CONNECT {"headers":true,"verbose":false}\r\n');
  for (const [subject, seq, body] of messages) {
    const header = `NATS/1.0\r\nWsbroker-Seq: ${seq}\r\n\r\n`, whole = header + (typeof body === "string" ? body : JSON.stringify(body));
    socket.write(`HPUB ${subject} ${header.length} ${Buffer.byteLength(whole)}\r\n${whole}\r\n`);
  }
  socket.write("PING\r\n");
  for await (const text of socket) {
    if (text.includes("PONG")) return;
  }
  throw new Error("NATS hung up");
}

// config is the config file's content. Without a NATS of its own there, the broker runs one.
export async function startBroker(sandbox, config = {}, command = "serve") {
  const name = crypto.randomUUID(), file = join(sandbox.folder, `${name}.yaml`);
  const configure = (changes) => writeFileSync(file, JSON.stringify({
    listen: "127.0.0.1:0", admin_listen: "127.0.0.1:0", nats: { listen: "127.0.0.1:0" }, data_dir: join(sandbox.folder, name), ...config, ...changes,
  }));
  configure();
  const running = sandbox.run(brokerProgram(), [command, "--config", file], { WSBROKER_ADMIN_SECRET: secret });
  const addresses = JSON.parse((await running.prints(/^.*"message":"listening".*\n/m))[0]);
  const origin = `http://${addresses.admin_listen}`;
  await eventually("the broker to be ready", async () => (await fetch(`${origin}/readyz`)).ok);

  return {
    ...running,
    origin,
    listen: addresses.listen,
    publish: (...messages) => publish(addresses.nats || config.nats.urls[0], messages),
    reload(changes) {
      configure(changes);
      running.signal("SIGHUP");
    },
    async admin(method, path, body) {
      const response = await fetch(`${origin}/admin/${path}`, { method, headers: { authorization: `Bearer ${secret}` }, body: JSON.stringify(body) });
      if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${await response.text()}`);
      return response.json();
    },
  };
}

// Its link opens the console signed in.
export async function startDemo(sandbox) {
  const demo = await startBroker(sandbox, {}, "demo");
  return { ...demo, link: (await demo.prints(/(http:\S+#pass=\w+)\s/))[1] };
}
