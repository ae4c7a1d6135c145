// Runs a real broker, provider and browser on loopback. WSBROKER and CHROMIUM name the programs, if not the usual ones.
import { execFileSync, spawn } from "node:child_process";
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { fileURLToPath } from "node:url";
import Provider from "oidc-provider";
import { chromium } from "playwright-core";

export const audience = "https://api.venue.example/ws";
export const adminSecret = "the admin secret of this test";

const scratch = mkdtempSync(join(tmpdir(), "wsbroker-oidc-"));
const cleanups = [() => rmSync(scratch, { recursive: true, force: true })];
after(async () => {
  for (const cleanup of cleanups.reverse()) await cleanup();
});

const program = process.env.WSBROKER ?? join(scratch, "wsbroker");
if (!process.env.WSBROKER) {
  execFileSync("go", ["build", "-o", program, "./cmd/wsbroker"], { cwd: fileURLToPath(new URL("../..", import.meta.url)), stdio: "inherit" });
}

async function listen() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  cleanups.push(() => server.close().closeAllConnections());
  return { server, origin: `http://127.0.0.1:${server.address().port}` };
}

// The page reads `settings` when it loads.
export async function startPage() {
  const { server, origin } = await listen();
  const page = { origin, settings: {} };
  server.on("request", (request, response) => {
    if (request.url === "/settings") response.end(JSON.stringify(page.settings));
    else response.setHeader("Content-Type", "text/html").end(readFileSync(new URL("page.html", import.meta.url)));
  });
  return page;
}

// While `down` is set, it drops every request that is not a browser's.
export async function startProvider(pages) {
  const { server, origin } = await listen();
  const control = { issuer: origin, lifetime: 3600, down: false };
  const serve = new Provider(origin, {
    clients: [{ client_id: "page", token_endpoint_auth_method: "none", redirect_uris: pages.map((page) => `${page.origin}/`) }],
    jwks: { keys: [generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" })] },
    clientBasedCORS: () => true,
    features: {
      resourceIndicators: {
        getResourceServerInfo: (_context, resource) => ({ audience: resource, scope: "read trade", accessTokenFormat: "jwt" }),
      },
    },
    ttl: { AccessToken: () => control.lifetime, IdToken: 3600, Interaction: 3600, Session: 3600, Grant: 3600 },
  }).callback();
  server.on("request", (request, response) => {
    if (control.down && !request.headers["user-agent"].startsWith("Mozilla")) request.destroy();
    else serve(request, response);
  });
  return control;
}

export async function startBroker(yaml) {
  const dataDir = mkdtempSync(join(scratch, "data-"));
  const config = join(dataDir, "wsbroker.yaml");
  writeFileSync(config, yaml);
  const ports = ["--listen", "--admin-listen", "--nats-listen"].flatMap((flag) => [flag, "127.0.0.1:0"]);
  const child = spawn(program, ["serve", "--config", config, ...ports, "--data-dir", dataDir], { env: { ...process.env, WSBROKER_ADMIN_SECRET: adminSecret } });
  const exited = once(child, "exit");
  cleanups.push(() => child.kill("SIGKILL") && exited);
  const log = [];
  const listening = await new Promise((resolve, reject) => {
    createInterface(child.stderr).on("line", (line) => {
      log.push(line);
      if (line.includes('"listening"')) resolve(JSON.parse(line));
    });
    exited.then(() => reject(new Error(`the broker exited: ${log.join("\n")}`)), reject);
  });
  return { url: `http://${listening.listen}`, adminURL: `http://${listening.admin_listen}`, log };
}

export async function startBrowser() {
  const onPath = ["chromium", "chromium-browser", "google-chrome"]
    .flatMap((name) => process.env.PATH.split(delimiter).map((folder) => join(folder, name)));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  if (!executablePath) throw new Error("no Chromium on PATH; install it or set CHROMIUM");
  // The provider's login page names a web font. No name resolves, so nothing leaves loopback.
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"] });
  cleanups.push(() => browser.close());
  return browser;
}
