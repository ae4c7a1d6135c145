import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { startBrowser, startDemo } from "./harness.js";

let demo, browser;
before(async () => {
  demo = await startDemo();
  browser = await startBrowser();
});
after(async () => {
  await browser?.close();
  await demo?.stop();
});

// Every page fails its test if it throws, breaks the content policy, or fetches from elsewhere.
function pageTest(name, body) {
  test(name, async () => {
    const page = await browser.newPage(), faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
    page.on("request", (request) => request.url().startsWith(demo.origin) || faults.push(request.url()));
    page.on("dialog", (dialog) => dialog.accept());
    try {
      await body(page);
    } finally {
      await page.close();
    }
    assert.deepEqual(faults, []);
  });
}

const press = (page, name) => page.getByRole("button", { name, exact: true }).click();
const card = (page, name) => page.getByRole("region", { name, exact: true });
const see = (within, text) => within.getByText(text).first().waitFor();

async function connect(page, account) {
  await page.goto(demo.link);
  await page.getByRole("link", { name: "Playground" }).click();
  await page.getByLabel("Account", { exact: true }).fill(account);
  await press(page, "Mint a token and connect");
  await see(page, `connected as ${account}`);
}

pageTest("the admin secret signs in, and nothing else does", async (page) => {
  await page.goto(demo.origin);
  await page.getByLabel("Admin secret").fill("wrong");
  await press(page, "Sign in");
  await see(page, "not this broker's admin secret");
  await page.getByLabel("Admin secret").fill(demo.secret);
  await press(page, "Sign in");
  await see(page, "1 of 1 healthy");
  await press(page, "Sign out");
  await page.getByLabel("Admin secret").waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  assert.ok(!demo.output().includes(demo.secret));
});

pageTest("the link of an earlier demo leads to the form", async (page) => {
  await page.goto(`${demo.origin}/console/#pass=STALE`);
  await page.getByLabel("Admin secret").waitFor();
});

pageTest("the demo's link shows live figures, and leads to why a client was refused", async (page) => {
  await page.goto(demo.link);
  await card(page, "Deliveries").locator(".figure", { hasText: /^[1-9]/ }).waitFor();
  assert.ok(!page.url().includes("pass"));
  assert.equal(demo.output().split(demo.link.split("=")[1]).length - 1, 1, "the pass is printed once, and not logged");
  await card(page, "Delivery lag").locator("path.stroke").first().waitFor({ state: "attached" });
  await see(card(page, "Refusals by reason"), "ws_conn_limit_exceeded");
  await see(card(page, "Busiest markets"), "BTC-USD");
  await see(card(page, "Busiest accounts"), "sim-maker-1");
  await see(card(page, "Replicas"), "ready");
  await see(card(page, "Refused lately"), "sim-many-sockets");
  await page.goto(`${demo.origin}/console/#/accounts/sim-many-sockets`);
  await see(card(page, "Latest refusals"), "the account holds 5 of 5 sockets");
  await see(card(page, "Sockets"), "at the limit");
});

pageTest("the playground shows events, then the notice and the 1008 of a flood", async (page) => {
  await connect(page, "demo");
  await press(page, "Subscribe");
  await see(page, '"op":"subscribed"');
  await see(page, '"synthetic":true');
  await press(page, "Flood");
  await see(page, "closed 1008 rate_limit_exceeded");
  assert.equal(await page.getByText('"code":"rate_limit_exceeded"').count(), 1);
});

pageTest("a tier and a ban are set, listed, felt and lifted", async (page) => {
  const account = "desk/7+a@b";
  await connect(page, account);
  await press(page, "View account");
  await see(card(page, "Sockets"), "of 5");
  await page.getByLabel("Tier").selectOption("MarketMaker");
  await press(page, "Set tier");
  await see(card(page, "Sockets"), "of 100");
  await press(page, "Ban");
  await see(page, "banned, ");

  await page.getByRole("link", { name: "Playground" }).click();
  await see(page, "closed 1008 revoked");
  await press(page, "Mint a token and connect");
  await see(page, "refused: account_banned");

  await page.getByRole("link", { name: "Accounts" }).click();
  await see(card(page, "Tier overrides"), account);
  await card(page, "Bans").getByRole("link", { name: account }).click();
  await press(page, "Lift ban");
  await page.getByText("banned, ").waitFor({ state: "detached" });
  await press(page, "Remove override");
  await see(page, "the default tier");
});

pageTest("a client's markup stays text", async (page) => {
  await connect(page, "markup");
  await page.getByLabel("Channel").fill("<i id=made>x</i>");
  await press(page, "Subscribe");
  await see(page, "unknown_channel");
  assert.equal(await page.locator("#made").count(), 0);
  await press(page, "View account");
  await see(card(page, "Latest refusals"), "<i id=made>x</i>");
  await page.goto(`${demo.origin}/console/#/accounts/<i id=made>100%`);
  await see(page, "the account must be");
  assert.equal(await page.locator("#made").count(), 0);
});

pageTest("the account page shows a budget that the gateway has spent", async (page) => {
  await page.goto(demo.link);
  await page.evaluate(async () => {
    const { call } = await import("./api.js");
    const charge = () => call("POST", "charge", { account: "spender", operation: "GET /fills" }).catch(() => {});
    setInterval(() => Array.from({ length: 5 }, charge), 200);
    location.hash = "#/accounts/spender";
  });
  await see(card(page, "Budgets").getByRole("row", { name: /^request/ }), /^1?\d of 20$/);
  await see(card(page, "Latest refusals"), "the request budget of 20 has too little left");
});

pageTest("no page spills over a phone's screen, even with the longest account", async (page) => {
  const account = "W".repeat(128);
  await page.setViewportSize({ width: 390, height: 800 });
  await connect(page, account);
  await page.getByLabel("Frame", { exact: true }).fill(`{"op":"${account}"}`);
  await press(page, "Send");
  for (const [hash, text] of [["playground", "unknown_op"], [`accounts/${account}`, "Budgets"], ["accounts", "Bans"], ["overview", "Replicas"]]) {
    await page.goto(`${demo.origin}/console/#/${hash}`);
    await see(page, text);
    const spilling = await page.locator("html, .card").evaluateAll((all) => all.filter((e) => e.scrollWidth > e.clientWidth).map((e) => e.ariaLabel));
    assert.deepEqual(spilling, [], hash);
  }
});

pageTest("a replica that restarts makes no spike, and lag is read from the new observations", async (page) => {
  await page.goto(demo.origin);
  const point = await page.evaluate(async () => {
    const { Timeline } = await import("./rates.js");
    const figures = (deliveries, fast, all) => ({
      deliveries, feed_messages: 0, refusals: {}, gaps: {},
      lag: { count: all, buckets: [{ seconds: 1, count: fast }, { seconds: 2, count: all }] },
    });
    const stats = (at, replicas) => ({
      total: figures(0, 0, 0),
      replicas: Object.entries(replicas).map(([replica, figures]) => ({ replica, at, figures })),
    });
    const timeline = new Timeline();
    timeline.add(stats(0, { a: figures(100, 50, 50), b: figures(9000, 0, 0) }));
    timeline.add(stats(2000, { a: figures(300, 50, 60), c: figures(7000, 0, 0) }));
    return timeline.points[0];
  });
  assert.equal(point.deliveries, 100);
  assert.equal(point.p50, 1.5);
});

pageTest("a broker that has gone is said to have", async (page) => {
  await page.goto(demo.link);
  await see(page, "1 of 1 healthy");
  await demo.stop();
  await see(page, "The broker does not answer");
});
