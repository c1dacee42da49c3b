// The overview's tables.

import { number, percent, plural } from "../format.js";
import { wordsOf } from "../rules/diff.js";
import { h } from "../ui/dom.js";
import { badge, bar, button, empty, name, table } from "../ui/parts.js";

const MAX_LISTED_RULES = 3;

const count = (tone, value) => h(value ? `span.toned.${tone}` : "span.muted", number(value));
export const described = ({ resource, text }) => [name(resource), h("small", wordsOf(text, resource))];

export function tiles(stored, connections) {
  const tile = (label, value, note) =>
    h("div.card.tile", h("dt", label), h("dd", h("strong", value), h("small", note)));
  const { admittedPerSecond: admitted = 0, refusedPerSecond: refused = 0, nodes = 0 } = stored;
  return h("dl.tiles",
    tile("Admitted", number(admitted), "calls a second"),
    tile("Refused", refused ? count("bad", refused) : "0",
      refused ? `a second (${percent(refused / (admitted + refused))})` : "calls a second"),
    tile("Nodes", number(nodes), plural(connections, "Java client")),
    tile("Rules", number(stored.rules), stored.version ? `version ${stored.version}` : "none stored"));
}

function rulesOf({ resource, rules }) {
  const listed = rules.toSorted((one, other) => other.refused - one.refused).slice(0, MAX_LISTED_RULES);
  const isShared = rules.length > 1;
  return [
    listed.map(({ text, refused, shadow }) => h("small", wordsOf(text, resource),
      isShared && !shadow && refused > 0 && h("span.toned.bad", ` · refused ${number(refused)}`))),
    rules.length > listed.length && h("small", `and ${plural(rules.length - listed.length, "more rule")}`),
  ];
}

function againstLimit({ admittedPerSecond, refusedPerSecond, limitPerSecond }) {
  if (limitPerSecond === null) return null;
  const share = limitPerSecond ? admittedPerSecond / limitPerSecond : 1;
  const tone = refusedPerSecond ? "bad" : "good";
  return [bar(share, tone), h("small", `${percent(share)} of ${number(limitPerSecond)}/s`)];
}

export function resourcesTable(page, resources, chosen, choose) {
  const pick = ({ resource }) => button("button.link", name(resource), () => choose(resource),
    { "aria-pressed": String(resource === chosen), title: "Show on the chart" });
  return table([
    ["Resource", "lead", (row) => [pick(row), rulesOf(row)]],
    ["Against the limit", "gauge", againstLimit],
    ["Admitted/s", "figure", (row) => number(row.admittedPerSecond)],
    ["Refused/s", "figure", (row) => count("bad", row.refusedPerSecond)],
    ["Admitted", "figure", (row) => number(row.admitted)],
    ["Refused", "figure", (row) => count("bad", row.refused)],
    ["Actions", "actions", ({ resource }) => h("a.button.small",
      { href: page.link("rules", { q: resource }), "aria-label": `Rules of ${resource}` }, "Rules")],
  ], resources);
}

export function valuesTable(values) {
  if (!values.length) return empty(null, "No per-value rule has refused anything.");
  return [
    table([
      ["Value", "text", ({ value }) => h("code", value)],
      ["Resource", "text", ({ resource }) => name(resource)],
      ["Refused", "figure", ({ refused }) => count("bad", refused)],
    ], values),
    values.some((row) => row.masked) &&
      h("footer", h("small", "Values that start with # are masked. Look up a value to learn its mask.")),
  ];
}

export function breakersTable(breakers) {
  if (!breakers.length) return empty(null, "No circuit breaker is in use. Breakers run in embedded processes.");
  const state = (tone, label, nodes) => nodes > 0 && h("div", badge(tone, `${label} on ${plural(nodes, "node")}`));
  return table([
    ["Breaker", "lead", described],
    ["State", "tight", ({ open, halfOpen, closed }) =>
      [state("bad", "Open", open), state("warn", "Half-open", halfOpen), state("good", "Closed", closed)]],
  ], breakers);
}

export function shadowTable(rules) {
  if (!rules.length) return empty(null, "Make a rule a shadow to see what it would refuse before it refuses anything.");
  return table([
    ["Rule", "lead", described],
    ["Would admit", "figure", ({ admitted }) => number(admitted)],
    ["Would refuse", "figure", ({ refused }) => count("shadow", refused)],
  ], rules);
}
