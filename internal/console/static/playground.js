// A client in the page: mints a token, opens a real socket, and shows every frame.
import { call, get } from "./api.js";
import { h, update } from "./dom.js";
import { frameLog } from "./framelog.js";
import { accountHash, badge, card, field, form, options } from "./widgets.js";

const tones = new Map([["event", "event"], ["error", "red"], ["out_of_sync", "amber"]]);
const ping = JSON.stringify({ op: "ping" });
const flood = { batch: 50, pause: 20, most: 5000 };

function socketURL({ listen, tls }) {
  const colon = listen.lastIndexOf(":"), host = listen.slice(0, colon);
  return `${tls ? "wss" : "ws"}://${["[::]", "0.0.0.0"].includes(host) ? location.hostname : host}${listen.slice(colon)}/ws`;
}

export function playgroundPage({ status }) {
  const input = (value, required = true) => h("input", { value, required, spellcheck: "false" });
  const account = input("demo"), url = input(socketURL(status));
  const tier = h("select", {}, h("option", { value: "" }, "Its own"), options(status.tiers));
  const channel = input("trades"), market = input("BTC-USD", false), raw = input(ping);
  const toggle = h("button", { class: "primary" }), state = h("span"), log = frameLog();
  const whileOpen = h("fieldset", { class: "stack" });
  let socket = null;

  function show(text, tone) {
    update(state, badge(text, tone));
    toggle.textContent = socket ? "Disconnect" : "Mint a token and connect";
    whileOpen.disabled = socket?.readyState !== WebSocket.OPEN;
  }

  // A browser hides the answer to a refused upgrade, but the broker remembers it.
  async function explainRefusal(name, before) {
    const [latest] = (await get(`accounts/${encodeURIComponent(name)}`)).refusals;
    const fresh = latest && latest.at !== before?.at;
    log.add("•", fresh ? `refused: ${latest.code}: ${latest.message}` : `could not open ${url.value}; can this browser reach it?`, "red");
  }

  async function connect() {
    if (socket) return socket.close(1000);
    const name = account.value.trim();
    const [before] = (await get(`accounts/${encodeURIComponent(name)}`)).refusals;
    const { token } = await call("POST", "tokens", { account: name, tier: tier.value });
    if (socket) return; // a second click got there first
    let opened = false;
    socket = new WebSocket(`${url.value}?token=${encodeURIComponent(token)}`);
    socket.onopen = () => {
      opened = true;
      log.add("•", `connected as ${name}`, "green");
      show("open", "green");
    };
    socket.onmessage = ({ data }) => log.add("←", data, tones.get(JSON.parse(data).op) ?? "green");
    socket.onclose = ({ code, reason }) => {
      socket = null;
      show("closed", "grey");
      if (opened) log.add("•", `closed ${code} ${reason}`, code === 1000 ? "grey" : "red");
      else explainRefusal(name, before).catch((error) => log.add("•", error.message, "red"));
    };
    show("connecting", "amber");
  }

  function send(text) {
    socket.send(text);
    log.add("→", text, "blue");
  }

  async function sendFlood() {
    const target = socket;
    log.add("→", `${ping} again and again, up to ${flood.most} times`, "blue");
    for (let sent = 0; sent < flood.most && target.readyState === WebSocket.OPEN; sent += flood.batch) {
      for (let i = 0; i < flood.batch; i++) target.send(ping);
      await new Promise((resolve) => setTimeout(resolve, flood.pause));
    }
  }

  const subscription = (op) => send(JSON.stringify({ op, channel: channel.value.trim(), market: market.value.trim() || undefined }));
  whileOpen.append(
    card("Subscribe", "", form({ class: "stack" }, subscription,
      h("div", { class: "grid two" }, field("Channel", channel), field("Market", market)),
      h("div", { class: "grid two" }, h("button", { value: "subscribe" }, "Subscribe"), h("button", { value: "unsubscribe" }, "Unsubscribe")))),
    card("Send anything", "", form({ class: "stack" }, () => send(raw.value), field("Frame", raw), h("button", {}, "Send"))),
    card("Break the frame rate", "", form({ class: "stack" }, sendFlood,
      h("p", { class: "dim" }, "The burst is answered, one notice follows, and then the broker closes with 1008."),
      h("button", { class: "danger" }, "Flood"))));

  const tools = h("span", { class: "row" },
    h("label", { class: "row" }, h("input", { type: "checkbox", onchange: () => log.element.classList.toggle("quiet") }), "Hide events"),
    h("button", { onclick: log.clear }, "Clear"),
    h("button", { onclick: () => (location.hash = accountHash(account.value.trim())) }, "View account"));
  const connection = card("Socket", state, form({ class: "stack" }, connect,
    h("div", { class: "grid two" }, field("Account", account), field("Tier", tier)), field("URL", url), toggle));
  show("closed", "grey");
  return {
    element: h("div", { class: "grid sidebar" }, h("div", { class: "stack" }, connection, whileOpen), card("Frames, newest first", tools, log.element)),
  };
}
