// Forms and their controls.
import { h } from "./dom.js";

export const field = (name, control) => h("label", {}, h("span", {}, name), control);

export const input = (attributes) => h("input", { spellcheck: "false", autocapitalize: "off", autocomplete: "off", ...attributes });

export const option = (value, text = value) => h("option", { value }, text);

export const options = (values) => values.map((value) => option(value));

// Its value is a ban's "for", or empty.
export const banLengthMenu = () => h("select", { "aria-label": "Length of the ban" },
  option("10m", "10 minutes"), option("1h", "1 hour"), option("24h", "24 hours"), option("", "Until lifted"));

// A form that runs one action at a time, and shows its failure. The action is given the value of the button that was pressed.
export function form(attributes, action, ...controls) {
  const problem = h("p", { class: "problem", role: "alert" });
  const element = h("form", { ...attributes, onsubmit }, ...controls, problem);
  async function onsubmit(event) {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    problem.textContent = "";
    try {
      await action(event.submitter?.value);
    } catch (error) {
      problem.textContent = error.message;
    }
    element.ariaBusy = null;
  }
  return element;
}
