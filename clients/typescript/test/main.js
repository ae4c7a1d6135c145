// Reads the commands of e2e/clients as JSON lines, for clients in Node or, given "chromium", each in a page.
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { once } from "node:events";
import { createServer } from "node:http";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { driver } from "./driver.js";

async function inNode() {
  const { WebSocket } = await import("ws");
  return { open: (report) => driver(report, WebSocket), stop: () => process.exit() };
}

async function inChromium() {
  const server = createServer(async ({ url }, response) => {
    if (!/^\/(dist|test)\/\w+\.js$/.test(url)) return response.setHeader("Content-Type", "text/html").end("<!doctype html>");
    response.setHeader("Content-Type", "text/javascript").end(await readFile(new URL(`..${url}`, import.meta.url)));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  const { chromium } = await import("playwright-core");
  const executablePath = process.env.CHROMIUM ?? process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium")).find(existsSync);
  if (!executablePath) throw new Error("no chromium on PATH; install it or set CHROMIUM");
  const browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
  const context = await browser.newContext();
  return {
    // Chromium delays a page's sockets after some have failed, so clients do not share one.
    async open(report) {
      const page = await context.newPage();
      await page.exposeFunction("report", report);
      await page.goto(`http://127.0.0.1:${server.address().port}/`);
      await page.evaluate(async () => void (window.obey = (await import("/test/driver.js")).driver(window.report)));
      return (command) => (command.name === "finish" ? page.close() : page.evaluate((c) => void window.obey(c), command));
    },
    stop: () => browser.close().then(() => process.exit()),
  };
}

const host = await (process.argv[2] === "chromium" ? inChromium() : inNode());
const clients = new Map();
for await (const line of createInterface(process.stdin)) {
  const command = JSON.parse(line);
  const { client } = command;
  if (!clients.has(client)) clients.set(client, Promise.resolve(host.open((report) => console.log(JSON.stringify({ client, ...report })))));
  clients.get(client).then((obey) => obey(command)).catch(console.error);
}
await host.stop();
