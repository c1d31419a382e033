// Sick nodes, and quota beside the hardware that exists.

import { h } from "./dom.js";
import { amounts, ask, bar, card, count, empty, figure, legend, pager, place, table, to } from "./parts.js";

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

export async function nodes() {
  const nodes = await ask("nodes", { from: place().from });
  const { hardware, outside, sick } = nodes;
  const keys = legend([["used", "for the queues"], ["lent", "outside any queue"], ["withheld", "unusable"]]);
  const headings = ["Resource", ">Nodes", ">Quota", ">Hardware", ">Outside", ">Unusable", ""];
  const pod = (it) => h("tr", h("td.name", it.name, h("small", it.namespace)), h("td", it.node), h("td", amounts(it.requests)));
  const rest = outside.total > outside.size && `The largest ${outside.size} of ${count(outside.total)}`;
  return [
    health(nodes, sick.rows, null, pager(sick)),
    hardware.length > 0 && card("hardware", "Quota and hardware", keys, table(headings, hardware.map(hardwareRow))),
    outside.total > 0 && card("outside", "Pods outside any queue", rest, table(["Pod", "Node", "Holds"], outside.rows.map(pod))),
  ];
}
