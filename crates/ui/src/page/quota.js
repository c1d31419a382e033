// The tree of cohorts and queues.

import { ask } from "./connection.js";
import { h, key } from "./dom.js";
import { amounts, byScarcity, count, figure, short } from "./figures.js";
import { GROUPS } from "./jobs.js";
import { bar, card, empty, legend, pager, place, table, to } from "./parts.js";

const KEYS = [["used", "used"], ["borrowed", "borrowed"], ["lent", "lent"], ["withheld", "withheld for sick nodes"]];

/** Each node with its depth, if it or one above or below it has `find` in its name. */
function flatten(nodes, find, depth = 0) {
  return nodes.flatMap((node) => {
    const isFound = node.name.includes(find);
    const below = flatten(node.children, isFound ? "" : find, depth + 1);
    return isFound || below.length ? [{ node, depth }, ...below] : [];
  });
}

function meter(quota) {
  const { flavor, resource, nominal, used, borrowed } = quota;
  const parts = KEYS.map(([name]) => [name, name === "used" ? used - borrowed : quota[name]]);
  // Two rounded figures do not give their difference. Under a thousandth is an error of rounding.
  const free = nominal - used - quota.lent - quota.withheld;
  const notes = [...parts.slice(1), ["free", used > 0 ? free : 0]].filter(([, amount]) => amount > 0.0005);
  const limits = [["borrow", quota.borrowingLimit], ["lend", quota.lendingLimit]].filter(([, it]) => it != null);
  const title = [`${resource} of ${flavor}`, ...limits.map(([verb, it]) => `may ${verb} ${figure(resource, it)}`)];
  return h(
    "div.meter",
    { title: title.join(", ") },
    h("span.what", short(resource), " ", h("small", flavor)),
    bar(Math.max(nominal, parts.reduce((sum, [, amount]) => sum + amount, 0)), parts),
    h(
      "span.figures",
      h("b", figure(resource, used)),
      ` of ${figure(resource, nominal)}`,
      notes.map(([name, amount]) => h(`small.${name}`, ` ${figure(resource, amount)}\u00a0${name}`)),
    ),
  );
}

const tally = ({ admitted, waiting }) =>
  [admitted, waiting].map((number) => h(number ? "td.number" : "td.number.faint", count(number)));

function row({ node, depth }) {
  const name = node.kind === "Cohort" ? h("b", node.name) : h("a", to({ view: "jobs", queue: node.name }), node.name);
  const indent = Array.from({ length: depth }, () => h("span.indent"));
  const quotas = node.quotas.toSorted((a, b) => byScarcity(a.resource, b.resource));
  return h(
    node.kind === "Cohort" ? "tr.cohort" : "tr",
    key(node.kind, node.name),
    h("td.name", h("div.branch", indent, h("div", name, node.inactive && h("small.problem", node.inactive)))),
    h("td.meters", quotas.map(meter)),
    tally(node),
  );
}

function localRow(queue) {
  const name = h("td.name", `${queue.namespace}/${queue.name}`, queue.inactive && h("small.problem", queue.inactive));
  return h("tr", key(queue.namespace, queue.name), name, h("td", amounts(queue.used)), tally(queue));
}

function overcommitted(warnings, most = warnings.length) {
  const line = ({ flavor, resource, warning }) => h("li", `${resource} of ${flavor}: ${warning}.`);
  const rest = warnings.length > most && h("li", h("a", to({ view: "nodes" }), `${count(warnings.length - most)} more`));
  return warnings.length > 0 && h("ul.warnings.bad", warnings.slice(0, most).map(line), rest);
}

/** With `most`, only the first rows, and a link to the rest. */
export async function quota(most) {
  const { tree, localQueues, countsJobs, waitingElsewhere, warnings } = await ask("quota");
  const find = most ? "" : (place().find ?? "").trim().toLowerCase();
  const all = tree.length ? flatten(tree, find) : localQueues.filter((it) => `${it.namespace}/${it.name}`.includes(find));
  const size = most ?? 100;
  const from = most || !(place().from < all.length) ? 0 : +place().from;
  const rows = all.slice(from, from + size).map(tree.length ? row : localRow);
  const rest = all.length > most && h("div.pager", h("a", to({ view: "quota" }), `All ${count(all.length)}`));
  const counts = [">Admitted", ">Waiting"].map((heading) => `${heading} ${countsJobs ? "jobs" : "Workloads"}`);
  const elsewhere = h("a", to({ view: "jobs", state: GROUPS.Waiting }), `Waiting in none of these queues: ${count(waitingElsewhere)}`);
  return card(
    "quota",
    "Quota",
    tree.length > 0 && legend(KEYS),
    rows.length ? table(["Queue", "In use", ...counts], rows) : empty("No queues."),
    most ? rest : pager({ total: all.length, from, size }),
    waitingElsewhere > 0 && h("div.pager", key("elsewhere"), elsewhere),
    overcommitted(warnings, most && 3),
  );
}
