// Lints the repository's plain JavaScript. Paths are from its root.
import js from "@eslint/js";
import globals from "globals";

const olderThanThisCheck = [
  "bench/relay.js",
  "e2e/console/{console.test,harness,screenshot}.js",
  "e2e/sdk/{harness,sdk.test}.js",
  "internal/console/static/{account,accounts,api,chart,dom,format,main,overview,playground,rankings,rates,signin,widgets}.js",
];
const inBrowser = "internal/console/static/**";

export default [
  // The client libraries have linters of their own.
  { ignores: [...olderThanThisCheck, "clients/", "**/dist/", ".tools/"] },
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  { ignores: [inBrowser], languageOptions: { globals: globals.node } },
  // The console's tests hand functions to the page.
  { files: [inBrowser, "e2e/console/**"], languageOptions: { globals: globals.browser } },
];
