// Import and export whole documents. Their bytes pass through unparsed, so no number is rounded.

import { call, send, within } from "../api.js";
import { h } from "../ui/dom.js";
import { checkbox, choice, fileInput, textArea } from "../ui/inputs.js";
import { Panel } from "../ui/panel.js";
import { toast } from "../ui/parts.js";
import { KINDS } from "./kinds.js";
import { Review } from "./review.js";

export async function exportRules(namespace, version) {
  try {
    const response = await send("GET", within(namespace, `versions/${version}`));
    const href = URL.createObjectURL(await response.blob());
    h("a", { href, download: `${namespace}-rules-v${version}.json` }).click();
    URL.revokeObjectURL(href);
  } catch (error) {
    toast(error.message);
  }
}

export function importRules(page, { version }) {
  const panel = new Panel();
  const file = fileInput({ label: "File", wide: true, hint: "JSON or YAML, in this server's form or in Sentinel's." });
  const text = textArea({ label: "Or paste the document", wide: true });
  const kind = choice({ label: "Kind of a bare list",
    choices: [[null, "Tell from its fields"], ...Object.keys(KINDS).map((each) => [each, each])] });
  const whole = checkbox({ label: "Remove the kinds that the document does not hold",
    hint: "Either way, each kind that it holds is replaced whole." });
  const body = h("div.fields", [file, text, kind, whole].map((field) => field.element));
  file.input.onchange = () => (text.element.hidden = Boolean(file.value));
  let raw;

  const review = new Review(panel, page, {
    version,
    back: show,
    send({ dryRun, version: expected, ...note }) {
      const request = { query: { kind: kind.value, whole: whole.value, ...note }, version: expected, raw };
      return dryRun
        ? call("POST", within(page.namespace, "rules/validate"), request)
        : call("PUT", within(page.namespace, "rules"), request);
    },
  });

  async function check() {
    raw = file.value ? await file.value.arrayBuffer() : text.value;
    await review.open();
  }

  function show() {
    panel.show({ title: "Import rules", body, submit: { label: "Review", run: check } });
  }

  panel.hasWork = () => text.value.trim() !== "";
  show();
}
