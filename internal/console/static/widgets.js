// The parts that every page is made of.
import { query } from "./api.js";
import { h } from "./dom.js";

export const brand = () => h("div", { class: "brand" }, h("img", { src: "logo.svg", width: 24, height: 24, alt: "" }), "wsbroker");

export const card = (title, note, ...body) =>
  h("section", { class: "card", "aria-label": title }, h("header", {}, h("h2", {}, title), h("span", { class: "dim" }, note)), ...body);

export const badge = (text, tone) => h("span", { class: `badge ${tone}` }, text);

export const dim = (...text) => h("span", { class: "dim" }, ...text);

export const mono = (text) => h("span", { class: "mono" }, text);

export const figure = (value, unit) => h("div", { class: "figure" }, value, h("small", {}, unit));

export function meter(share, tone = share >= 1 ? "red" : share >= 0.8 ? "amber" : "green") {
  const bar = h("div");
  bar.style.width = `${Math.min(100, 100 * share).toFixed(1)}%`;
  return h("div", { class: `meter ${tone}` }, bar);
}

// An anonymous socket's stand-in for an account is ~ and its IP.
export const anonymousIP = (account) => (account.startsWith("~") ? account.slice(1) : undefined);

export const accountHash = (account) => `#/accounts/${encodeURIComponent(account)}`;

export const accountLink = (account) =>
  h("a", { href: accountHash(account), title: account }, anonymousIP(account) ? `anonymous ${anonymousIP(account)}` : account);

// The address of a stream on the Streams page, or in the playground.
export const streamHash = (section, { channel, market, account, interval }) => `#/${section}?${query({ channel, market, account, interval })}`;

const reasonTones = new Map([
  ["ws_conn_limit_exceeded", "amber"], ["subscription_limit_exceeded", "violet"],
  ["rate_limit_exceeded", "red"], ["RATE_LIMIT_EXCEEDED", "blue"],
  ["admission_unavailable", "pink"], ["ws_token_invalid", "cyan"], ["account_banned", "lime"], ["ip_banned", "lime"],
]);

export const reasonTone = (code) => reasonTones.get(code) ?? "grey";
