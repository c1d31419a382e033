// Sick nodes and their jobs, what is free by rack, and quota beside the hardware that exists.

import { ask } from "./connection.js";
import { h, key } from "./dom.js";
import { amounts, clock, count, figure, short } from "./figures.js";
import { jobLink } from "./jobs.js";
import { bar, card, commas, empty, legend, pager, place, table, to } from "./parts.js";

const fullName = (job) => `${job.namespace}/${job.name}`;
const fullLink = (job) => jobLink(job, fullName(job));

function sickNode({ name, problem, unusable, jobs }) {
  const loss = amounts(unusable);
  const rest = jobs.total > jobs.size && ` and ${count(jobs.total - jobs.size)} more`;
  return h(
    "li",
    key(name),
    h("b", jobs.total ? h("a", to({ view: "jobs", node: name }), name) : name),
    h(loss ? "span.problem" : "span.problem.slow", problem),
    h("small", loss ? `${loss} unusable` : "Still usable"),
    jobs.total > 0 && h("small", "Runs ", commas(jobs.rows.map(fullLink)), rest),
  );
}

function health({ count: nodes, sickCount }, rows, aside, ...rest) {
  const calm = nodes == null ? "You may not list nodes." : nodes ? "Every node is well." : "There are no nodes.";
  const none = empty(sickCount ? "No sick node matches." : calm);
  return card("health", "Node health", aside, rows.length ? h("ul.sick", rows.map(sickNode)) : none, rest);
}

export async function sickNodes(most) {
  const nodes = await ask("nodes");
  const rest = nodes.sick.total > most && h("a", to({ view: "nodes" }), `All ${count(nodes.sick.total)}`);
  return health(nodes, nodes.sick.rows.slice(0, most), rest);
}

function hardwareRow({ flavor, resource, nodes, quota, allocatable, unusable, outside, warning }) {
  const usable = Math.max(allocatable - unusable - outside, 0);
  const parts = [["used", usable], ["lent", outside], ["withheld", unusable]];
  return h(
    "tr",
    key(flavor, resource),
    h("td.name", resource, h("small", flavor)),
    h("td.number", count(nodes)),
    [quota, allocatable, outside, unusable].map((amount) => h("td.number", figure(resource, amount))),
    h("td.meters", bar(Math.max(quota, allocatable), parts), warning && h("span.problem", warning)),
  );
}

function flavorRow({ flavor, resource, capacity, total, free, stranded, largestPod, largestPods, largestPodsInARack }) {
  const largest = largestPods ? `${count(largestPods)} × ${count(largestPod)} ${short(resource)}` : "None";
  const inRack = largestPodsInARack != null && largestPodsInARack < largestPods && `, or ${count(largestPodsInARack)} in one rack`;
  const figures = [total, free, stranded].map((amount) => h("td.number", count(amount)));
  return h("tr", key(flavor, resource), h("td.name", resource, h("small", flavor)), h("td", capacity), figures, h("td", largest, inRack));
}

/** What is neither free nor used is unusable. */
const room = (resource, free, all, used = all - free) => [
  h("td.number", `${figure(resource, free)} of ${figure(resource, all)} ${short(resource)}`),
  h("td.meters", bar(all, [["used", used], ["withheld", all - free - used]])),
];

const rackRows = (rack, sums) =>
  Object.entries(sums).map(([resource, [free, all]]) =>
    h("tr.cohort", key("rack", rack, resource), h("td.name", h("b", `Rack ${rack}`)), room(resource, free, all), h("td")),
  );

function nodeRows({ name, rack, flavors, problem, accelerators, allocatable, free, work, keptFor, reservations = [] }) {
  return (accelerators.length ? accelerators : ["cpu"]).map((resource) => {
    const holder = (job) => [fullLink(job), ` (${figure(resource, job.requests[resource])}${job.queued ? "" : ", no queue"})`];
    const notes = [
      commas(work.filter((job) => job.requests[resource]).map(holder)),
      problem && h("div.problem", problem),
      keptFor.length > 0 && h("div.faint", "Kept for ", commas(keptFor.map(fullLink))),
      reservations.map((it) => h("div.faint", `Reservation ${it.name}, ${clock(it.start)} to ${clock(it.end)}`)),
    ];
    const title = h("div.branch", rack && h("span.indent"), h("div", name, h("small", flavors.join(", "))));
    const used = problem ? work.reduce((sum, job) => sum + (job.requests[resource] ?? 0), 0) : undefined;
    const figures = room(resource, free[resource] ?? 0, allocatable[resource] ?? 0, used);
    return h("tr", key(name, resource), h("td.name", title), figures, h("td.reason", notes));
  });
}

function byRack({ flavors, racks, nodes }) {
  const startsRack = (node, i) => node.rack && node.rack !== nodes.rows[i - 1]?.rack;
  const rows = nodes.rows.flatMap((node, i) => [...(startsRack(node, i) ? rackRows(node.rack, racks[node.rack]) : []), ...nodeRows(node)]);
  return card(
    "accelerators",
    flavors.length ? "Free accelerators" : "Free capacity",
    null,
    flavors.length > 0 && table(["Resource", "Capacity", ">Total", ">Free", ">Stranded", "Largest job that fits"], flavors.map(flavorRow)),
    rows.length ? table(["Node", ">Free", "", "Runs"], rows) : empty("No node matches."),
    pager(nodes, "row"),
  );
}

export async function nodes() {
  const { find, from, row } = place();
  const [nodes, free] = await Promise.all([ask("nodes", { find, from }), ask("racks", { find, from: row })]);
  const { hardware, outside, sick } = nodes;
  const keys = legend([["used", "for the queues"], ["lent", "outside any queue"], ["withheld", "unusable"]]);
  const headings = ["Resource", ">Nodes", ">Quota", ">Hardware", ">Outside", ">Unusable", ""];
  const pod = (it) => h("tr", key(fullName(it)), h("td.name", it.name, h("small", it.namespace)), h("td", it.node), h("td", amounts(it.requests)));
  const rest = outside.total > outside.size && `The largest ${outside.size} of ${count(outside.total)}`;
  return [
    health(nodes, sick.rows, null, pager(sick)),
    free && nodes.count > 0 && byRack(free),
    hardware.length > 0 && card("hardware", "Quota and hardware", keys, table(headings, hardware.map(hardwareRow))),
    outside.total > 0 && card("outside", "Pods outside any queue", rest, table(["Pod", "Node", "Holds"], outside.rows.map(pod))),
  ];
}
