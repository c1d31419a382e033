// What runs, what is reserved and what is expected, along one axis of time.

import { ask } from "./connection.js";
import { h, key, svg } from "./dom.js";
import { amounts, clock, count, duration } from "./figures.js";
import { BASES, GROUPS, jobKey, jobLink } from "./jobs.js";
import { card, chip, empty, legend, pager, place, to } from "./parts.js";

const KEYS = [["busy", "has run"], ["ahead", "expected to run on"], ["slow", "expected to start"], ["borrowed", "reserved"]];
const HOUR = 3_600_000;
const SPANS = [["Fit", undefined], ["1 hour", "1"], ["1 day", "24"], ["8 days", "192"]];
/** In hours. Each has round quarters, and the axis holds still between them. */
const FITS = [0.2, 1, 4, 12, 24, 96];
/** Where the present lies, in percent from the left. */
const NOW = 20;

/** `parts` are a class and two times each. With no second time, a part runs off the axis. */
function track(x, parts) {
  const rectangle = ([name, from, until]) => {
    const [left, right] = [x(from), until ? x(until) : 100];
    const box = { x: `${left}%`, width: `${Math.max(right - left, 0.3)}%`, y: 3, height: 12, rx: 2 };
    const title = svg("title", `${clock(from)} – ${until ? clock(until) : "not known"}`);
    return right > 0 && left < 100 && svg(`rect.${name}${until ? "" : ".open"}`, box, title);
  };
  return h("td.track", svg("svg", parts.map(rectangle), svg("line", { x1: `${NOW}%`, x2: `${NOW}%`, y2: "100%" })));
}

function axis(ahead) {
  const tick = (step) => {
    const text = step ? `+${duration((ahead * step) / 4000)}` : "now";
    return svg("text", { x: `${NOW + ((100 - NOW) * step) / 4}%`, y: 13, "text-anchor": step < 4 ? "middle" : "end" }, text);
  };
  return h("th.track", svg("svg", [0, 1, 2, 3, 4].map(tick)));
}

export async function timeline() {
  const { find, from, hours } = place();
  const { reservations, jobs, waiting, withoutEstimate } = await ask("timeline", { find, from });
  const now = Date.now();
  const times = jobs.rows.map((job) => job.expectedEnd ?? job.expectedStart).filter(Boolean);
  const latest = Math.max(now, ...(times.length ? times : reservations.slice(0, 1).map((it) => it.end)).map(Date.parse));
  const needed = (latest - now) / HOUR;
  const ahead = HOUR * (hours > 0 ? hours : (FITS.find((fit) => fit >= needed) ?? Math.ceil(needed / 96) * 96));
  const x = (time) => Math.min(Math.max(NOW + ((new Date(time) - now) / ahead) * (100 - NOW), 0), 100);

  const reserved = ({ name, start, end, nodes, clusterQueues }) => {
    const facts = [nodes != null && `${count(nodes)} node${nodes === 1 ? "" : "s"}`, clusterQueues.join(", ") || "maintenance"];
    const title = h("td.name", name, h("small", facts.filter(Boolean).join(" · ")));
    return h("tr", key(name), title, track(x, [["borrowed", start, end]]), h("td.when", `reserved from ${clock(start)}`));
  };
  const planned = (job) => {
    const { started, expectedStart, expectedEnd } = job;
    const parts = started ? [["busy", started, now], ["ahead", now, expectedEnd]] : [["slow", expectedStart, expectedEnd]];
    const when = started ? (expectedEnd ? `ends ${clock(expectedEnd)}` : "no known end") : `starts ${clock(expectedStart)}`;
    const title = h("td.name", jobLink(job), h("small", [job.clusterQueue, amounts(job.requests)].filter(Boolean).join(" · ")));
    return h("tr", jobKey(job), title, track(x, parts), h("td.when", when, h("small", job.basis.map((it) => BASES[it]).join(", "))));
  };
  const rows = [reservations.map(reserved), jobs.rows.map(planned)].flat();
  const chips = SPANS.map(([text, span]) => chip(text, { hours: span }, span === hours));
  const head = h("thead", h("tr", h("th"), axis(ahead), h("th")));
  const unknown = h("a", to({ view: "jobs", state: GROUPS.Waiting }), `No expected start for ${count(withoutEstimate)} of ${count(waiting)} waiting`);
  return card(
    "timeline",
    "Timeline",
    [legend(KEYS), chips],
    rows.length ? h("div.scroll", h("table", head, h("tbody", rows))) : empty("Nothing runs, is reserved or is expected."),
    pager(jobs),
    withoutEstimate > 0 && h("div.pager", key("unknown"), unknown),
  );
}
