// One account: its use of each limit, why it was refused, and the two things that an operator can do about it.
import { call, get } from "./api.js";
import { h, update } from "./dom.js";
import { banLength, bytes, clock, compact, count, since, span } from "./format.js";
import { badge, card, figure, form, meter, options, reasonTone, table } from "./widgets.js";

const limitTitles = new Map([
  ["sockets", "Sockets"],
  ["account_subscriptions", "Subscriptions, all sockets"],
  ["socket_subscriptions", "Subscriptions, fullest socket"],
  ["socket_markets", "Markets, fullest socket"],
  ["frame_rate", "Inbound frames"],
]);
const tierSources = { override: "set by an override", token: "from its token", default: "the default tier" };
const banLengths = { "10 minutes": "10m", "1 hour": "1h", "24 hours": "24h", "Until lifted": undefined };
const topicsShown = 6;

function limitCard({ name, used, limit }) {
  const title = limitTitles.get(name) ?? name;
  if (name === "frame_rate") return card(title, "", limit === null ? figure("No limit") : figure(count(limit), "a second, on each socket"));
  const known = used !== null && limit !== null;
  return card(title, known && used >= limit && badge("at the limit", "red"),
    figure(used === null ? "unknown" : count(used), limit === null ? "no limit" : `of ${count(limit)}`),
    known && meter(used / limit));
}

// Whose budget it is: a key's, a market's, or else that of its scope.
const owner = ({ scope, key_id, market }) => [key_id ? `key ${key_id}` : scope.replaceAll("_", " "), market].filter(Boolean).join(", ");

function budgetsCard(budgets) {
  return card("Budgets", "", table(budgets, "No budget binds this account.", [
    ["Budget", (b) => b.bucket],
    ["Per", (b) => h("span", { class: "dim" }, owner(b))],
    ["Spent", (b) => meter(1 - b.remaining / b.capacity), "wide optional"],
    ["Left", (b) => `${count(b.remaining)} of ${count(b.capacity)}`, "number"],
    ["Refill", (b) => (b.window_ms ? `every ${span(b.window_ms)}` : `${compact(b.refill_tokens_per_minute / 60)}/s`), "number"],
    ["Full in", (b) => (b.full_after_ms ? span(Math.max(1000, b.full_after_ms)) : "–"), "number"],
  ]));
}

function refusalsCard(refusals) {
  return card("Latest refusals", "", table(refusals, "No running replica has refused this account.", [
    ["Last at", (r) => h("span", {}, clock(r.at), h("span", { class: "dim" }, ` ${since(r.at)} ago`))],
    ["Code", (r) => badge(r.code, reasonTone(r.code))],
    ["Why", (r) => r.message.replace(`${r.code}: `, ""), "wrap"],
    ["Replica", (r) => h("span", { class: "mono dim" }, r.replica)],
    ["Times", (r) => count(r.count), "number"],
  ], "records"));
}

function topics({ subscriptions, subscription_count: all }) {
  const shown = subscriptions.slice(0, topicsShown);
  const more = all > shown.length ? ` and ${count(all - shown.length)} more` : "";
  return h("span", { class: "dim", title: subscriptions.join(" ") }, shown.join(", "), more);
}

function socketsCard(sockets) {
  return card("Open sockets", "", table(sockets, "None.", [
    ["From", (s) => h("span", { class: "mono" }, s.ip)],
    ["API key", (s) => h("span", { class: "mono dim" }, s.key_id ?? "–")],
    ["Replica", (s) => h("span", { class: "mono dim" }, s.replica)],
    ["Open for", (s) => since(s.opened_at)],
    ["Subscriptions", topics, "wrap"],
    ["Backlog", (s) => bytes(s.backlog_bytes), "number"],
    ["Sent", (s) => bytes(s.sent_bytes), "number"],
  ], "records"));
}

export function accountPage({ status }, account) {
  const path = encodeURIComponent(account);
  const heading = h("div", { class: "row title" }, h("h1", {}, account));
  const body = h("div", { class: "stack" });
  const tier = h("select", { "aria-label": "Tier" }, options(status.tiers));
  const length = h("select", { "aria-label": "Length of the ban" }, options(Object.keys(banLengths)));
  const clear = h("button", { value: "clear", hidden: true }, "Remove override");
  const lift = h("button", { value: "lift", hidden: true }, "Lift ban");
  let shownTier;

  async function refresh() {
    const view = await get(`accounts/${path}`);
    if (view.tier !== shownTier) tier.value = shownTier = view.tier;
    clear.hidden = view.tier_source !== "override";
    lift.hidden = !view.ban;
    update(heading, h("h1", {}, view.account), badge(view.tier, "blue"), h("span", { class: "dim" }, tierSources[view.tier_source]),
      view.ban && badge(`banned, ${banLength(view.ban)}`, "red"));
    update(body, h("div", { class: "grid limits" }, view.limits.map(limitCard)),
      refusalsCard(view.refusals), budgetsCard(view.budgets), socketsCard(view.sockets));
  }

  async function change(action) {
    if (action === "tier") await call("PUT", "tiers", { address: account, tier: tier.value });
    if (action === "clear") await call("DELETE", `tiers/${path}`);
    if (action === "lift") await call("DELETE", `bans/${path}`);
    if (action === "ban" && confirm(`Ban ${account} and close all of its sockets?`)) {
      await call("PUT", `bans/${path}`, { for: banLengths[length.value] });
    }
    await refresh();
  }

  const actions = form({ class: "row" }, change,
    h("span", { class: "row" }, tier, h("button", { value: "tier" }, "Set tier"), clear),
    h("span", { class: "row" }, length, h("button", { value: "ban", class: "danger" }, "Ban"), lift));
  return { element: h("div", { class: "stack" }, h("div", { class: "row" }, heading, actions), body), refresh };
}
