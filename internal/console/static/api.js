// The admin API. The secret lives in this tab alone, and is never a cookie, so no other site can make use of it.

const storageKey = "wsbroker.secret";
const patience = 8000;

export const signedIn = () => sessionStorage.getItem(storageKey) !== null;

export const signIn = (secret) => sessionStorage.setItem(storageKey, secret);

export function signOut() {
  sessionStorage.removeItem(storageKey);
  location.reload();
}

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function call(method, path, body, secret = sessionStorage.getItem(storageKey)) {
  const response = await fetch(`../admin/${path}`, {
    method,
    headers: { Authorization: `Bearer ${secret}` },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(patience),
  });
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => ({})); // a proxy's answer has only its status
  throw new Refusal(response.status, refusal.message ?? `HTTP ${response.status}`);
}

export const get = (path) => call("GET", path);
