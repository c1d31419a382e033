// Asks the server. One user's page has a secret in its path, and a shared page has none.

const SECRET = location.pathname.match(/^\/([0-9a-f]{32})\/$/)?.[1];

export const isShared = !SECRET;
/** The namespace in which a visitor reads what they may not across the cluster: the chosen one, or that of a linked job. */
export const home = [location.search, location.hash.slice(1)].map((part) => new URLSearchParams(part).get("namespace")).find(Boolean) ?? null;

export const query = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value));

/** An answer in the server's own words, as opposed to no answer. */
export class Refusal extends Error {
  constructor(status, message) {
    super(message.trim());
    this.status = status;
  }
}

export async function send(url, options, seconds = 30) {
  const response = await fetch(url, { ...options, signal: AbortSignal.timeout(seconds * 1000) });
  if (!response.ok) throw new Refusal(response.status, await response.text());
  return response;
}

/** Once `berth ui` has stopped, another user of the machine can take its port, and must not be sent the secret. */
async function verifyServer(seconds) {
  const nonce = crypto.randomUUID();
  const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(`${nonce}:${SECRET}`));
  const proof = [...new Uint8Array(digest, 0, 16)].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  if ((await (await send(`/proof?nonce=${nonce}`, {}, seconds)).text()) !== proof) {
    throw new Refusal(404, "What answers on this port did not print this address. Open the one that berth ui printed.");
  }
}

export async function ask(what, fields = {}, seconds = undefined) {
  if (SECRET) await verifyServer(seconds);
  return (await send(`api/${what}?${query({ ...fields, home })}`, {}, seconds)).json();
}
