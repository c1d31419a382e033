// What the views share. All of a view's state is in the address, after the `#`, so every control is a link.

import { h, svg } from "./dom.js";

const query = (fields) => new URLSearchParams(Object.entries(fields).filter(([, value]) => value));

export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
export const to = (fields) => ({ href: `#${query(fields)}` });
export const change = (fields) => to({ ...place(), ...fields });

export async function ask(what, fields = {}) {
  const response = await fetch(`api/${what}?${query(fields)}`, { signal: AbortSignal.timeout(30_000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

export const count = (number) => number.toLocaleString("en", { maximumFractionDigits: 3 });

export function figure(resource, amount) {
  if (!/memory|storage|hugepages/.test(resource) || amount < 1024) return count(amount);
  const power = Math.min(Math.floor(Math.log2(amount) / 10), 6);
  return `${+(amount / 1024 ** power).toFixed(1)}${"KMGTPE"[power - 1]}i`;
}

/** Devices first, since they are what is scarce. */
export const byScarcity = (a, b) => b.includes("/") - a.includes("/") || a.localeCompare(b);
export const short = (resource) => resource.split("/").pop();

export function amounts(list) {
  const resources = Object.keys(list).sort(byScarcity);
  return resources.map((resource) => `${figure(resource, list[resource])}\u00a0${short(resource)}`).join(", ");
}

export function duration(seconds) {
  const [s, m, hours] = [1, 60, 3600].map((unit) => Math.floor(Math.max(seconds, 0) / unit));
  if (m < 1) return `${s}s`;
  if (hours < 1) return m < 10 ? `${m}m ${s % 60}s` : `${m}m`;
  return hours < 48 ? `${hours}h ${m % 60}m` : `${Math.floor(hours / 24)}d`;
}

export const since = (time) => duration((Date.now() - Date.parse(time)) / 1000);

/** In the browser's time zone, with the date unless that is today's. */
export function clock(time) {
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? {} : { month: "short", day: "numeric" };
  return date.toLocaleString("en", { ...day, hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
}

// The states of jobs, and the phases of workflows and their nodes. The rest are grey.
const TONES = {
  busy: ["Running", "Starting", "DynamicRunning", "Succeeding"],
  good: ["Succeeded", "Success", "Recovered"],
  slow: ["Waiting", "Queued", "Stopping", "RetryableFailure"],
  bad: ["Blocked", "Failed", "Failing", "TimingOut", "TimedOut", "HandlingFailureNode", "Aborted"],
};
export const tone = (state) => Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "idle";
export const words = (name) => name.replace(/\B[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
export const badge = (state) => h(`span.badge.${tone(state)}`, words(state));

export const empty = (text) => h("p.empty", text);

export const card = (id, title, aside, ...body) =>
  h("section", { id }, h("div.head", h("h2", title), h("div.aside", aside)), body);

/** A heading that starts with `>` is over numbers. */
export function table(headings, rows) {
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
  const step = (text, start, isOpen) => (isOpen ? h("a", change({ [field]: start }), text) : h("span", text));
  const end = Math.min(from + size, total);
  const steps = [step("Previous", Math.max(from - size, 0), from > 0), step("Next", end, end < total)];
  return total > size && h("div.pager", h("b", `${count(from + 1)}–${count(end)} of ${count(total)}`), steps);
}
