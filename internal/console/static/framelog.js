// The playground's list of frames, newest first. It is bounded, and events never push out anything else.
// A frame that repeats the one before is counted on its row.
import { h } from "./dom.js";
import { clock } from "./format.js";

const mostOfAKind = 200;
const longestText = 2000;

export function frameLog() {
  const element = h("div", { class: "frames mono", role: "log", "aria-live": "off" });
  const rows = { event: [], other: [] };
  let last = null;
  return {
    element,
    // tone is a colour, or "event".
    add(arrow, text, tone) {
      if (last?.line === arrow + text) return void (last.times.textContent = ` ×${++last.count}`);
      last = { line: arrow + text, count: 1, times: h("b") };
      const now = new Date(), kin = tone === "event" ? rows.event : rows.other;
      kin.push(h("div", { class: tone },
        h("time", {}, `${clock(now)}.${String(now.getMilliseconds()).padStart(3, "0")}`),
        h("span", {}, arrow),
        h("span", {}, text.length > longestText ? `${text.slice(0, longestText)}…` : text, last.times)));
      element.prepend(kin.at(-1));
      if (kin.length > mostOfAKind) kin.shift().remove();
    },
    clear() {
      last = null;
      [...rows.event.splice(0), ...rows.other.splice(0)].forEach((row) => row.remove());
    },
  };
}
