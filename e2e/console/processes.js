// Finds, builds and runs the programs that the tests need. Each is ended, by its own id, when its test is.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

// How long to wait for anything. Only a failure, or a very busy machine, uses it up.
export const patience = 120_000;

const built = new Map();

// The binary is kept, so that Go links it again only after a change.
export function build(goPackage, name) {
  if (!built.has(name)) {
    const program = fileURLToPath(new URL(`node_modules/.cache/${name}`, import.meta.url));
    execFileSync("go", ["build", "-o", program, goPackage], { cwd: fileURLToPath(new URL("../..", import.meta.url)), stdio: "inherit" });
    built.set(name, program);
  }
  return built.get(name);
}

export function find(...names) {
  const folders = [...process.env.PATH.split(delimiter), "/usr/sbin"];
  const program = names.flatMap((name) => folders.map((folder) => join(folder, name))).find(existsSync);
  if (!program) throw new Error(`no ${names[0]} on PATH`);
  return program;
}

// Resolves to the first truthy result of check.
export async function eventually(what, check) {
  for (const deadline = Date.now() + patience; Date.now() < deadline; await sleep(25)) {
    const result = await check();
    if (result) return result;
  }
  throw new Error(`gave up waiting for ${what}`);
}

// A scratch folder, and the processes that use it.
export class Sandbox {
  folder = mkdtempSync(join(tmpdir(), "wsbroker-console-"));
  #running = [];

  run(program, args, env = {}) {
    const child = spawn(program, args, { env, cwd: this.folder }), exited = once(child, "exit");
    let output = "";
    [child.stdout, child.stderr].forEach((stream) => stream.on("data", (text) => (output += text)));
    const running = {
      output: () => output,
      signal: (name) => child.kill(name),
      prints: (pattern) => eventually(`${basename(program)} to print ${pattern}`, () => {
        if (child.exitCode !== null) throw new Error(`${basename(program)} exited: ${output}`);
        return output.match(pattern);
      }),
      async kill() {
        child.kill("SIGKILL");
        await exited;
      },
    };
    this.#running.push(running);
    return running;
  }

  async close() {
    await Promise.all(this.#running.map((running) => running.kill()));
    rmSync(this.folder, { recursive: true, force: true });
  }
}
