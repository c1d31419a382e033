// What the views share. All of a view's state is in the address, after the `#`, so every control is a link.

import { query } from "./connection.js";
import { h, key, svg } from "./dom.js";
import { count } from "./figures.js";

export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const to = (fields) => ({ href: `#${query(fields)}` });
export const change = (fields) => to({ ...place(), ...fields });

// The states of jobs, and the phases of workflows and their nodes. The rest are grey.
const TONES = {
  busy: ["Running", "Starting", "DynamicRunning", "Succeeding"],
  good: ["Succeeded", "Success", "Recovered"],
  slow: ["Waiting", "Queued", "Stopping", "RetryableFailure"],
  bad: ["Blocked", "Failed", "Failing", "TimingOut", "TimedOut", "HandlingFailureNode", "Aborted"],
};
export const tone = (state) => Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "idle";
export const words = (name) => (name === "Held" ? "OnHold" : name).replace(/\B[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
export const badge = (state) => h(`span.badge.${tone(state)}`, words(state));

export const commas = (items) => items.map((item, i) => [i > 0 && ", ", item]);
export const empty = (text) => h("p.empty", text);

export const card = (id, title, aside, ...body) =>
  h("section", { id }, h("div.head", h("h2", title), h("div.aside", aside)), body);

export const chip = (text, fields, isChosen) => h("a.chip", key(text), change(fields), { "aria-current": isChosen || null }, text);

/** A heading that starts with `>` is over numbers. In a narrow window each cell shows its own. */
export function table(headings, rows) {
  for (const row of rows) [...row.children].forEach((cell, i) => (cell.dataset.heading = headings[i].replace(">", "")));
  const heading = (text) => (text[0] === ">" ? h("th.number", text.slice(1)) : h("th", text));
  return h("div.scroll", h("table", h("thead", h("tr", headings.map(heading))), h("tbody", rows)));
}

/** `parts` are a class and an amount each, from the left, and `whole` fills the bar. */
export function bar(whole, parts) {
  let x = 0;
  const rectangle = ([name, amount]) => {
    const width = Math.min((100 * amount) / whole, 100 - x);
    x += width;
    return svg(`rect.${name}`, { x: `${x - width}%`, width: `${width}%`, height: "100%" });
  };
  return svg("svg.bar", { "aria-hidden": true }, whole > 0 && parts.filter(([, amount]) => amount > 0).map(rectangle));
}

export const legend = (entries) => entries.map(([name, text]) => h(`span.key.${name}`, text));

export function pager({ total, from, size }, field = "from") {
  const step = (text, start, isOpen) => (isOpen ? h("a", key(text), change({ [field]: start }), text) : h("span", text));
  const end = Math.min(from + size, total);
  const steps = [step("Previous", Math.max(from - size, 0), from > 0), step("Next", end, end < total)];
  return total > size && h("div.pager", h("b", `${count(from + 1)}–${count(end)} of ${count(total)}`), steps);
}
