// Signs in, picks the page, and keeps it fresh.
// A page is {element, enter, ask, show, interval}, all but the first optional. enter is given the fields of its address.
// With ask, show is given each answer; without, it is called after each /admin/stats.
import { accountPage } from "./account.js";
import { accountsPage } from "./accounts.js";
import { get, signedIn, signIn, signOut } from "./api.js";
import { describeMissing } from "./health.js";
import { noticesPage } from "./notices.js";
import { overviewPage } from "./overview.js";
import { playgroundPage } from "./playground.js";
import { Poller } from "./poller.js";
import { Timeline } from "./rates.js";
import { sections, shell } from "./shell.js";
import { signInForm } from "./signin.js";
import { streamsPage } from "./streams.js";
import { now, setBrokerTime } from "./time.js";

const expired = "The broker no longer takes what you signed in with. A demo's link ends with that demo: " +
  "open the link that the running one printed, or give the admin secret.";
const slow = "The broker is slow to answer.";

const context = { status: null, timeline: new Timeline(), refresh: () => pagePoller?.poll() };
let frame, watchdog, section, page, pagePoller, playground, missing = [];

async function askStatus() {
  const status = await get("status");
  // A balancer can lead to one during a rolling upgrade.
  if (!status.now) throw new Error(`${status.replica} answered, and it runs an older release than this page. Open the console on an upgraded replica.`);
  setBrokerTime(status.now);
  return status;
}

const statsPoller = new Poller({
  ask: () => Promise.all([askStatus(), get("stats")]),
  show([status, stats]) {
    context.status = status;
    context.timeline.add(stats, now());
    if (!page) openPage();
    else if (!page.ask) page.show?.();
  },
}, showShell);

function showShell() {
  if (statsPoller.error?.code === "forbidden") return leave(expired);
  frame.show({
    section,
    status: context.status,
    stats: context.timeline.latest,
    outage: statsPoller.error?.message ?? (statsPoller.late && slow),
    pageFault: pagePoller?.error?.message ?? (pagePoller?.late && `${slow} This page is out of date.`),
    partial: missing.map(describeMissing),
    socketOpen: playground?.isOpen(),
  });
}

function pageFor(rest, fields) {
  if (section === "playground") return (playground ??= playgroundPage(context)); // its socket outlives a look at another page
  if (section === "streams") return streamsPage(context, fields);
  if (section === "notices") return noticesPage(context);
  if (section !== "accounts") return overviewPage(context);
  const account = new URLSearchParams(`a=${rest.replaceAll("+", "%2B")}`).get("a"); // takes a stray % as it is
  return account ? accountPage(context, account) : accountsPage(context);
}

function openPage() {
  const [, name, rest = "", search] = location.hash.match(/^#\/(\w+)(?:\/(.*)|\?(.*))?$/) ?? [];
  const fields = Object.fromEntries(new URLSearchParams(search));
  section = Object.hasOwn(sections, name) ? name : "overview";
  page = pageFor(rest, fields);
  frame.setPage(page.element);
  page.enter?.(fields);

  pagePoller?.stop();
  missing = [];
  pagePoller = page.ask && new Poller({
    ...page,
    show(answer) {
      missing = answer.missing ?? [];
      page.show(answer);
    },
  }, showShell);
  if (pagePoller) pagePoller.poll();
  else page.show?.();
  showShell();
}

// Takes the pass out of the link that demo prints, and out of the address bar.
function takePass() {
  if (!location.hash.startsWith("#pass=")) return false;
  signIn(location.hash.slice("#pass=".length));
  history.replaceState(null, "", location.pathname);
  return true;
}

function start() {
  frame = shell(leave);
  watchdog = setInterval(showShell, 500); // an answer that is late causes no event
  statsPoller.poll();
}

// The page is loaded afresh only after the next sign-in, when the broker is known to be there to serve it.
function leave(reason) {
  signOut();
  clearInterval(watchdog);
  statsPoller.stop();
  pagePoller?.stop();
  playground?.close();
  page = null;
  document.body.replaceChildren(signInForm(() => location.reload(), reason));
}

addEventListener("hashchange", () => {
  if (takePass()) location.reload();
  else if (page) openPage();
});
// The first click of two may have changed what is under the pointer.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("a, button")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

takePass();
if (signedIn()) start();
else document.body.replaceChildren(signInForm(start));
