// A venue's deployment in small: NATS with JetStream, two replicas that speak TLS, and nginx before them under a path prefix.
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { startBroker } from "./broker.js";
import { build, find } from "./processes.js";

export const natsProgram = () => build("github.com/nats-io/nats-server/v2", "nats-server");

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

function makeCertificate({ folder }) {
  const cert = join(folder, "cert.pem"), key = join(folder, "key.pem");
  execFileSync("openssl", ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "90",
    "-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key], { stdio: "pipe" });
  return { cert, key };
}

async function startNATS(sandbox) {
  const file = join(sandbox.folder, "nats.conf"), listen = `listen: "127.0.0.1:${await freePort()}"`;
  writeFileSync(file, `${listen}\njetstream { store_dir: "${sandbox.folder}" }`);
  const nats = sandbox.run(natsProgram(), ["-c", file]);
  const [, address] = await nats.prints(/client connections on (\S+)\s/);
  return {
    url: `nats://${address}`,
    // Core NATS goes on, and so does the feed.
    stopJetStream() {
      writeFileSync(file, listen);
      nats.signal("SIGHUP");
    },
  };
}

// The console is at /ops/edge/ on the first replica, and clients come in at /stream/ws to the second.
async function startNginx(sandbox, tls, [first, second]) {
  const file = join(sandbox.folder, "nginx.conf"), host = `127.0.0.1:${await freePort()}`;
  writeFileSync(file, `
    daemon off; master_process off; pid nginx.pid; error_log stderr notice;
    events {}
    http {
      access_log off;
      ${["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((kind) => `${kind}_temp_path ${kind};`).join(" ")}
      server {
        listen ${host} ssl; ssl_certificate ${tls.cert}; ssl_certificate_key ${tls.key};
        location /ops/edge/ { proxy_pass ${first.origin}/; }
        location /stream/ {
          proxy_pass https://${second.listen}/;
          proxy_http_version 1.1;
          proxy_set_header Upgrade $http_upgrade;
          proxy_set_header Connection upgrade;
        }
      }
    }`);
  await sandbox.run(find("nginx"), ["-p", sandbox.folder, "-c", file, "-e", "stderr"]).prints(/nginx\/\d/);
  return { console: `https://${host}/ops/edge`, socket: `wss://${host}/stream/ws` };
}

export async function startDeployment(sandbox) {
  const tls = makeCertificate(sandbox), nats = await startNATS(sandbox);
  const config = { cluster: true, sequence: "publisher", nats: { urls: [nats.url] }, tls };
  const replicas = await Promise.all([startBroker(sandbox, config), startBroker(sandbox, config)]);
  return { nats, replicas, proxy: await startNginx(sandbox, tls, replicas) };
}
