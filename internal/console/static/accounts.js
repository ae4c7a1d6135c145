// Finds an account, and lists those that stand out.
import { get } from "./api.js";
import { h, update } from "./dom.js";
import { banLength } from "./format.js";
import { accountsCard, refusedCard } from "./rankings.js";
import { accountHash, accountLink, badge, card, form, table } from "./widgets.js";

const mostRows = 200;

function listing(title, rows, whenEmpty, columns) {
  const note = rows.length > mostRows ? `the first ${mostRows} of ${rows.length}` : "";
  return card(title, note, table(rows.slice(0, mostRows), whenEmpty, columns));
}

export function accountsPage({ timeline }) {
  const name = h("input", { class: "grow", placeholder: "Account", "aria-label": "Account", required: true, spellcheck: "false" });
  const open = () => (location.hash = accountHash(name.value.trim()));
  const lists = h("div", { class: "grid two" });

  async function refresh() {
    const [bans, tiers] = await Promise.all([get("bans"), get("tiers")]);
    update(lists,
      refusedCard(timeline.latest.latest_refusals),
      accountsCard(timeline.latest.busiest_accounts),
      listing("Bans", bans, "Nobody is banned.", [
        ["Account", (ban) => accountLink(ban.account), "wrap"],
        ["Lasts", banLength, "number"],
      ]),
      listing("Tier overrides", tiers, "No account has an override.", [
        ["Account", (override) => accountLink(override.address), "wrap"],
        ["Tier", (override) => badge(override.tier, "blue"), "number"],
      ]));
  }

  const search = card("Why was this client refused?", "See its use of each limit, and its latest refusals",
    form({ class: "row" }, open, name, h("button", { class: "primary" }, "Look up")));
  return { element: h("div", { class: "stack" }, search, lists), refresh };
}
