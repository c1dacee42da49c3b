// The namespace's rules. The server searches and pages them, so their number does not matter here.

import { get, newestOnly, within } from "../api.js";
import { number, plural } from "../format.js";
import { remember } from "../route.js";
import { wordsOf } from "../rules/diff.js";
import { addRule, editRule, overrideRule, readOnlySources } from "../rules/editor.js";
import { KINDS } from "../rules/kinds.js";
import { exportRules, importRules } from "../rules/transfer.js";
import { h, refresh } from "../ui/dom.js";
import { badge, button, card, chips, empty, heading, name, notice, searchBox, table } from "../ui/parts.js";

const PAGE_SIZE = 100;
const SCOPES = { cluster: ["good", "Across the cluster"], process: ["plain", "Per process"] };

const COLUMNS = [
  ["Resource", "lead", (entry) => [name(entry.name), entry.rule.regex && [" ", badge("plain", "regex")]]],
  ["Rule", "prose", (entry) => [entry.shadow && [badge("shadow", "Shadow"), " "], wordsOf(entry.text, entry.name)]],
  ["Kind", "tight", (entry) => h("span.muted", KINDS[entry.kind].label)],
  ["Counted", "tight", (entry) => entry.scope && badge(...SCOPES[entry.scope])],
];

export function rulesPage(page) {
  const filter = { q: page.params.q ?? "", kind: page.params.kind ?? "", offset: 0 };
  const [top, kinds, results] = [h("div"), h("div.grow"), h("div.stack")];
  const search = h("div.row", { hidden: true }, searchBox("Search rules", filter.q, (q) => narrow({ q })), kinds);
  let listing;
  let shownFor;

  const load = newestOnly(() => get(within(page.namespace, "entries"), { ...filter, limit: PAGE_SIZE }), show);

  function narrow(change) {
    Object.assign(filter, { offset: 0 }, change);
    remember({ q: filter.q, kind: filter.kind });
    page.refresh();
  }

  const add = () => button("button.primary", "New rule", () => addRule(page, listing));
  const bringIn = () => button("button", "Import", () => importRules(page, listing));
  const action = (label, act, entry) => page.canWrite &&
    button("button.small", label, () => act(page, listing, entry),
      { "aria-label": `${label} ${entry.name}`, "data-key": `${entry.kind} ${entry.key}` });

  function show(answer) {
    listing = answer;
    if (filter.offset && !listing.entries.length) return narrow({});
    const stored = Object.values(listing.counts).reduce((sum, count) => sum + count, 0);
    const held = Object.keys(KINDS).filter((kind) => listing.counts[kind] || kind === filter.kind);
    search.hidden = !stored && !listing.totalOwn && !filter.q && !filter.kind;
    refresh(top, heading("Rules",
      `${plural(stored, "rule")} in ${page.namespace}${listing.version ? `, version ${listing.version}` : ""}`,
      listing.version > 0 && button("button", "Export", () => exportRules(page.namespace, listing.version)),
      page.canWrite && [bringIn(), add()]));
    refresh(kinds, chips("Kind",
      [["", "All"], ...held.map((kind) => [kind, `${KINDS[kind].label} ${number(listing.counts[kind] ?? 0)}`])],
      filter.kind, (kind) => narrow({ kind })));
    refresh(results,
      h("div.stack.tight", listing.sources.filter((source) => !source.writable).map(sourceNotice)),
      h("section.card", { "aria-label": "Stored rules" },
        listing.total ? [storedTable(), pager()] : stored ? noMatch() : noRules()),
      listing.totalOwn > 0 && ownRules());
  }

  function storedTable() {
    const origin = (entry) => readOnlySources(listing.sources, entry.kind).map((source) =>
      h("span.badge.warn", { title: `The next change to ${source.name} will replace this rule` }, "From a source"));
    const edit = (entry) => action("Edit", editRule, entry);
    return table([...COLUMNS, ["", "tight", origin], ["Actions", "actions", edit]], listing.entries);
  }

  function pager() {
    const last = filter.offset + listing.entries.length;
    const turn = (label, by, disabled) =>
      button("button.small", label, () => narrow({ offset: Math.max(0, filter.offset + by) }), { disabled });
    return listing.total > PAGE_SIZE && h("footer.row",
      h("span.grow", `${number(filter.offset + 1)} to ${number(last)} of ${number(listing.total)}`),
      turn("Previous", -PAGE_SIZE, !filter.offset), turn("Next", PAGE_SIZE, last >= listing.total));
  }

  const noMatch = () => empty("No stored rule matches", "Search by resource, flowId or any word of a description.");
  const noRules = () => empty("No stored rules yet",
    ["A resource with no rule is allowed. Add a rule here, import the ones that you use with Sentinel, or run ",
      h("code", "token-server rules push FILE"), "."]);

  function ownRules() {
    const state = (entry) =>
      entry.overridden ? badge("warn", "Overridden") : h("span.muted", `on ${plural(entry.nodes, "node")}`);
    const override = (entry) => !entry.overridden && action("Override", overrideRule, entry);
    return card("Embedded processes' own rules", [
      table([...COLUMNS, ["State", "tight", state], ["Actions", "actions", override]], listing.own),
      h("footer", "These are written in a program's code. Overriding one changes it without a deploy.",
        listing.totalOwn > listing.own.length && ` Search to see the rest of the ${number(listing.totalOwn)}.`),
    ]);
  }

  async function update() {
    const { nodes, sources } = page.cluster;
    const wanted = JSON.stringify([filter, page.stored.version, nodes.map((node) => [node.id, node.ownRules]),
      sources.map((source) => [source.name, source.kinds])]);
    if (wanted !== shownFor) await load();
    shownFor = wanted;
  }

  return { element: h("div.stack", top, search, results), update };
}

function sourceNotice(source) {
  const kinds = new Intl.ListFormat("en").format(source.kinds.map((kind) => KINDS[kind].label));
  return source.kinds.length > 0 && notice("plain", null, `${kinds} rules come from `, name(source.name),
    ", which is read-only. Its next change will replace any edit made here.");
}
