// Jobs of every kind, and why one is as it is.

import { ask } from "./connection.js";
import { h, key } from "./dom.js";
import { amounts, clock, count, duration, since } from "./figures.js";
import { badge, card, chip, commas, empty, pager, place, table, to } from "./parts.js";

const MOST_TASKS = 30;

export const WORKFLOW = "FlyteWorkflow";
/** The states of each. `InLine` is every job that waits, which has those that are blocked or run only in part. */
export const GROUPS = {
  Running: "Running,Starting,Stopping",
  Waiting: "InLine",
  Blocked: "Blocked",
  Held: "Held",
  Ended: "Succeeded,Failed",
};

export const BASES = { Limits: "limits", StatedRunTimes: "stated run times", History: "history" };
const UNKNOWN = { NoRunTimes: "no run times", Blocked: "not by waiting", OutOfTime: "too far ahead" };

export const jobKey = ({ kind, namespace, name }) => key(kind, namespace, name);
export const jobLink = ({ kind, namespace, name }, text = name) =>
  h("a", to(kind === WORKFLOW ? { view: "workflows", namespace, name } : { view: "jobs", kind, namespace, name }), text);
const nodeLinks = (names) => commas(names.map((name) => h("a", to({ view: "nodes", find: name }), name)));

function start({ expectedStart, basis, noEstimate }) {
  if (!expectedStart) return noEstimate && h("small", UNKNOWN[noEstimate]);
  return [duration((Date.parse(expectedStart) - Date.now()) / 1000), h("small", basis.map((it) => BASES[it]).join(", "))];
}

function row(job) {
  const { kind, namespace } = job;
  const waited = job.waitingSince ? since(job.waitingSince) : job.waitedSeconds != null && duration(job.waitedSeconds);
  return h(
    "tr",
    jobKey(job),
    h("td.number", job.position && count(job.position)),
    h("td.name", jobLink(job), h("small", [kind, namespace, job.submitter].filter(Boolean).join(" · "))),
    h("td.queue", job.clusterQueue || job.queue, job.cluster && h("small", `on ${job.cluster}`)),
    h("td", badge(job.state), job.sickNodes && h("small.problem", "on a sick node")),
    h("td.needs", amounts(job.requests)),
    h("td.number", waited),
    h("td.number", start(job)),
    h("td.reason", job.reason),
  );
}

const list = (rows) => table([">Place", "Job", "Queue", "State", "Needs", ">Wait", ">Starts in", "Why"], rows.map(row));

export async function line(size) {
  const { total, rows } = await ask("jobs", { state: GROUPS.Waiting, size });
  const rest = total > 0 && h("a", to({ view: "jobs", state: GROUPS.Waiting }), `All ${count(total)}`);
  return card("line", "Waiting jobs", rest, total ? list(rows) : empty("Nothing is waiting."));
}

export async function jobs() {
  const { find, state, queue, node, from } = place();
  const page = await ask("jobs", { find, state, queue, node, from });
  const choice = ([text, states]) => chip(text === "Held" ? "On hold" : text, { state: states, from: 0 }, states === state);
  const narrowed = [queue && chip(`Queue ${queue} ×`, { queue: "", from: 0 }, true), node && chip(`Node ${node} ×`, { node: "", from: 0 }, true)];
  const none = empty(find || state || queue || node ? "No job matches." : "No jobs.");
  const title = ["Jobs", h("span.faint", count(page.total))];
  return card("jobs", title, [narrowed, [["All"], ...Object.entries(GROUPS)].map(choice)], page.total ? list(page.rows) : none, pager(page));
}

export async function why(kind, namespace, name, title) {
  const job = await ask("why", { kind, namespace, name });
  if (job.problem) return card("why", title ?? name, null, empty(job.problem));
  const points = (title, lines) => lines.length > 0 && [h("h3", title), h("ul", lines.map((text) => h("li", text)))];
  const facts = [
    ["Kind", kind],
    ["Namespace", namespace],
    ["Queue", [job.queue, job.clusterQueue].filter(Boolean).join(" → ")],
    ["Cluster", job.cluster],
    ["Sick nodes", job.sickNodes && nodeLinks(job.sickNodes)],
    ["Place in line", job.position],
    ["Expected start", job.expectedStart && clock(job.expectedStart)],
    ["Expected end", job.expectedEnd && clock(job.expectedEnd)],
    ["Priority", String(job.priority)],
    ["Needs", amounts(job.requests)],
    ["Submitter", job.submitter],
    ["Age", since(job.created)],
  ];
  const tasks = job.parts.slice(0, MOST_TASKS).map((part) => [h("b", part.name), `: ${part.reason || part.state}`]);
  const body = h(
    "div.prose",
    job.reason && h("p.lead", job.reason),
    points("Details", job.details),
    points("What would change it", job.remedies),
    points("Unfinished tasks", [...tasks, job.parts.length > MOST_TASKS && `${count(job.parts.length - MOST_TASKS)} more`].filter(Boolean)),
    h("dl", facts.filter(([, value]) => value).map(([term, value]) => h("div", key(term), h("dt", term), h("dd", value)))),
  );
  return card("why", title ?? [name, badge(job.state)], null, body);
}
