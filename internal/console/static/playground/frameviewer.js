// Shows one frame whole, as it came or indented.
import { h } from "../dom.js";
import { bytes } from "../format.js";
import { dim } from "../widgets.js";
import { parseExactly } from "./decimal.js";

function indented(text) {
  try {
    return JSON.stringify(parseExactly(text), null, 2);
  } catch {
    return text; // what is sent by hand need not be JSON
  }
}

export function openFrame(text) {
  const content = h("pre", { class: "mono", tabindex: 0 }, text);
  const indent = h("input", { type: "checkbox", onchange: () => (content.textContent = indent.checked ? indented(text) : text) });
  const dialog = h("dialog", { class: "card", "aria-label": "The whole frame", onclose: () => dialog.remove() },
    h("header", {},
      h("h2", {}, "The whole frame ", dim(bytes(new Blob([text]).size))),
      h("span", { class: "row" }, h("label", { class: "row" }, indent, "Indent"), h("button", { onclick: () => dialog.close() }, "Close"))),
    content);
  document.body.append(dialog);
  dialog.showModal();
}
