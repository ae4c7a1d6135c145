// An account's open sockets, each with a button that closes it.
import { call } from "./api.js";
import { h } from "./dom.js";
import { bytes, compact, count } from "./format.js";
import { form } from "./forms.js";
import { liveTable } from "./tables.js";
import { since } from "./time.js";
import { badge, dim, mono } from "./widgets.js";

const topicsShown = 3;

function topics({ subscriptions, subscription_count: all }) {
  const shown = subscriptions.slice(0, topicsShown);
  const more = all > shown.length ? ` and ${count(all - shown.length)} more` : "";
  return h("span", { class: "dim", title: subscriptions.join(" ") }, shown.join(", ") || "none", more);
}

const twoLines = (first, second) => h("span", {}, first, second && [h("br"), dim(second)]);

export function socketList({ refresh }) {
  let open = [];
  // A replica of an older release names no session, and cannot close one socket.
  const list = liveTable({
    title: "Open sockets", empty: "None.", layout: "records", key: (s) => s.session ?? s.replica + s.opened_at,
    columns: [
      ["Session", (s) => twoLines(mono(s.session ?? "–"), s.key_id && mono(s.key_id))],
      ["From", (s) => twoLines(mono(s.client_ip ?? s.ip), `on ${s.replica}`)],
      ["Open for", (s) => since(s.opened_at)],
      ["Armed", (s) => (s.armed_timeout_ms ? badge(`armed, ${compact(s.armed_timeout_ms / 1000)} s`, "amber") : dim("no"))],
      ["Subscriptions", topics, "wrap"],
      ["Frames/s", (s) => (s.session ? compact(s.frames_per_second) : "–"), "number"],
      ["Backlog", (s) => bytes(s.backlog_bytes), "number"],
      ["Sent", (s) => bytes(s.sent_bytes), "number"],
      ["", (s) => s.session && h("button", { value: s.session, class: "danger", "aria-label": `Close ${s.session}` }, "Close"), "number"],
    ],
  });

  async function close(session) {
    const armed = open.some((s) => s.session === session && s.armed_timeout_ms);
    if (!confirm(`Close ${session}? The client may reconnect.${armed ? " It is armed, so the backend will be told to cancel its orders." : ""}`)) return;
    await call("DELETE", `sockets/${encodeURIComponent(session)}`);
    await refresh();
  }

  return {
    element: form({ class: "stack" }, close, list.element),
    show(sockets) {
      open = sockets;
      list.show(sockets, `${count(sockets.filter((s) => s.armed_timeout_ms).length)} of ${count(sockets.length)} armed`);
    },
  };
}
