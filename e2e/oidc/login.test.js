import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { adminSecret, audience, startBroker, startBrowser, startPage, startProvider } from "./harness.js";

const [page, strangersPage] = [await startPage(), await startPage()];
const [provider, otherProvider] = [await startProvider([page, strangersPage]), await startProvider([page])];
const config = `
allowed_origins: ["${new URL(page.origin).host}"]
tokens: {oidc: {issuer: "${provider.issuer}", audience: "${audience}"}}
channels: {orders: {scope: account, requires: trade}}
`;
const [broker, browser] = await Promise.all([startBroker(config), startBrowser()]);

// Logs in as a person would, and returns the provider's tokens and the socket's first frame, or the page's error.
async function logIn(t, account, settings = {}, site = page) {
  site.settings = { issuer: provider.issuer, broker: broker.url, resource: audience, scope: "openid trade", ...settings };
  const tab = await browser.newPage();
  t.after(() => tab.close());
  tab.setDefaultTimeout(90_000);
  await tab.goto(site.origin, { waitUntil: "commit" });
  await tab.locator("[name=login]").fill(account);
  await tab.locator("[name=password]").fill("any");
  await tab.getByText("Sign-in").last().click();
  await tab.getByRole("button", { name: "Continue" }).click();
  return { outcome: await tab.locator("#outcome").textContent(), ...JSON.parse(await tab.locator("#login").textContent()) };
}

async function exchange(token, target = broker) {
  const answer = await fetch(`${target.url}/ws/token`, { method: "POST", headers: { Authorization: `Bearer ${token}` } });
  return `${answer.status} ${await answer.text()}`;
}

test("a login ends in an open socket, and its ID token opens none", async (t) => {
  const login = await logIn(t, "alice");
  assert.equal(JSON.parse(login.outcome).op, "subscribed");
  const view = await (await fetch(`${broker.adminURL}/admin/accounts/alice`, { headers: { Authorization: `Bearer ${adminSecret}` } })).json();
  assert.deepEqual(view.sockets.map((socket) => socket.permissions), [["trade"]]);

  assert.match(await exchange(login.id_token), /^401 .*ID token/);
  for (const token of [login.access_token, login.id_token]) assert.ok(!broker.log.join().includes(token.slice(-30)));
});

test("a scope that was not granted is no permission", async (t) => {
  const { outcome } = await logIn(t, "bob", { scope: "openid read" });
  assert.equal(JSON.parse(outcome).code, "forbidden");
});

test("the page can read why another API's token is refused", async (t) => {
  const { outcome } = await logIn(t, "alice", { resource: "https://api.venue.example/rest" });
  assert.match(outcome, /^401 .*another audience/);
});

test("another issuer's token is refused", async (t) => {
  const { outcome } = await logIn(t, "alice", { issuer: otherProvider.issuer });
  assert.match(outcome, /^401 .*another issuer/);
});

test("a page of another origin gets nothing, and an expired token is refused", async (t) => {
  provider.lifetime = 1;
  t.after(() => { provider.lifetime = 3600; });
  const login = await logIn(t, "alice", {}, strangersPage);
  assert.equal(login.outcome, "Failed to fetch");

  const { exp } = JSON.parse(Buffer.from(login.access_token.split(".")[1], "base64url"));
  while (Date.now() <= exp * 1000) await sleep(50);
  assert.match(await exchange(login.access_token), /^401 .*has expired/);
});

test("an issuer that is down gets 503, and the same token works once it is back", { timeout: 120_000 }, async (t) => {
  provider.down = true;
  const newcomer = await startBroker(config);
  const login = await logIn(t, "alice", { broker: newcomer.url });
  assert.match(login.outcome, /^503 .*keys.*retry after 1$/);
  assert.match(await exchange(login.access_token), /^200 /, "a broker that holds the keys needs no issuer");

  provider.down = false;
  let answer;
  while ((answer = await exchange(login.access_token, newcomer)).startsWith("503")) await sleep(50);
  assert.match(answer, /^200 /);
});
