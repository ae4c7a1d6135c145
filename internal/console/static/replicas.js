// The overview's table of replicas, with those that should have answered and did not.
import { compact, count, span } from "./format.js";
import { whyNotAdmitting } from "./health.js";
import { table } from "./tables.js";
import { badge, card, meter, mono } from "./widgets.js";

const ifAnswering = (content) => (replica) => (replica.figures ? content(replica) : "–");

export function replicasCard({ replicas, missing = [] }, point) {
  const rows = [...missing, ...replicas];
  return card("Replicas", `${replicas.length} of ${rows.length} answering`, table(rows, "", [
    ["Replica", (r) => mono(r.replica)],
    ["State", (r) => (r.figures ? badge(r.state, r.state === "ready" ? "green" : "amber") : badge("missing", "red"))],
    ["Admission", ifAnswering((r) => (whyNotAdmitting(r) ? badge("stopped", "red") : badge("open", "green")))],
    ["Feed", ifAnswering((r) => (r.feed_up ? badge("up", "green") : badge("down", "red")))],
    ["Version", ifAnswering((r) => r.version), "wrap"],
    ["Up for", ifAnswering((r) => span(new Date(r.at) - new Date(r.started_at)))],
    ["Capacity", ifAnswering((r) => meter(r.figures.sockets / r.figures.sockets_max))],
    ["Sockets", ifAnswering((r) => `${count(r.figures.sockets)} of ${count(r.figures.sockets_max)}`), "number"],
    ["Subscriptions", ifAnswering((r) => count(r.figures.subscriptions)), "number"],
    ["Deliveries/s", (r) => (point?.byReplica.has(r.replica) ? compact(point.byReplica.get(r.replica)) : "–"), "number"],
  ], "records"));
}
