// Runs a real broker and a real browser. WSBROKER and CHROMIUM name the programs, if not the usual ones.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

export async function startDemo() {
  const scratch = mkdtempSync(join(tmpdir(), "wsbroker-console-"));
  const program = process.env.WSBROKER ?? join(scratch, "wsbroker");
  if (!process.env.WSBROKER) {
    execFileSync("go", ["build", "-o", program, "./cmd/wsbroker"], { cwd: fileURLToPath(new URL("../..", import.meta.url)), stdio: "inherit" });
  }
  const ports = ["--listen", "--admin-listen", "--nats-listen"].flatMap((flag) => [flag, "127.0.0.1:0"]);
  const child = spawn(program, ["demo", ...ports, "--data-dir", scratch], { env: { ...process.env, WSBROKER_ADMIN_SECRET: "" } });
  const exited = once(child, "exit");
  let output = "";
  const link = await new Promise((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (text) => {
        const found = (output += text).match(/(http:\S+#pass=\w+)\s/);
        if (found) resolve(found[1]);
      });
    }
    exited.then(() => reject(new Error(`the demo exited: ${output}`)), reject);
  });
  return {
    link,
    origin: new URL(link).origin,
    secret: readFileSync(join(scratch, "admin-secret"), "utf8").trim(),
    output: () => output,
    async stop() {
      child.kill();
      await exited;
      rmSync(scratch, { recursive: true, force: true });
    },
  };
}

export function startBrowser() {
  const onPath = ["chromium", "chromium-browser", "google-chrome"]
    .flatMap((name) => process.env.PATH.split(delimiter).map((folder) => join(folder, name)));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  if (!executablePath) throw new Error("no Chromium on PATH; install it or set CHROMIUM");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}
