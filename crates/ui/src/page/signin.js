// A shared page's forms: the visitor's token, and their namespace.

import { ask, home, send } from "./connection.js";
import { h, show } from "./dom.js";
import { card } from "./parts.js";

// The fields have no names, so nothing that is typed into them can end up in an address.
const field = (label, attributes) => h("label", label, h("input", { required: "", autocomplete: "off", ...attributes }));

export const namespaceForm = () =>
  h("form", { id: "choose" }, field("Namespace", { value: home ?? "default", spellcheck: false }), h("button", "Show"));

/** What takes the place of every view, after a status of 401 or 403. */
export function refused({ status, message }) {
  if (status === 403) return card("refused", "Choose a namespace", null, h("div.prose", h("p.lead", message), namespaceForm()));
  const form = isSecureContext
    ? h("form", { id: "sign-in" }, field("Token", { type: "password" }), h("button", "Sign in"))
    : h("p.problem", "This connection is not encrypted, so no token is asked for. Open the page with https.");
  const note = h("p.faint", "The page reads the cluster as you, and shows only what you may read.");
  return card("refused", "Sign in", null, h("div.prose", h("p.lead", message), form, note));
}

export async function showVisitor() {
  const { user, maySignOut } = await ask("visitor");
  show("#visitor", h("small", user), maySignOut && h("form", { id: "sign-out" }, h("button", "Sign out")));
}

/** A token is often copied with its quotes, or with the word before it. */
async function signIn(pasted) {
  const token = pasted.replace(/["'‘’“”]/g, "").replace(/^(authorization:\s*)?bearer\s+/i, "");
  if (!/^[!-~]+$/.test(token)) throw new Error("A token has no spaces, and only ASCII characters.");
  await send("session", { method: "POST", headers: { Authorization: `Bearer ${token}` } });
  location.reload();
}

/** Each loads the page afresh, so that nothing of what was shown before is left. */
const ACTIONS = {
  "sign-in": signIn,
  "sign-out": () => send("session", { method: "DELETE" }).then(() => location.reload()),
  async choose(namespace) {
    history.replaceState(null, "", `?${new URLSearchParams({ namespace })}${location.hash}`);
    location.reload();
  },
};

export function submit(event) {
  event.preventDefault();
  const form = event.target;
  ACTIONS[form.id](form.querySelector("input")?.value.trim()).catch((error) => {
    form.querySelector(".problem")?.remove();
    form.append(h("span.problem", { role: "alert" }, error.message));
  });
}
