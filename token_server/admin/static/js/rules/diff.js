// Show rules, and changes to them, in the server's plain words.

import { number, plural } from "../format.js";
import { h } from "../ui/dom.js";
import { badge, name } from "../ui/parts.js";
import { KINDS, valueAt } from "./kinds.js";

/** A rule's description without the name that it opens with. */
export function wordsOf(text, subject) {
  const start = text.indexOf(`${subject}: `);
  return start < 0 ? text : text.slice(start + subject.length + 2);
}

const textAt = (entry, path) => JSON.stringify(valueAt(entry.rule, path) ?? null);

function changeItem({ kind, before, after, fields, resetsUsage }) {
  const subject = (after ?? before).name;
  const isRenamed = before && after && before.name !== after.name;
  const line = (selector, entry) => entry && h(selector, isRenamed ? entry.text : wordsOf(entry.text, entry.name));
  const edits = fields.map((path) => `${path}: ${textAt(before, path)} → ${textAt(after, path)}`);
  return h("li",
    h("div.row",
      !before ? badge("good", "Added") : !after ? badge("bad", "Removed") : badge("plain", "Changed"),
      name(subject), h("span.muted", KINDS[kind].label),
      resetsUsage && badge("warn", "Usage starts from zero")),
    before?.text !== after?.text && [line("del.bad", before), line("ins.good", after)],
    edits.length > 0 && h("pre", edits.join("\n")));
}

export function diffView({ changes, totalChanges }) {
  if (!totalChanges) return h("p.muted", "No rule differs.");
  return h("div.stack.tight",
    totalChanges > changes.length &&
      h("p.muted", `The first ${number(changes.length)} of ${plural(totalChanges, "change")}.`),
    h("ul.diff", changes.map(changeItem)));
}
