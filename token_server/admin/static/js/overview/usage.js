// How much of a quota is used: the busiest ones, and a panel that looks one up and resets it.

import { call, within } from "../api.js";
import { duration, number } from "../format.js";
import { fill, h } from "../ui/dom.js";
import { textInput } from "../ui/inputs.js";
import { Panel } from "../ui/panel.js";
import { bar, button, name, notice, table } from "../ui/parts.js";
import { described } from "./cards.js";

const NEARLY_SPENT = 0.8;

function gauge({ used, limit, resetAfter }) {
  const share = limit ? used / limit : 1;
  return [
    bar(share, share >= 1 ? "bad" : share >= NEARLY_SPENT ? "warn" : "good"),
    h("small", `${number(used)} of ${number(limit)}`),
    used > 0 && resetAfter > 0 && h("small", `free again in ${duration(resetAfter)}`),
  ];
}

/** With `open`, each resource is a button that calls it. */
function quotasTable(quotas, open) {
  const subject = (quota) => {
    const [resource, words] = described(quota);
    return [open ? button("button.link", resource, () => open(quota.resource)) : resource, words];
  };
  return table([["Quota", "lead", subject], ["Used", "gauge", gauge]], quotas);
}

export function busiestQuotas({ quotas, total }, open) {
  const shown = new Set(quotas.map((quota) => quota.resource)).size;
  return [
    h("div.scrolls", quotasTable(quotas, open)),
    total > shown && h("footer", h("small", `The ${shown} busiest of ${number(total)} resources.`)),
  ];
}

export function lookUpUsage(page, resource, onReset) {
  const panel = new Panel();
  const fields = {
    resource: textInput({ label: "Resource", wide: true }, resource),
    value: textInput({ label: "Value", hint: "For a per-value rule, such as a user's id." }),
    origin: textInput({ label: "Caller", hint: "For a rule that counts callers apart." }),
  };
  const result = h("div.stack.tight", { "aria-live": "polite" });

  async function ask(path, json) {
    const { quotas, mask } = await call("POST", within(page.namespace, path), { json });
    const all = json.value === null ? ", and of all its values," : "";
    const reset = async () => {
      const subject = `${json.value ?? json.resource}${all}`;
      if (!confirm(`Set the usage of ${subject} back to zero? This cannot be undone.`)) return;
      await ask("usage/reset", json);
      onReset();
    };
    fill(result,
      mask && h("p", "Where values are masked, this one is ", h("code", mask), "."),
      quotas.length
        ? [h("div.card", quotasTable(quotas)),
          page.canWrite && h("div", panel.button("button.danger", "Reset usage", reset))]
        : notice("plain", null, "No rule of ", name(json.resource), " counts that. A per-value rule needs a value."));
  }

  const run = () =>
    ask("usage", Object.fromEntries(Object.entries(fields).map(([key, field]) => [key, field.value || null])));
  panel.show({
    title: "Usage",
    body: [h("div.fields", Object.values(fields).map((field) => field.element)), result],
    submit: { label: "Look up", run },
  });
  if (resource) panel.attempt(run);
}
