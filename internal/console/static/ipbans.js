// Bans on addresses and ranges, which reach anonymous clients too.
import { call, query } from "./api.js";
import { h } from "./dom.js";
import { banLengthMenu, form, input } from "./forms.js";
import { liveTable } from "./tables.js";
import { banLength } from "./time.js";
import { card, mono } from "./widgets.js";

// Resolves to the ban, or to null if the operator thought better of it.
export async function banRange(cidr, length) {
  if (!confirm(`Ban ${cidr} and close every socket from it, whatever its account?`)) return null;
  return call("PUT", "ip-bans", { cidr, for: length || undefined });
}

export function ipBans({ refresh }) {
  const range = input({ class: "grow", placeholder: "203.0.113.9 or 2001:db8::/48", "aria-label": "Address or range", required: true });
  const length = banLengthMenu();
  const list = liveTable({
    title: "IP bans", empty: "No address is banned.", key: (ban) => ban.cidr,
    columns: [
      ["Range", (ban) => mono(ban.cidr), "wrap"],
      ["Lasts", banLength, "wrap"],
      ["", (ban) => h("button", { value: ban.cidr, "aria-label": `Lift the ban on ${ban.cidr}` }, "Lift"), "number"],
    ],
  });

  async function add() {
    if (await banRange(range.value.trim(), length.value)) range.value = "";
    await refresh();
  }

  async function lift(cidr) {
    await call("DELETE", `ip-bans?${query({ cidr })}`);
    await refresh();
  }

  const adding = card("Ban an address", "", form({ class: "stack" }, add,
    h("p", { class: "dim" }, "Its sockets close on every replica, anonymous ones too, and it is refused before a token is spent."),
    h("div", { class: "row" }, range, length, h("button", { class: "danger" }, "Ban IP"))));
  return { element: h("div", { class: "grid two" }, form({ class: "stack" }, lift, list.element), adding), show: list.show };
}
