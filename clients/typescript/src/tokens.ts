import { BrokerError } from "./errors.js";

export interface ApiKey {
  id: string;
  /** In hex, as the broker gave it. */
  secret: string;
}

const emptyBodyHash = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";

/** Trades a signed request for a token, at the listener that the socket's URL names. */
export async function mint(socketUrl: URL, key: ApiKey, signal: AbortSignal): Promise<string> {
  const url = new URL(`${socketUrl.pathname}/token`, socketUrl.origin.replace(/^ws/, "http"));
  const timestamp = String(Date.now());
  const signature = await sign(key.secret.trim(), `${timestamp}\nPOST\n/ws/token\n\n${emptyBodyHash}`);
  const headers = { "X-API-Key": key.id.trim(), "X-Timestamp": timestamp, "X-Signature": signature };
  const response = await fetch(url, { method: "POST", headers, signal });
  // A proxy's answer has only its status.
  const body = (await response.json().catch(() => ({}))) as { token?: string; code?: string; message?: string };
  if (body.token) return body.token;
  throw new BrokerError(body.code ?? "refused", body.message ?? `POST /ws/token answered ${response.status}`, {
    status: response.status,
    retryAfterMs: 1000 * Number(response.headers.get("Retry-After")) || undefined,
  });
}

async function sign(secret: string, text: string): Promise<string> {
  if (!/^([0-9a-f]{2})+$/i.test(secret)) throw new TypeError("the API key's secret is not hex");
  const bytes = Uint8Array.from(secret.match(/../g) ?? [], (pair) => parseInt(pair, 16));
  const key = await crypto.subtle.importKey("raw", bytes, { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  const mac = await crypto.subtle.sign("HMAC", key, new TextEncoder().encode(text));
  return Array.from(new Uint8Array(mac), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
