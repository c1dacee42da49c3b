// What is wrong anywhere in the cluster, each with its fix.

import { linkTo } from "../route.js";
import { h, refresh } from "../ui/dom.js";
import { badge, empty, heading, name } from "../ui/parts.js";

const SEVERITIES = { error: ["bad", "Error"], warning: ["warn", "Warning"], info: ["plain", "Note"] };
const FIXED_IN_CLUSTER = ["fallback", "old-version", "silent-nodes", "source-failing"];

function item({ code, severity, namespace, summary, fix }, page) {
  const target = FIXED_IN_CLUSTER.includes(code) ? "cluster" : "rules";
  return h("li.problem",
    badge(...SEVERITIES[severity]),
    h("div", h("p", name(summary)), h("p.muted", fix)),
    h("a.button.small", { href: linkTo(target, { ns: namespace ?? page.params.ns }) }, `Open ${target}`));
}

export function problemsPage(page) {
  const element = h("div.stack");
  function update() {
    const { problems } = page.cluster;
    refresh(element, heading("Problems", "In every namespace, as of now"),
      h("section.card", { "aria-label": "Problems" }, problems.length
        ? h("ul.entries", problems.map((problem) => item(problem, page)))
        : empty("Nothing is wrong", "This page watches for flowIds that have no rule, cluster rules that nobody asks " +
          "for, clients in a namespace without rules, failing sources, and nodes in fallback or on an old version.")));
  }
  return { element, update };
}
