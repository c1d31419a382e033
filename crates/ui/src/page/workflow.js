// Workflows, each as a graph coloured by phase.

import { ask } from "./connection.js";
import { h, key, svg } from "./dom.js";
import { duration, since } from "./figures.js";
import { WORKFLOW, jobKey, why } from "./jobs.js";
import { badge, card, change, empty, pager, place, to, tone, words } from "./parts.js";

// In pixels: the narrowest node, its height and padding, a lane, and the gaps between them.
const [WIDTH, HEIGHT, PADDING, LANE, ACROSS, DOWN] = [148, 50, 12, 6, 48, 12];

const canvas = new OffscreenCanvas(0, 0).getContext("2d");

/** The fonts are those of the style sheet. */
function textWidth(text, font) {
  canvas.font = `${font} system-ui, sans-serif`;
  return Math.ceil(canvas.measureText(text).width);
}

/** A node's two lines of text. */
function lines({ row, label, state, opens }) {
  const progress = row.items ? `${row.items.succeeded}/${row.items.total}` : row.seconds != null && duration(row.seconds);
  return [opens ? `${label} ›` : label, [words(state ?? row.phase), row.cached ? "cached" : progress].filter(Boolean).join(" · ")];
}

/** Nothing is cut, since names often differ only at their ends. */
function widthOf(node) {
  const [name, status] = lines(node);
  return Math.max(textWidth(name, "600 13px"), textWidth(status, "11.5px")) + 2 * PADDING;
}

function box(node, { x, y, width }, workflow) {
  const [{ row, state, detail, opens }, [name, status]] = [node, lines(node)];
  const shape = svg(
    `g.node.${tone(state ?? row.phase)}`,
    key(row.path),
    { transform: `translate(${x} ${y - HEIGHT / 2})` },
    svg("title", [row.path, row.name, detail].filter(Boolean).join("\n")),
    svg("rect", { width, height: HEIGHT, rx: 8 }),
    svg("text.name", { x: PADDING, y: 21 }, name),
    svg("text", { x: PADDING, y: 39 }, status),
  );
  return opens ? svg("a", to({ view: "workflows", ...workflow, path: row.path }), shape) : shape;
}

function drawing({ nodes, columns }, workflow) {
  const room = (spot) => (spot.lane ? LANE : HEIGHT) + DOWN;
  const heights = columns.map((column) => column.reduce((sum, spot) => sum + room(spot), 0));
  const height = Math.max(...heights);
  const [edges, boxes] = [[], []];
  let [before, x] = [[], 1];
  columns.forEach((column, c) => {
    const width = Math.max(WIDTH, ...column.filter((spot) => !spot.lane).map((spot) => widthOf(nodes[spot.node])));
    let top = (height - heights[c]) / 2;
    before = column.map((spot) => {
      const y = (top += room(spot)) - room(spot) / 2;
      const [start, bend] = [x - ACROSS, x - ACROSS / 2 - 5];
      for (const row of spot.from) {
        edges.push(`M${start} ${before[row]}C${bend} ${before[row]} ${bend} ${y} ${x - 10} ${y}H${x}`);
      }
      if (spot.lane) edges.push(`M${x} ${y}h${width}`);
      else boxes.push(box(nodes[spot.node], { x, y, width }, workflow));
      if (!spot.lane && spot.from.length) edges.push(`M${x - 6} ${y - 4}l5 4l-5 4`);
      return y;
    });
    x += width + ACROSS;
  });
  // It scrolls and never shrinks, so that its text can be read.
  return h("div.scroll.graph", svg("svg", { width: x - ACROSS + 1, height }, svg("path", { d: edges.join("") }), boxes));
}

async function graph({ namespace, name }, { path, step, isBrief }) {
  const workflow = { namespace, name };
  const level = await ask("workflow", { ...workflow, path, step });
  if (level.problem) return card("graph", name, null, empty(level.problem));
  const ids = path ? path.split("/") : [];
  const crumb = (text, depth) => h("a", to({ view: "workflows", ...workflow, path: ids.slice(0, depth).join("/") }), text);
  const trail = [crumb(name, 0), ids.map((id, i) => [h("span.faint", "›"), crumb(id, i + 1)]), badge(level.state)];
  const notes = level.nodes.filter((node) => node.detail).map((node) => h("li", h("b", node.label), ": ", node.detail));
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
  if (!chosen) return card("workflows", "Workflows", null, empty(find ? "No workflow matches." : "No workflows."));
  const entry = (job) =>
    h(
      "a.entry",
      jobKey(job),
      change({ namespace: job.namespace, name: job.name, path: "", step: 0 }),
      { "aria-current": (job.namespace === chosen.namespace && job.name === chosen.name) || null },
      h("span", job.name, h("small", `${job.namespace} · ${since(job.created)}`)),
      badge(job.state),
    );
  const shown = await Promise.all([graph(chosen, { path, step }), why(WORKFLOW, chosen.namespace, chosen.name, "Why")]);
  return h("div.beside.list", card("workflows", "Workflows", null, page.rows.map(entry), pager(page)), h(name ? "div.stack.chosen" : "div.stack", shown));
}
