// The playground's form for a subscription. Each channel offers its own menus.
import { h, update } from "../dom.js";
import { field, form, input, option, options } from "../forms.js";
import { card } from "../widgets.js";

const kinds = { events: "Events", state: "The newest value", book: "An order book", table: "A table of rows" };
const scopes = { market: " for each market.", account: " for the account.", public: " with no market." };
// Every broker has it, unless the config declares its own.
const notices = { name: "notices", scope: "public", kind: "events", depths: [], intervals_ms: [], periods: [], tiers: [] };

function describe({ kind, scope, wildcard, tiers, requires }) {
  return [
    kinds[kind] + scopes[scope],
    wildcard > 0 && `The market * is all of them, and counts as ${wildcard}.`,
    tiers.length > 0 && `Only for ${tiers.join(", ")}.`,
    requires && `Needs the permission ${requires}.`,
  ].filter(Boolean).join(" ");
}

export function subscribeForm(context, client) {
  const menu = () => h("select"), channel = menu(), about = h("p", { class: "dim" });
  const controls = {
    market: input({ value: "BTC-USD" }), account: input({ placeholder: "its own" }),
    interval: menu(), depth: menu(), interval_ms: menu(), last: input({ type: "number", min: 1, placeholder: "none" }),
  };
  const titles = { market: "Market", account: "For the account", interval: "Period", depth: "Depth", interval_ms: "Cadence", last: "Replay the last" };
  const fields = Object.fromEntries(Object.entries(controls).map(([name, control]) => [name, field(titles[name], control)]));
  const buttons = h("fieldset", { class: "pair" }, h("button", { value: "subscribe" }, "Subscribe"), h("button", { value: "unsubscribe" }, "Unsubscribe"));

  function channels() {
    const declared = context.status.channels;
    return declared.some(({ name }) => name === notices.name) ? declared : [...declared, notices];
  }
  const chosen = () => channels().find(({ name }) => name === channel.value);

  function showMenus() {
    update(channel, options(channels().map(({ name }) => name)));
    const current = chosen(), { scope, kind, periods, depths, intervals_ms } = current;
    update(about, current === notices ? "The operator's notices, and a warning before a drain." : describe(current));
    update(controls.interval, options(periods));
    update(controls.depth, option("", "The whole book"), depths.map((depth) => option(depth, `${depth} levels`)));
    update(controls.interval_ms, option("", "Every change"), intervals_ms.map((ms) => option(ms, `Every ${ms} ms`)));
    const offered = {
      market: scope === "market", account: scope === "account", last: kind === "events" && current !== notices,
      interval: periods.length > 0, depth: depths.length > 0, interval_ms: intervals_ms.length > 0,
    };
    Object.entries(fields).forEach(([name, element]) => (element.hidden = !offered[name]));
  }

  function send(op) {
    const text = (name) => (!fields[name].hidden && controls[name].value.trim()) || undefined;
    const number = (name) => (op === "subscribe" && Number(text(name))) || undefined;
    client.send(JSON.stringify({
      op, channel: channel.value, market: text("market"), account: text("account"), interval: text("interval"),
      depth: number("depth"), interval_ms: number("interval_ms"), last: number("last"),
    }));
  }

  // Returns the channel, or undefined if there is none of that name.
  function choose({ channel: name, ...values }) {
    if (!channels().some((declared) => declared.name === name)) return undefined;
    channel.value = name;
    showMenus();
    for (const key of ["market", "account", "interval"]) controls[key].value = values[key] ?? controls[key].value;
    return chosen();
  }

  channel.addEventListener("change", showMenus);
  showMenus();
  choose({ channel: "trades" });
  return {
    element: card("Subscribe", "", form({ class: "stack" }, send, h("div", { class: "pair" }, field("Channel", channel), Object.values(fields)), about, buttons)),
    choose,
    send,
    showMenus,
    show: () => (buttons.disabled = client.state !== "open"),
  };
}
