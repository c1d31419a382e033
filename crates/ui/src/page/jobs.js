// Jobs of every kind, and why one is as it is.

import { h } from "./dom.js";
import { amounts, ask, badge, card, change, clock, count, duration, empty, pager, place, since, table, to } from "./parts.js";

const MOST_TASKS = 30;

export const WORKFLOW = "FlyteWorkflow";
export const GROUPS = {
  Running: "Running,Starting,Stopping",
  Waiting: "Waiting",
  Blocked: "Blocked",
  Held: "Held",
  Ended: "Succeeded,Failed",
};

export const BASES = { Limits: "limits", StatedRunTimes: "stated run times", History: "history" };
const UNKNOWN = { NoRunTimes: "no run times", Blocked: "not by waiting", OutOfTime: "too far ahead" };

export const jobLink = ({ kind, namespace, name }) =>
  h("a", to(kind === WORKFLOW ? { view: "workflows", namespace, name } : { view: "jobs", kind, namespace, name }), name);

function start({ expectedStart, basis, noEstimate }) {
  if (!expectedStart) return noEstimate && h("small", UNKNOWN[noEstimate]);
  return [duration((Date.parse(expectedStart) - Date.now()) / 1000), h("small", basis.map((it) => BASES[it]).join(", "))];
}

function row(job) {
  const { kind, namespace } = job;
  const waited = job.waitingSince ? since(job.waitingSince) : job.waitedSeconds != null && duration(job.waitedSeconds);
  return h(
    "tr",
    h("td.number", job.position && count(job.position)),
    h("td.name", jobLink(job), h("small", [kind, namespace, job.submitter].filter(Boolean).join(" · "))),
    h("td.queue", job.clusterQueue || job.queue, job.cluster && h("small", `on ${job.cluster}`)),
    h("td", badge(job.state)),
    h("td.needs", amounts(job.requests)),
    h("td.number", waited),
    h("td.number", start(job)),
    h("td.reason", job.reason),
  );
}

const list = (rows) => table([">Place", "Job", "Queue", "State", "Needs", ">Wait", ">Starts in", "Why"], rows.map(row));

export async function line(size) {
  const { total, rows } = await ask("jobs", { state: "InLine", size });
  const rest = total > size && h("a", to({ view: "jobs", state: "InLine" }), `All ${count(total)}`);
  return card("line", "Waiting line", rest, total ? list(rows) : empty("Nothing is waiting."));
}

export async function jobs() {
  const { find, state, queue, from } = place();
  const page = await ask("jobs", { find, state, queue, from });
  const choices = [["All", undefined], ["In line", "InLine"], ...Object.entries(GROUPS)].map(([text, states]) => {
    const isChosen = states === state;
    return h("a.chip", change({ state: states, from: 0 }), { "aria-current": isChosen || null }, text);
  });
  const narrowed = queue && h("a.chip", change({ queue: "", from: 0 }), { "aria-current": true }, `Queue ${queue} ×`);
  return card("jobs", "Jobs", [narrowed, choices], page.total ? list(page.rows) : empty("No jobs."), pager(page));
}

export async function why(kind, namespace, name, title) {
  const job = await ask("why", { kind, namespace, name });
  if (!job) return card("why", name, null, empty(`There is no ${kind} ${namespace}/${name}.`));
  const points = (title, lines) => lines.length > 0 && [h("h3", title), h("ul", lines.map((text) => h("li", text)))];
  const facts = [
    ["Kind", kind],
    ["Namespace", namespace],
    ["Queue", [job.queue, job.clusterQueue].filter(Boolean).join(" → ")],
    ["Cluster", job.cluster],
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
    points("Unfinished tasks", [...tasks, job.parts.length > MOST_TASKS && "…"].filter(Boolean)),
    h("dl", facts.filter(([, value]) => value).map(([term, value]) => h("div", h("dt", term), h("dd", value)))),
  );
  return card("why", title ?? [name, badge(job.state)], null, body);
}
