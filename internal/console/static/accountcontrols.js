// The buttons that change an account's tier, or ban it. One that does not apply is disabled, not hidden, so that none ever moves.
import { call, query } from "./api.js";
import { h } from "./dom.js";
import { banLengthMenu, form, options } from "./forms.js";
import { banRange } from "./ipbans.js";
import { anonymousIP } from "./widgets.js";

export function accountControls({ status, refresh }, account) {
  const path = encodeURIComponent(account), ip = anonymousIP(account);
  const tier = h("select", { "aria-label": "Tier" }, options(status.tiers)), length = banLengthMenu();
  const clear = h("button", { value: "clear" }, "Remove override"), lift = h("button", { value: "lift" }, "Lift ban");
  let shownTier, ipBan;

  const actions = {
    tier: () => call("PUT", "tiers", { address: account, tier: tier.value }),
    clear: () => call("DELETE", `tiers/${path}`),
    ban: () => confirm(`Ban ${account} and close all of its sockets?`) && call("PUT", `bans/${path}`, { for: length.value || undefined }),
    banIP: () => banRange(ip, length.value),
    lift: () => (ip ? confirm(`Lift the ban on ${ipBan.cidr}?`) && call("DELETE", `ip-bans?${query({ cidr: ipBan.cidr })}`) : call("DELETE", `bans/${path}`)),
  };
  async function change(action) {
    await actions[action]();
    await refresh();
  }

  return {
    element: form({ class: "row controls" }, change,
      !ip && h("span", { class: "row" }, tier, h("button", { value: "tier" }, "Set tier"), clear),
      h("span", { class: "row" }, length, h("button", { value: ip ? "banIP" : "ban", class: "danger" }, ip ? "Ban IP" : "Ban"), lift)),
    show(view) {
      if (view.tier !== shownTier) tier.value = shownTier = view.tier;
      ipBan = view.ips.find((use) => use.ip === ip)?.ip_ban;
      clear.disabled = !view.override;
      lift.disabled = !view.ban && !ipBan;
    },
  };
}
