// The parts that every page is made of.
import { h } from "./dom.js";

export const brand = () => h("div", { class: "brand" }, h("img", { src: "logo.svg", width: 24, height: 24, alt: "" }), "wsbroker");

export const card = (title, note, ...body) =>
  h("section", { class: "card", "aria-label": title }, h("header", {}, h("h2", {}, title), h("span", { class: "dim" }, note)), ...body);

export const badge = (text, tone) => h("span", { class: `badge ${tone}` }, text);

export const figure = (value, unit) => h("div", { class: "figure" }, value, h("small", {}, unit));

export const field = (name, control) => h("label", {}, name, control);

export const options = (names) => names.map((name) => h("option", {}, name));

export function meter(share, tone = share >= 1 ? "red" : share >= 0.8 ? "amber" : "green") {
  const bar = h("div");
  bar.style.width = `${Math.min(100, 100 * share).toFixed(1)}%`;
  return h("div", { class: `meter ${tone}` }, bar);
}

// A column is [heading, row => content, class]. On a narrow screen, a table of "records" shows each row as a list.
export function table(rows, whenEmpty, columns, layout = false) {
  if (rows.length === 0) return h("p", { class: "empty" }, whenEmpty);
  const cells = (row) => columns.map(([heading, content, kind = false]) => h("td", { class: kind, "data-heading": heading }, content(row)));
  return h("table", { class: layout },
    h("thead", {}, h("tr", {}, columns.map(([heading, , kind = false]) => h("th", { class: kind }, heading)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, cells(row)))));
}

export const accountHash = (account) => `#/accounts/${encodeURIComponent(account)}`;

// An anonymous socket's stand-in for an account starts with ~, and has no page.
export const accountLink = (account) =>
  account.startsWith("~") ? `anonymous ${account.slice(1)}` : h("a", { href: accountHash(account), title: account }, account);

const reasonTones = new Map([
  ["ws_conn_limit_exceeded", "amber"], ["subscription_limit_exceeded", "violet"],
  ["rate_limit_exceeded", "red"], ["RATE_LIMIT_EXCEEDED", "blue"],
  ["admission_unavailable", "green"], ["ws_token_invalid", "cyan"], ["account_banned", "pink"], ["unauthorized", "lime"],
]);

export const reasonTone = (code) => reasonTones.get(code) ?? "grey";

// A form whose action's failure is shown under it.
export function form(attributes, action, ...controls) {
  const problem = h("p", { class: "problem", role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    problem.textContent = "";
    try {
      await action(event.submitter?.value);
    } catch (error) {
      problem.textContent = error.message;
    }
  }
  return h("form", { ...attributes, onsubmit }, ...controls, problem);
}
