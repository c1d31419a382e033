// The clusters that MultiKueue sends work to.

import { h, key } from "./dom.js";
import { count, since } from "./figures.js";
import { card, table, to } from "./parts.js";

function row(worker) {
  return h(
    "tr",
    key(worker.name),
    h("td.name", h("a", to({ view: "jobs", find: worker.name }), worker.name), worker.problem && h("small.problem", worker.problem)),
    h("td", worker.connected ? h("span.badge.good", "Connected") : h("span.badge.bad", "Disconnected")),
    h("td.number", worker.since && since(worker.since)),
    h("td.number", count(worker.running)),
    h("td.number", count(worker.offered)),
  );
}

export const workers = (all) =>
  all.length > 0 && card("workers", "Worker clusters", null, table(["Cluster", "State", ">For", ">Running", ">Offered"], all.map(row)));
