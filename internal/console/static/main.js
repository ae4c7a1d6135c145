// Signs in, draws the frame, picks the page, and keeps it fresh.
// A page is {element, refresh}, where refresh is optional and is called every second.
import { accountPage } from "./account.js";
import { accountsPage } from "./accounts.js";
import { get, signedIn, signIn, signOut } from "./api.js";
import { h, update } from "./dom.js";
import { overviewPage } from "./overview.js";
import { playgroundPage } from "./playground.js";
import { Timeline } from "./rates.js";
import { signInForm } from "./signin.js";
import { badge, brand } from "./widgets.js";

const interval = 1000;
const sections = { overview: "Overview", accounts: "Accounts", playground: "Playground" };

const context = { status: null, timeline: new Timeline() };
const nav = h("nav"), facts = h("div", { class: "row facts dim" }), main = h("main");
const banner = h("p", { class: "banner", role: "alert", hidden: true });
let page, playground;

// Takes the pass out of the link that demo prints, and out of the address bar.
function takePass() {
  if (!location.hash.startsWith("#pass=")) return false;
  signIn(location.hash.slice("#pass=".length));
  history.replaceState(null, "", location.pathname);
  return true;
}

function showPage() {
  const [, name, ...rest] = location.hash.split("/");
  const section = Object.hasOwn(sections, name) ? name : "overview";
  const account = new URLSearchParams(`a=${rest.join("/").replaceAll("+", "%2B")}`).get("a"); // takes a stray % as it is
  if (section === "playground") page = playground ??= playgroundPage(context); // its socket outlives a look at another page
  else if (section === "accounts") page = account ? accountPage(context, account) : accountsPage(context);
  else page = overviewPage(context);
  update(nav, Object.entries(sections).map(([key, title]) => h("a", { href: `#/${key}`, "aria-current": key === section && "page" }, title)));
  main.replaceChildren(page.element);
}

function showFacts() {
  const { network, policy, sequence } = context.status, { replicas } = context.timeline.latest;
  const unwell = replicas.filter((replica) => replica.state !== "ready" || !replica.feed_up).length;
  update(facts,
    Object.entries({ network, policy, sequence }).map(([name, value]) => h("span", {}, `${name} `, h("b", {}, value))),
    badge(`${replicas.length - unwell} of ${replicas.length} healthy`, unwell ? "red" : "green"));
  document.title = `wsbroker · ${network}`;
}

async function reporting(work) {
  try {
    await work();
    banner.hidden = true;
  } catch (error) {
    if (error.status === 403) return signOut();
    banner.textContent = error.status ? error.message : `The broker does not answer, so this page is out of date (${error.message}).`;
    banner.hidden = false;
    update(facts);
  }
}

async function poll() {
  const due = new Promise((resolve) => setTimeout(resolve, interval));
  await reporting(async () => {
    const [status, stats] = await Promise.all([get("status"), get("stats")]);
    context.status = status;
    context.timeline.add(stats);
    showFacts();
    if (!page) showPage();
    await page.refresh?.();
  });
  due.then(poll);
}

function start() {
  const top = h("header", { class: "top" }, brand(), nav, facts, h("button", { onclick: signOut }, "Sign out"));
  document.body.replaceChildren(top, banner, main);
  return poll();
}

addEventListener("hashchange", () => {
  if (takePass()) return location.reload();
  if (!page) return;
  showPage();
  reporting(() => page.refresh?.());
});
takePass();
if (signedIn()) start();
else document.body.replaceChildren(signInForm(start));
