// What is being admitted and refused, and why.

import { get, newestOnly, within } from "../api.js";
import { duration, number } from "../format.js";
import { breakersTable, resourcesTable, shadowTable, tiles, valuesTable } from "../overview/cards.js";
import { TrafficChart } from "../overview/chart.js";
import { busiestQuotas, lookUpUsage } from "../overview/usage.js";
import { remember } from "../route.js";
import { h, refresh } from "../ui/dom.js";
import { button, card, chips, empty, name, searchBox } from "../ui/parts.js";

const QUOTAS_EVERY_MS = 5000;
const SPANS = [["60", "1 min"], ["300", "5 min"]];

export function overviewPage(page) {
  const view = { resource: page.params.resource ?? "", q: page.params.q ?? "", span: page.params.span ?? "300" };
  const chart = new TrafficChart(page.signal);
  const [totals, title, spans] = [h("div"), h("h2"), h("div.row")];
  const [resources, quotas, values, breakers, shadows] = Array.from({ length: 5 }, () => h("div"));
  let quotasDueAt = 0;

  function change(part) {
    remember(Object.assign(view, part));
    page.refresh();
  }

  function choose(resource) {
    change({ resource: resource === view.resource ? "" : resource });
    title.scrollIntoView({ block: "nearest" });
  }

  const lookUp = (resource) => lookUpUsage(page, resource, () => (quotasDueAt = 0));

  function noTraffic() {
    if (view.q) return empty(null, "No resource with traffic has that in its name.");
    return page.stored.rules
      ? empty("No traffic yet", "Calls appear here a second or two after a rule has decided them.")
      : empty("Nothing is limited yet", "Add a rule, and the calls that it admits and refuses appear here.",
        h("a.button.primary", { href: page.link("rules") }, "Go to the rules"));
  }

  function show(figures) {
    if (page.signal.aborted) return;
    const clients = page.cluster.clients.filter((client) => client.namespace === page.namespace);
    refresh(totals, tiles(page.stored, clients.reduce((sum, client) => sum + client.connections, 0)));
    refresh(title, view.resource ? name(view.resource) : "All resources", h("span.muted", " · calls a second"));
    refresh(spans, view.resource !== "" && button("button.small", "Show all", () => change({ resource: "" })),
      chips("Time shown", SPANS, view.span, (span) => change({ span })));
    chart.show(figures, Number(view.span));
    refresh(resources,
      figures.resources.length ? resourcesTable(page, figures.resources, view.resource, choose) : noTraffic(),
      h("footer", h("small",
        figures.totalResources > figures.resources.length &&
          `The ${figures.resources.length} most refused and busiest of ${number(figures.totalResources)}. `,
        `Counts cover the last ${duration(figures.seconds)}. `,
        "Of Java clients, only the traffic of their cluster rules is seen.")));
    refresh(values, valuesTable(figures.values));
    refresh(breakers, breakersTable(figures.breakers));
    refresh(shadows, shadowTable(figures.shadow));
  }

  const load = newestOnly(() => get(within(page.namespace, "figures"), { resource: view.resource, q: view.q }), show);

  async function loadQuotas() {
    quotasDueAt = performance.now() + QUOTAS_EVERY_MS;
    const answer = await get(within(page.namespace, "quotas")).catch((error) => ({ error }));
    refresh(quotas, answer.total
      ? busiestQuotas(answer, lookUp)
      : empty(null, answer.error?.message ?? "Limits of a minute or longer show how much of them is used."));
  }

  function update() {
    if (performance.now() >= quotasDueAt) loadQuotas();
    return load();
  }

  const element = h("div.stack",
    h("h1.unseen", "Overview"),
    totals,
    h("section.card", { "aria-label": "Traffic" }, h("header", title, chart.legend, spans), chart.element),
    card("Resources", resources, searchBox("Find a resource", view.q, (q) => change({ q }))),
    h("div.columns",
      card("Quotas", quotas, button("button.small", "Look up usage", () => lookUp(""))),
      card("Most refused values", values),
      card("Circuit breakers", breakers),
      card("Shadow rules", shadows)));
  return { element, update };
}
