// Who is busy, and who is being refused.
import { h } from "./dom.js";
import { bytes, compact, count, since } from "./format.js";
import { accountLink, badge, card, meter, reasonTone, table } from "./widgets.js";

export function streamsCard(streams) {
  return card("Busiest markets", "", table(streams, "Nothing is being delivered.", [
    ["Stream", (s) => [s.market, " ", h("span", { class: "dim" }, s.channel)], "clip"],
    ["", (s) => meter(s.deliveries_per_second / streams[0].deliveries_per_second, "green"), "optional"],
    ["Subscribers", (s) => count(s.subscribers), "number"],
    ["Deliveries/s", (s) => compact(s.deliveries_per_second), "number"],
  ]));
}

export function accountsCard(accounts) {
  return card("Busiest accounts", "", table(accounts, "No socket is open.", [
    ["Account", (a) => accountLink(a.account), "clip"],
    ["", (a) => meter(a.bytes_per_second / (accounts[0].bytes_per_second || 1), "blue"), "optional"],
    ["Sockets", (a) => count(a.sockets), "number"],
    ["Sent", (a) => `${bytes(a.bytes_per_second)}/s`, "number"],
  ]));
}

export function refusedCard(refusals) {
  return card("Refused lately", "", table(refusals, "No account has been refused.", [
    ["Account", (r) => accountLink(r.account), "clip"],
    ["Reason", (r) => badge(r.code, reasonTone(r.code))],
    ["Ago", (r) => since(r.at), "number"],
  ]));
}
