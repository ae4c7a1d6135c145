// Runs a real broker on loopback. WSBROKER names the binary; without it, one is built.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

export async function startBroker() {
  const scratch = mkdtempSync(join(tmpdir(), "wsbroker-sdk-"));
  const program = process.env.WSBROKER ?? join(scratch, "wsbroker");
  if (!process.env.WSBROKER) {
    execFileSync("go", ["build", "-o", program, "./cmd/wsbroker"], { cwd: fileURLToPath(new URL("../..", import.meta.url)), stdio: "inherit" });
  }
  const secret = crypto.randomUUID();
  const ports = ["--listen", "--admin-listen", "--nats-listen"].flatMap((flag) => [flag, "127.0.0.1:0"]);
  // No other variable is passed on, so the settings are the defaults.
  const child = spawn(program, ["serve", ...ports, "--data-dir", scratch], { env: { WSBROKER_ADMIN_SECRET: secret } });
  const exited = once(child, "exit");
  const log = [];
  const addresses = await new Promise((resolve, reject) => {
    createInterface(child.stderr).on("line", (line) => {
      log.push(line);
      if (line.includes('"message":"listening"')) resolve(JSON.parse(line));
    });
    exited.then(() => reject(new Error(`the broker exited: ${log.join("\n")}`)), reject);
  });
  const adminUrl = `http://${addresses.admin_listen}`;
  return {
    url: `http://${addresses.listen}`,
    natsUrl: addresses.nats,
    ready: async () => (await fetch(`${adminUrl}/readyz`)).ok,
    async admin(method, path, body) {
      const response = await fetch(adminUrl + path, { method, headers: { authorization: `Bearer ${secret}` }, body: JSON.stringify(body) });
      if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${await response.text()}`);
      return response.json();
    },
    async stop() {
      child.kill();
      await exited;
      rmSync(scratch, { recursive: true, force: true });
    },
  };
}

// A relay is a client's network. While it is cut, it drops every connection, old and new.
export async function startRelay(target) {
  const { hostname, port } = new URL(target);
  const open = new Set();
  let isCut = false;
  const server = createServer((client) => {
    if (isCut) return client.destroy();
    const upstream = connect(port, hostname);
    for (const [from, to] of [[client, upstream], [upstream, client]]) {
      open.add(from);
      from.on("error", () => to.destroy()).on("close", () => open.delete(from)).pipe(to);
    }
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const cut = () => {
    isCut = true;
    for (const socket of open) socket.destroy();
  };
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    cut,
    mend: () => (isCut = false),
    stop() {
      cut();
      server.close();
    },
  };
}

export async function eventually(what, holds) {
  for (const deadline = Date.now() + 30_000; !(await holds()); await sleep(20)) {
    if (Date.now() > deadline) throw new Error(`gave up waiting for ${what}`);
  }
}
