// Workflows, each as a graph coloured by phase.

import { h, svg } from "./dom.js";
import { WORKFLOW, why } from "./jobs.js";
import { ask, badge, card, change, duration, empty, pager, place, since, to, tone, words } from "./parts.js";

// In pixels: a node, a lane, and the gaps between them.
const [WIDTH, HEIGHT, LANE, ACROSS, DOWN] = [164, 50, 6, 52, 12];

const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
const title = ({ row, id }) => row.name.split(".").pop() || id;

function box(node, x, y, workflow) {
  const { row, detail, opens } = node;
  const progress = row.items ? `${row.items.succeeded}/${row.items.total}` : row.seconds != null && duration(row.seconds);
  const shape = svg(
    `g.node.${tone(row.phase)}`,
    { transform: `translate(${x} ${y - HEIGHT / 2})`, "data-path": row.path },
    svg("title", [row.path, row.name, detail].filter(Boolean).join("\n")),
    svg("rect", { width: WIDTH, height: HEIGHT, rx: 8 }),
    svg("text.name", { x: 12, y: 21 }, clip(title(node), opens ? 15 : 17), opens && " ›"),
    svg("text", { x: 12, y: 39 }, [words(row.phase), row.cached ? "cached" : progress].filter(Boolean).join(" · ")),
  );
  return opens ? svg("a", to({ view: "workflows", ...workflow, path: row.path }), shape) : shape;
}

function drawing({ nodes, columns }, workflow) {
  const room = (spot) => (spot.lane ? LANE : HEIGHT) + DOWN;
  const heights = columns.map((column) => column.reduce((sum, spot) => sum + room(spot), 0));
  const [width, height] = [columns.length * (WIDTH + ACROSS) - ACROSS + 2, Math.max(...heights)];
  const [edges, boxes] = [[], []];
  let before = [];
  columns.forEach((column, c) => {
    const x = 1 + c * (WIDTH + ACROSS);
    let top = (height - heights[c]) / 2;
    before = column.map((spot) => {
      const y = (top += room(spot)) - room(spot) / 2;
      const [start, bend] = [x - ACROSS, x - ACROSS / 2 - 5];
      for (const row of spot.from) {
        edges.push(`M${start} ${before[row]}C${bend} ${before[row]} ${bend} ${y} ${x - 10} ${y}H${x}`);
      }
      if (spot.lane) edges.push(`M${x} ${y}h${WIDTH}`);
      else boxes.push(box(nodes[spot.node], x, y, workflow));
      if (!spot.lane && spot.from.length) edges.push(`M${x - 6} ${y - 4}l5 4l-5 4`);
      return y;
    });
  });
  // A few columns shrink to fit, and more of them scroll.
  const frame = { width, height, viewBox: `0 0 ${width} ${height}`, class: columns.length <= 6 ? "narrow" : null };
  return h("div.scroll.graph", svg("svg", frame, svg("path", { d: edges.join("") }), boxes));
}

async function graph({ namespace, name }, { path, step, isBrief }) {
  const workflow = { namespace, name };
  const level = await ask("workflow", { ...workflow, path, step });
  if (!level?.nodes) return card("graph", name, null, empty(level?.problem ?? `There is no workflow ${namespace}/${name}.`));
  const ids = path ? path.split("/") : [];
  const crumb = (text, depth) => h("a", to({ view: "workflows", ...workflow, path: ids.slice(0, depth).join("/") }), text);
  const trail = [crumb(name, 0), ids.map((id, i) => [h("span.faint", "›"), crumb(id, i + 1)]), badge(level.phase)];
  const notes = level.nodes.filter((node) => node.detail).map((node) => h("li", h("b", title(node)), ": ", node.detail));
  const below = h("div.prose", notes.length > 0 && h("ul", notes), level.result && h("pre", level.result));
  return card(
    "graph",
    trail,
    [`Workflow in ${namespace}`, level.seconds != null && ` · ${duration(level.seconds)}`],
    level.total ? drawing(level, workflow) : empty("No nodes to show yet."),
    pager(level, "step"),
    !isBrief && below.hasChildNodes() && below,
  );
}

export async function newestWorkflow() {
  const [job] = (await ask("jobs", { kind: WORKFLOW, order: "newest", size: 1 })).rows;
  return job && graph(job, { isBrief: true });
}

export async function workflows() {
  const { find, from, namespace, name, path, step } = place();
  const page = await ask("jobs", { kind: WORKFLOW, order: "newest", find, from, size: 20 });
  const chosen = name ? { namespace, name } : page.rows[0];
  if (!chosen) return card("workflows", "Workflows", null, empty("No workflows."));
  const entry = (job) =>
    h(
      "a.entry",
      change({ namespace: job.namespace, name: job.name, path: "", step: 0 }),
      { "aria-current": (job.namespace === chosen.namespace && job.name === chosen.name) || null },
      h("span", job.name, h("small", `${job.namespace} · ${since(job.created)}`)),
      badge(job.state),
    );
  const shown = await Promise.all([graph(chosen, { path, step }), why(WORKFLOW, chosen.namespace, chosen.name, "Why")]);
  return h("div.beside.list", card("workflows", "Workflows", null, page.rows.map(entry), pager(page)), h("div.stack", shown));
}
