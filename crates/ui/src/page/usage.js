// Resource-hours by day, for the queues, namespaces and users that used most, and what is left of each budget.

import { ask } from "./connection.js";
import { h, svg } from "./dom.js";
import { byScarcity, clock, count, figure, short } from "./figures.js";
import { bar, card, chip, empty, place, table } from "./parts.js";

const COLOURS = ["used", "borrowed", "lent", "slow", "good", "bad"];
const GROUPINGS = [["queue", "By queue"], ["namespace", "By namespace"], ["user", "By user"]];
const DAY = 86_400_000;

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const rounded = (resource, hours) => figure(resource, hours < 100 ? +hours.toPrecision(3) : Math.round(hours));

/** The largest few, and the rest as one. Each has its hours for every day. */
function series(rows, resource, dates) {
  const daily = ({ name, days }) => ({ name: name || "unknown", days: dates.map((date) => days[`${date}T00:00:00Z`]?.[resource] ?? 0) });
  const all = rows.filter((row) => row.hours[resource] > 0).map(daily).sort((a, b) => sum(b.days) - sum(a.days));
  const rest = all.splice(COLOURS.length);
  const others = { name: `${count(rest.length)} more`, days: dates.map((_, i) => sum(rest.map((it) => it.days[i]))) };
  return [...all, ...(rest.length ? [others] : [])].map((it, i) => ({ ...it, colour: COLOURS[i] ?? "idle" }));
}

function columns(all, resource, dates) {
  const highest = Math.max(...dates.map((_, i) => sum(all.map((it) => it.days[i]))));
  const column = (date, i) => {
    let y = 100;
    return all.filter((it) => it.days[i] > 0).map(({ name, colour, days }) => {
      const height = (100 * days[i]) / highest;
      y -= height;
      const box = { x: `${(100 * (i + 0.1)) / dates.length}%`, width: `${80 / dates.length}%`, y: `${y}%`, height: `${height}%` };
      return svg(`rect.${colour}`, box, svg("title", `${date}, ${name}: ${rounded(resource, days[i])} hours`));
    });
  };
  const ends = h("div.ends", h("small", dates[0]), h("small", dates.at(-1)));
  return h("div.chart", h("small", `${rounded(resource, highest)} hours on the busiest day`), svg("svg", dates.map(column)), ends);
}

function chart([id, title], rows, resource, dates) {
  const all = series(rows, resource, dates);
  const total = sum(all.map((it) => sum(it.days)));
  const row = ({ name, colour, days }) =>
    h("tr", h("td.name", h(`span.key.${colour}`, name)), h("td.meters", bar(total, [[colour, sum(days)]])), h("td.number", rounded(resource, sum(days))));
  return card(`by-${id}`, title, null, h("div.halves", columns(all, resource, dates), table(["", "", ">Hours"], all.map(row))));
}

function budgets(rows) {
  const row = ({ clusterQueue, resource, hours, used, left, periodEnd }) =>
    h(
      "tr",
      h("td.name", clusterQueue, " ", h("small", short(resource))),
      h("td.meters", bar(hours, [[left === 0 ? "bad" : "used", used]])),
      h("td.number", left == null ? "not counted yet" : `${rounded(resource, left)} of ${figure(resource, hours)}`),
      h("td.number", periodEnd && clock(periodEnd)),
    );
  return rows.length > 0 && card("budgets", "Budgets", null, table(["Queue", "Used", ">Hours left", ">Renewed"], rows.map(row)));
}

export async function usage() {
  const [use, budgeted] = await Promise.all([ask("usage"), ask("budgets")]);
  const resources = [...new Set((use.queue ?? []).flatMap((row) => Object.keys(row.hours)))].sort(byScarcity);
  if (!resources.length) return [budgets(budgeted), card("usage", "Usage", null, empty(use.problem ?? "No use has been recorded."))];
  const resource = resources.includes(place().resource) ? place().resource : resources[0];
  const dates = Array.from({ length: use.days }, (_, i) => new Date(Date.parse(use.since) + i * DAY).toISOString().slice(0, 10));
  const chips = resources.map((it) => chip(short(it), { resource: it }, it === resource));
  const title = `Hours of ${resource} in the last ${use.days} days${use.only ? `, in the namespace ${use.only}` : ""}`;
  const unread = use.unread > 0 && h("span.problem", `Records that cannot be read are left out: ${count(use.unread)}`);
  return [budgets(budgeted), card("usage", title, [unread, chips]), ...GROUPINGS.map((it) => chart(it, use[it[0]], resource, dates))];
}
