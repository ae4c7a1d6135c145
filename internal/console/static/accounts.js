// Finds an account, and lists those that stand out.
import { get } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { form, input } from "./forms.js";
import { ipBans } from "./ipbans.js";
import { busiestAccounts, refusedLately } from "./rankings.js";
import { liveTable } from "./tables.js";
import { banLength } from "./time.js";
import { accountHash, accountLink, badge, card } from "./widgets.js";

const mostRows = 200;

const showFirst = (list, rows) => list.show(rows.slice(0, mostRows), rows.length > mostRows ? `the first ${mostRows} of ${count(rows.length)}` : "");

export function accountsPage(context) {
  const name = input({ class: "grow", placeholder: "Account, or ~ and an anonymous client's IP", "aria-label": "Account", required: true });
  const open = () => (location.hash = accountHash(name.value.trim()));
  const search = card("Why was this client refused?", "See its use of each limit, and its latest refusals",
    form({ class: "row" }, open, name, h("button", { class: "primary" }, "Look up")));

  const refused = refusedLately(), busiest = busiestAccounts(), ranges = ipBans(context);
  const bans = liveTable({
    title: "Bans", empty: "No account is banned.", key: (ban) => ban.account,
    columns: [["Account", (ban) => accountLink(ban.account), "wrap"], ["Lasts", banLength, "number wrap"]],
  });
  const tierBadge = ({ tier }) => (context.status.tiers.includes(tier) ? badge(tier, "blue") : badge(`${tier}: no such tier`, "red"));
  const overrides = liveTable({
    title: "Tier overrides", empty: "No account has an override.", key: (override) => override.address,
    columns: [["Account", (override) => accountLink(override.address), "wrap"], ["Tier", tierBadge, "number"]],
  });

  const pair = (...cards) => h("div", { class: "grid two" }, cards.map((c) => c.element));
  return {
    element: h("div", { class: "stack" }, search, pair(refused, busiest), pair(bans, overrides), ranges.element),
    ask: () => Promise.all([get("bans"), get("tiers"), get("ip-bans")]),
    show([banned, tiers, bannedRanges]) {
      refused.show(context.timeline.latest.latest_refusals);
      busiest.show(context.timeline.latest.busiest_accounts);
      showFirst(bans, banned);
      showFirst(overrides, tiers);
      showFirst(ranges, bannedRanges);
    },
  };
}
