// An account's use of its limits and budgets.
import { h } from "./dom.js";
import { compact, count, plural, span } from "./format.js";
import { table } from "./tables.js";
import { badge, card, dim, figure, meter, mono } from "./widgets.js";

const titles = new Map([
  ["sockets", "Sockets"],
  ["account_subscriptions", "Subscriptions, all sockets"],
  ["socket_subscriptions", "Subscriptions, fullest socket"],
  ["socket_markets", "Markets, fullest socket"],
  ["frame_rate", "Frames a second, busiest socket"],
]);
const mostIPs = 4;

// used is null if it is not known, and limit if there is none.
function limitCard(title, { used, limit }, remark) {
  const bounded = used !== null && limit !== null;
  return card(title, bounded && used >= limit && badge("at the limit", "red"),
    figure(used === null ? "unknown" : count(used), limit === null ? "no limit" : `of ${count(limit)}`),
    bounded && meter(used / limit),
    remark && h("p", { class: "dim" }, remark));
}

const fullness = ({ used, limit }) => (limit ? (used ?? 0) / limit : 0);

export function limitCards({ limits, ips, sockets }) {
  const dropped = sockets.reduce((sum, socket) => sum + (socket.frames_dropped ?? 0), 0);
  const fullest = ips.toSorted((a, b) => fullness(b) - fullness(a)).slice(0, mostIPs);
  return [
    ...limits.map((use) => limitCard(titles.get(use.name) ?? use.name, use, use.name === "frame_rate" && dropped > 0 && `${plural(dropped, "frame")} dropped`)),
    ...fullest.map((use, i) => limitCard(`Sockets from ${use.ip}`, use, [
      use.ip_ban ? h("span", {}, badge("banned", "red"), " as ", mono(use.ip_ban.cidr)) : "Of all accounts there",
      i === mostIPs - 1 && ips.length > mostIPs && `. The fullest ${mostIPs} of ${count(ips.length)} IPs are shown.`,
    ])),
  ];
}

// Whose budget it is: a key's, a market's, or else that of its scope.
const owner = ({ scope, key_id, market }) => [key_id ? `key ${key_id}` : scope.replaceAll("_", " "), market].filter(Boolean).join(", ");

function refill({ holds, window_ms, refill_tokens_per_minute }) {
  if (holds) return "as they end";
  return window_ms ? `every ${span(window_ms)}` : `${compact(refill_tokens_per_minute / 60)}/s`;
}

export function budgetsCard(budgets) {
  return card("Budgets", "", table(budgets, "No budget binds this account.", [
    ["Budget", (b) => b.bucket],
    ["Per", (b) => dim(owner(b))],
    ["Spent", (b) => meter(1 - b.remaining / b.capacity), "wide"],
    ["Left", (b) => `${count(b.remaining)} of ${count(b.capacity)}${b.holds ? ` ${b.holds} at once` : ""}`, "number"],
    ["Refill", refill, "number"],
    ["Full in", (b) => (b.full_after_ms ? span(Math.max(1000, b.full_after_ms)) : "–"), "number"],
  ], "records"));
}
