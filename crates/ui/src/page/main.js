// Draws the view that the address names, and again every second while the page can be seen.

import { h, update } from "./dom.js";
import { GROUPS, jobs, line, why } from "./jobs.js";
import { nodes, sickNodes } from "./nodes.js";
import { ask, change, count, place, to, tone } from "./parts.js";
import { quota } from "./quota.js";
import { timeline } from "./timeline.js";
import { usage } from "./usage.js";
import { workers } from "./workers.js";
import { newestWorkflow, workflows } from "./workflow.js";

const search = document.querySelector("input");
const show = (selector, ...content) => update(document.querySelector(selector), content.flat().filter(Boolean));

function tiles({ states, nodes, sickNodes }) {
  const tile = (link, colour, number, text) => h(`a.tile.${number ? colour : "idle"}`, to(link), h("b", count(number)), text);
  const ofJobs = ["Running", "Waiting", "Blocked", "Held"].map((group) => {
    const number = GROUPS[group].split(",").reduce((sum, state) => sum + (states[state] ?? 0), 0);
    return tile({ view: "jobs", state: GROUPS[group] }, tone(group), number, group.toLowerCase());
  });
  return h("div.tiles", ofJobs, nodes != null && tile({ view: "nodes" }, "bad", sickNodes, `of ${count(nodes)} nodes sick`));
}

async function overview(summary) {
  const [tree, sick, waiting, graph] = await Promise.all([quota(12), sickNodes(4), line(8), newestWorkflow()]);
  return [tiles(summary), h("div.beside", tree, sick), workers(summary.workers), waiting, graph];
}

const VIEWS = new Map([
  ["", { title: "Overview", draw: overview }],
  ["quota", { title: "Quota", draw: () => quota(), finds: true }],
  ["jobs", { title: "Jobs", draw: (_, at) => (at.name ? why(at.kind, at.namespace, at.name) : jobs()), finds: true }],
  ["timeline", { title: "Timeline", draw: timeline, finds: true }],
  ["usage", { title: "Usage", draw: usage }],
  ["workflows", { title: "Workflows", draw: workflows, finds: true }],
  ["nodes", { title: "Nodes", draw: nodes }],
]);

function notices({ stale, settings, noForecast, hidden, namespace }) {
  return [
    stale && h("p.bad", `This may be out of date: ${stale}`),
    settings && h("p.bad", `${settings}.`),
    noForecast && h("p.slow", `There is no forecast: ${noForecast}.`),
    namespace && h("p.idle", `Only the jobs of the namespace ${namespace} are shown.`),
    hidden.length > 0 && h("p.idle", `You may not list these across the cluster: ${hidden.join(", ")}.`),
  ];
}

let [turn, timer] = [0, undefined];

async function draw() {
  clearTimeout(timer);
  const [mine, at] = [++turn, place()];
  const chosen = VIEWS.get(at.view) ?? VIEWS.get("");
  const tab = ([view, it]) => h("a", to({ view }), { "aria-current": it === chosen ? "page" : null }, it.title);
  show("nav", [...VIEWS].map(tab));
  search.hidden = !chosen.finds || Boolean(at.kind);
  try {
    const summary = await ask("summary");
    const content = await chosen.draw(summary, at);
    // An answer for an address that has been left must not replace a newer one.
    if (mine !== turn) return;
    show("main", content);
    show("#notices", notices(summary));
    show("#pulse", summary.stale ? h("span.badge.bad", "Stale") : h("span.badge.good", "Live"));
  } catch (error) {
    if (mine !== turn) return;
    show("#notices", h("p.bad", `This is out of date. Is berth ui still running? (${error.message})`));
    show("#pulse", h("span.badge.bad", "Disconnected"));
  }
  if (!document.hidden) timer = setTimeout(draw, 1000);
}

function arrive() {
  search.value = place().find ?? "";
  scrollTo(0, 0);
  draw();
}

search.addEventListener("input", () => {
  history.replaceState(null, "", change({ find: search.value, from: 0 }).href);
  draw();
});
addEventListener("hashchange", arrive);
document.addEventListener("visibilitychange", draw);
arrive();
