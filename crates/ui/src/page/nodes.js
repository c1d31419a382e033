// Sick nodes, free accelerators, and quota beside the hardware that exists.

import { h } from "./dom.js";
import { amounts, ask, bar, card, count, empty, figure, legend, pager, place, short, table, to } from "./parts.js";

function health({ count: nodes, sick }, rows, aside, ...rest) {
  const row = ({ name, problem, unusable }) => {
    const loss = amounts(unusable);
    const note = h("small", loss ? `${loss} unusable` : "Still usable");
    return h("li", h("b", name), h(loss ? "span.problem" : "span.problem.slow", problem), note);
  };
  const calm = nodes == null ? "You may not list nodes." : nodes ? "Every node is well." : "There are no nodes.";
  return card("health", "Node health", aside, sick.total ? h("ul.sick", rows.map(row)) : empty(calm), rest);
}

export async function sickNodes(most) {
  const nodes = await ask("nodes");
  const rest = nodes.sick.total > most && h("a", to({ view: "nodes" }), `All ${count(nodes.sick.total)}`);
  return health(nodes, nodes.sick.rows.slice(0, most), rest);
}

function hardwareRow({ flavor, resource, nodes, quota, allocatable, unusable, outside }) {
  const usable = Math.max(allocatable - unusable - outside, 0);
  const parts = [["used", usable], ["lent", outside], ["withheld", unusable]];
  const excess = quota > allocatable && h("span.problem", `${figure(resource, quota - allocatable)} more quota than hardware`);
  return h(
    "tr",
    h("td.name", resource, h("small", flavor)),
    h("td.number", count(nodes)),
    [quota, allocatable, outside, unusable].map((amount) => h("td.number", figure(resource, amount))),
    h("td.meters", bar(Math.max(quota, allocatable), parts), excess),
  );
}

function flavorRow({ flavor, resource, capacity, total, free, stranded, largestPod, largestPods }) {
  const largest = largestPods ? `${count(largestPods)} × ${count(largestPod)} ${short(resource)}` : "None";
  const figures = [total, free, stranded].map((amount) => h("td.number", count(amount)));
  return h("tr", h("td.name", resource, h("small", flavor)), h("td", capacity), figures, h("td", largest));
}

function nodeRows({ name, rack, problem, accelerators, allocatable, free, work, keptFor, reservations = [] }) {
  const title = (job) => `${job.namespace}/${job.name}`;
  return accelerators.map((resource) => {
    const [all, left] = [allocatable[resource], free[resource]];
    const holders = work.filter((job) => job.requests[resource]).map((job) => `${title(job)} (${count(job.requests[resource])})`);
    const notes = [problem && h("span.problem", problem), keptFor.length > 0 && h("small", `Kept for ${keptFor.map(title).join(", ")}`)];
    notes.push(...reservations.map((it) => h("small", `Reservation ${it.name}, ${it.start} to ${it.end}`)));
    return h(
      "tr",
      h("td.name", name, h("small", rack ?? "")),
      h("td.number", `${count(left)} of ${count(all)} ${short(resource)}`),
      h("td.meters", bar(all, [["used", all - left]])),
      h("td", h("div", holders.join(", ")), notes),
    );
  });
}

function accelerators({ flavors, nodes }) {
  const headings = ["Resource", "Capacity", ">Total", ">Free", ">Stranded", "Largest job that fits"];
  const byNode = table(["Node", ">Free", "", "Runs"], nodes.rows.flatMap(nodeRows));
  return card("accelerators", "Free accelerators", null, table(headings, flavors.map(flavorRow)), byNode, pager(nodes, "node"));
}

export async function nodes() {
  const [nodes, free] = await Promise.all([ask("nodes", { from: place().from }), ask("accelerators", { from: place().node })]);
  const { hardware, outside, sick } = nodes;
  const keys = legend([["used", "for the queues"], ["lent", "outside any queue"], ["withheld", "unusable"]]);
  const headings = ["Resource", ">Nodes", ">Quota", ">Hardware", ">Outside", ">Unusable", ""];
  const pod = (it) => h("tr", h("td.name", it.name, h("small", it.namespace)), h("td", it.node), h("td", amounts(it.requests)));
  const rest = outside.total > outside.size && `The largest ${outside.size} of ${count(outside.total)}`;
  return [
    health(nodes, sick.rows, null, pager(sick)),
    free?.nodes.total > 0 && accelerators(free),
    hardware.length > 0 && card("hardware", "Quota and hardware", keys, table(headings, hardware.map(hardwareRow))),
    outside.total > 0 && card("outside", "Pods outside any queue", rest, table(["Pod", "Node", "Holds"], outside.rows.map(pod))),
  ];
}
