// The tree of cohorts and queues.

import { h } from "./dom.js";
import { amounts, ask, bar, byScarcity, card, change, count, empty, figure, legend, pager } from "./parts.js";
import { place, short, table, to } from "./parts.js";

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
  const notes = parts.slice(1).filter(([, amount]) => amount > 0);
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
    h("td", h("div.branch", indent, h("div", name, node.inactive && h("small.problem", node.inactive)))),
    h("td.meters", quotas.map(meter)),
    tally(node),
  );
}

function localRow(queue) {
  const name = h("td", `${queue.namespace}/${queue.name}`, queue.inactive && h("small.problem", queue.inactive));
  return h("tr", name, h("td", amounts(queue.used)), tally(queue));
}

/** With `most`, only the first rows, and a link to the rest. */
export async function quota(most) {
  const { tree, localQueues } = await ask("quota");
  const find = most ? "" : (place().find ?? "").trim().toLowerCase();
  const all = tree.length ? flatten(tree, find) : localQueues.filter((it) => `${it.namespace}/${it.name}`.includes(find));
  const size = most ?? 100;
  const from = most || !(place().from < all.length) ? 0 : +place().from;
  const rows = all.slice(from, from + size).map(tree.length ? row : localRow);
  const rest = all.length > most && h("div.pager", h("a", change({ view: "quota" }), `All ${count(all.length)}`));
  return card(
    "quota",
    "Quota",
    tree.length > 0 && legend(KEYS),
    rows.length ? table(["Queue", "In use", ">Admitted", ">Waiting"], rows) : empty("No queues."),
    most ? rest : pager({ total: all.length, from, size }),
  );
}
