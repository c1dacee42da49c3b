// Show rules, and changes to them, in the server's plain words.

import { number, plural } from "../format.js";
import { h } from "../ui/dom.js";
import { badge, name } from "../ui/parts.js";
import { KINDS } from "./kinds.js";

/** A rule's description without the name that it opens with. */
export function wordsOf(text, subject) {
  const start = text.indexOf(`${subject}: `);
  return start < 0 ? text : text.slice(start + subject.length + 2);
}

const valueAt = (rule, path) =>
  JSON.stringify(path.split(".").reduce((holder, part) => holder?.[part], rule) ?? null);

function changeItem({ kind, before, after, fields, resetsUsage }) {
  const subject = (after ?? before).name;
  const line = (selector, entry) => entry && h(selector, before?.name === after?.name || !before || !after
    ? wordsOf(entry.text, entry.name) : entry.text);
  const edits = before && after
    ? fields.map((path) => `${path}: ${valueAt(before.rule, path)} → ${valueAt(after.rule, path)}`) : [];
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
