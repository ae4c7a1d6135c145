// Times by the broker's clock, since the browser's may be wrong. They are shown in UTC, as the broker logs them.
import { span } from "./format.js";

const longestDelay = 2000;
let offset = -Infinity;

// A reading is behind by however long it took to arrive, so the clock is set back only by more than that explains.
export function setBrokerTime(time) {
  const reading = new Date(time) - performance.now();
  if (reading > offset || reading < offset - longestDelay) offset = reading;
}

export const now = () => offset + performance.now();

export const since = (time) => span(now() - new Date(time));

// With the date, unless that is today's.
export function clock(time) {
  const [day, hour] = new Date(time).toISOString().split(/[T.]/);
  return new Date(now()).toISOString().startsWith(day) ? `${hour} UTC` : `${day} ${hour} UTC`;
}

export const banLength = ({ until }) => (until ? `until ${clock(until)}, ${span(new Date(until) - now())} left` : "until lifted");
