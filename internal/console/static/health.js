// What is wrong with the replicas, read from an answer of /admin/stats.
import { count } from "./format.js";
import { clock } from "./time.js";

// Why a replica takes no new socket, or undefined if it does.
export function whyNotAdmitting({ state, admitting, admission_error, figures }) {
  if (state === "draining" || state === "starting") return `it is ${state}`;
  if (admitting === false) return admission_error;
  if (figures.sockets >= figures.sockets_max) return `it is full, with ${count(figures.sockets)} of ${count(figures.sockets_max)} sockets`;
}

function problemsOf(replica) {
  const refusing = whyNotAdmitting(replica), problems = [];
  if (refusing) problems.push(`Admission has stopped on ${replica.replica}: ${refusing}.`);
  if (!replica.feed_up) problems.push(`${replica.replica} has no feed from NATS.`);
  if (replica.state !== "ready" && problems.length === 0) problems.push(`${replica.replica} is not ready: ${replica.state}.`);
  return problems;
}

export const describeMissing = ({ replica, last_seen }) =>
  `${replica} does not answer${last_seen ? ` (last seen at ${clock(last_seen)})` : ""}, so these figures leave it out.`;

export function health({ replicas, missing = [] }) {
  const problems = replicas.map(problemsOf);
  return {
    healthy: problems.filter((own) => own.length === 0).length,
    expected: replicas.length + missing.length,
    problems: [...missing.map(describeMissing), ...problems.flat()],
  };
}
