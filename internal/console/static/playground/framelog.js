// The playground's list of frames, newest first. It is bounded, and says where it has let frames go.
// Events never push out anything else. A frame that repeats the one before is counted on its row.
import { h } from "../dom.js";
import { bytes, count, plural } from "../format.js";
import { now } from "../time.js";
import { openFrame } from "./frameviewer.js";

const most = { entries: 200, characters: 32 << 20, shown: 600 };

function rowOf({ at, arrow, text, tone }) {
  const isFrame = arrow !== "•", cut = isFrame && text.length > most.shown;
  return h("div", { class: tone },
    h("time", {}, new Date(at).toISOString().slice(11, 23)),
    h("span", {}, arrow),
    h("span", {}, cut ? text.slice(0, most.shown) : text, cut && h("i", {}, `… shortened here, from ${bytes(new Blob([text]).size)}`), h("b")),
    isFrame && h("button", { class: "link", onclick: () => openFrame(text) }, "Open"));
}

// The newest entries of one kind.
class Recent {
  entries = [];
  #characters = 0;
  #removed = 0;
  #marker;

  constructor(noun, tone) {
    this.noun = noun;
    this.#marker = h("p", { class: `trimmed ${tone}` });
  }

  add(entry) {
    this.entries.push(entry);
    this.#characters += entry.text.length;
    while (this.entries.length > most.entries || (this.#characters > most.characters && this.entries.length > 1)) {
      const oldest = this.entries.shift();
      this.#characters -= oldest.text.length;
      this.#removed += oldest.times;
    }
  }

  // Each is {order, row}. The marker stands just before the oldest entry that is left.
  rows() {
    for (const entry of this.entries) {
      entry.row ??= rowOf(entry);
      if (entry.times > 1) entry.row.querySelector("b").textContent = ` ×${count(entry.times)}`;
    }
    if (this.#removed === 0) return this.entries;
    this.#marker.textContent = `${plural(this.#removed, `earlier ${this.noun}`)} trimmed from this list. That is no gap in the stream.`;
    return [{ order: this.entries[0].order - 0.5, row: this.#marker }, ...this.entries];
  }
}

export function frameLog() {
  const element = h("div", { class: "frames mono", role: "log", "aria-live": "off", tabindex: 0 });
  let events, others, last, added = 0, drawn = 0;

  function draw() {
    const rows = [...events.rows(), ...others.rows()].sort((a, b) => b.order - a.order).map(({ row }) => row);
    const wanted = new Set(rows);
    [...element.children].filter((row) => !wanted.has(row)).forEach((row) => row.remove());
    let next = element.firstChild;
    for (const row of rows) {
      if (row === next) next = next.nextSibling;
      else element.insertBefore(row, next);
    }
    drawn = added;
  }

  function clear() {
    [events, others, last] = [new Recent("event", "event"), new Recent("line", ""), null];
    draw();
  }

  clear();
  return {
    element,
    draw,
    clear,
    undrawn: () => added - drawn,
    // arrow is ← or → for a frame, and • for a remark. tone is a colour, or "event".
    add(arrow, text, tone) {
      added++;
      if (last?.arrow === arrow && last.text === text) return void last.times++;
      last = { order: added, at: now(), arrow, text, tone, times: 1 };
      (tone === "event" ? events : others).add(last);
    },
  };
}
