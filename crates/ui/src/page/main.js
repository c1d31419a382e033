// Draws the view that the address names, and again every second while the page can be seen.

import { Refusal, ask, isShared } from "./connection.js";
import { h, key, show } from "./dom.js";
import { count } from "./figures.js";
import { GROUPS, jobs, line, why } from "./jobs.js";
import { nodes, sickNodes } from "./nodes.js";
import { change, place, to, tone } from "./parts.js";
import { quota } from "./quota.js";
import { namespaceForm, refused, showVisitor, submit } from "./signin.js";
import { timeline } from "./timeline.js";
import { usage } from "./usage.js";
import { workers } from "./workers.js";
import { newestWorkflow, workflows } from "./workflow.js";

const search = document.querySelector("input");

function tiles({ states, waiting, nodes, sickNodes }) {
  const tile = (link, colour, number, text) => h(`a.tile.${number ? colour : "idle"}`, to(link), h("b", count(number)), text);
  const ofJobs = (group, text, number = GROUPS[group].split(",").reduce((sum, state) => sum + (states[state] ?? 0), 0)) =>
    tile({ view: "jobs", state: GROUPS[group] }, tone(group), number, text);
  return h(
    "div.tiles",
    [ofJobs("Running", "running"), ofJobs("Waiting", "waiting", waiting), ofJobs("Blocked", "of those blocked"), ofJobs("Held", "on hold")],
    nodes != null && tile({ view: "nodes" }, "bad", sickNodes, `of ${count(nodes)} nodes sick`),
  );
}

async function overview(summary) {
  const [tree, sick, waiting, graph] = await Promise.all([quota(12), sickNodes(4), line(8), newestWorkflow()]);
  return [tiles(summary), h("div.beside", key("beside"), tree, sick), workers(summary.workers), waiting, graph];
}

const VIEWS = new Map([
  ["", { title: "Overview", draw: overview }],
  ["quota", { title: "Quota", draw: () => quota(), finds: true }],
  ["jobs", { title: "Jobs", draw: (_, at) => (at.name ? why(at.kind, at.namespace, at.name) : jobs()), finds: true }],
  ["timeline", { title: "Timeline", draw: timeline, finds: true }],
  ["usage", { title: "Usage", draw: usage }],
  ["workflows", { title: "Workflows", draw: workflows, finds: true }],
  ["nodes", { title: "Nodes", draw: nodes, finds: true }],
]);

/** By the server's word for its health: the badge, and the notice. */
const OUTAGES = {
  NoApiServer: ["Stale", "The API server does not answer, so this may be out of date."],
  Unauthorized: ["Stale", "The cluster no longer accepts your credentials, so this may be out of date."],
  NoManager: ["No manager", "Berth's manager does not answer. Nothing is admitted until it is back, and reasons may be out of date."],
};

/** The last summary, and what is wrong according to the last check of health and the last drawing. */
const known = { summary: undefined, health: undefined, drawing: undefined, isRefused: false };

function outage(error) {
  if (error instanceof Refusal) return ["Stale", `This is out of date. ${error.message}`];
  return ["Disconnected", `This is out of date. Is berth ui still running? (${error.message})`];
}

function showState() {
  const { stale, settings, noForecast, hidden = [], namespace } = known.summary ?? {};
  const [word, notice] = known.health ?? known.drawing ?? (stale ? ["Stale", `This may be out of date: ${stale}`] : []);
  const isLimited = isShared && hidden.includes("Workload");
  show("#pulse", word ? h("span.badge.bad", word) : known.summary && h("span.badge.good", "Live"));
  show(
    "#notices",
    notice && h("p.bad", { role: "alert" }, notice),
    settings && h("p.bad", `${settings}.`),
    noForecast && !notice && h("p.slow", `There is no forecast: ${noForecast}.`),
    namespace && h("p.idle", `Only the jobs of the namespace ${namespace} are shown.`),
    hidden.length > 0 && h("div.idle", `You may not list these across the cluster: ${hidden.join(", ")}.`, isLimited && namespaceForm()),
  );
}

/** Nothing that was shown stays, and nothing more is asked until a form loads the page again. */
function showRefusal(refusal) {
  known.isRefused = true;
  document.title = `${refusal.status === 403 ? "Choose a namespace" : "Sign in"} · Berth`;
  search.hidden = true;
  for (const selector of ["nav", "#notices", "#pulse", refusal.status === 401 && "#visitor"].filter(Boolean)) show(selector);
  show("main", refused(refusal));
}

/** Runs `fetch` now and then every second, and gives its answer to `apply`, which returns what is wrong. */
function poller(name, fetch, apply) {
  let [turn, timer] = [0, undefined];
  return async function poll() {
    clearTimeout(timer);
    if (known.isRefused) return;
    const mine = ++turn;
    const [{ value, reason: error }] = await Promise.allSettled([fetch()]);
    // An answer for an address that has been left must not replace a newer one.
    if (mine !== turn || known.isRefused) return;
    if (isShared && [401, 403].includes(error?.status)) return showRefusal(error);
    known[name] = error ? outage(error) : apply(value);
    showState();
    if (!document.hidden) timer = setTimeout(poll, 1000);
  };
}

const chosenView = () => VIEWS.get(place().view) ?? VIEWS.get("");

async function fetchView() {
  const [view, at] = [chosenView(), place()];
  const summary = await ask("summary");
  return { summary, content: await view.draw(summary, at) };
}

const draw = poller("drawing", fetchView, ({ summary, content }) => {
  known.summary = summary;
  show("main", content);
});
// Apart from the views, which may take long on a large cluster.
const checkHealth = poller("health", () => ask("health", {}, 10), (health) => OUTAGES[health]);

function arrive() {
  if (known.isRefused) return;
  const [chosen, at] = [chosenView(), place()];
  const tab = ([view, it]) => h("a", to({ view }), { "aria-current": it === chosen ? "page" : null }, it.title);
  show("nav", [...VIEWS].map(tab));
  const subject = at.name ? `${at.namespace}/${at.name}` : (at.queue ?? at.node);
  document.title = [subject, chosen.title, "Berth"].filter(Boolean).join(" · ");
  search.hidden = !chosen.finds || Boolean(at.kind);
  search.value = at.find ?? "";
  scrollTo(0, 0);
  draw();
}

search.addEventListener("input", () => {
  history.replaceState(null, "", change({ find: search.value, from: 0, row: 0 }).href);
  draw();
});
addEventListener("hashchange", arrive);
addEventListener("submit", submit);
document.addEventListener("visibilitychange", () => [draw(), checkHealth()]);
// The views are refused in the same way, and say why.
if (isShared) showVisitor().catch(() => {});
arrive();
checkHealth();
