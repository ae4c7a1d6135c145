import { call, signIn } from "./api.js";
import { h } from "./dom.js";
import { brand, field, form } from "./widgets.js";

export function signInForm(onSignedIn) {
  const secret = h("input", { type: "password", required: true, autofocus: true, autocomplete: "current-password" });
  async function submit() {
    const given = secret.value.trim();
    await call("GET", "status", undefined, given).catch((error) => {
      throw error.status === 403 ? new Error("That is not this broker's admin secret.") : error;
    });
    signIn(given);
    await onSignedIn();
  }
  return form({ class: "card stack sign-in" }, submit,
    brand(),
    field("Admin secret", secret),
    h("button", { class: "primary" }, "Sign in"),
    h("p", { class: "dim" }, "It is the value of WSBROKER_ADMIN_SECRET, or else the file admin-secret in the data directory."));
}
