// The form for one rule. It writes back only what was changed, so an edit disturbs no other field.

import { sentence } from "../format.js";
import { h } from "../ui/dom.js";
import { inputFor } from "../ui/inputs.js";
import { KINDS, valueAt } from "./kinds.js";

const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
const isShown = (field, values) => field.when?.(values) ?? true;

// The server's messages are written to follow a field's name.
const besideField = (message) => sentence(message.replace(/; add it$/, "").replace(/^is /, "this is "));

function valueOf(field, rule) {
  if (field.read) return field.read(rule);
  const value = valueAt(rule, field.path) ?? field.initial;
  return value === field.unset ? undefined : value;
}

function put(rule, path, value) {
  const [name, part] = path.split(".");
  if (!part) rule[name] = value;
  else if (value !== null || rule[name]) rule[name] = { ...rule[name], [part]: value };
}

export class RuleForm {
  #fields;
  #inputs;
  #start;
  #isNew;
  #opening;
  #more;

  /** `start` is a stored rule, or whatever is known of a new one. */
  constructor(kind, start, { isNew }) {
    this.#fields = KINDS[kind].fields;
    this.#inputs = new Map(this.#fields.map((field) => [field, inputFor(field, valueOf(field, start))]));
    this.#start = start;
    this.#isNew = isNew;
    this.#opening = this.#values();
    const grid = (fields) => h("div.fields", fields.map((field) => this.#inputs.get(field).element));
    const folded = this.#fields.filter((field) => field.more);
    this.#more = h("details", { hidden: !folded.length }, h("summary", "More options"), grid(folded));
    this.element = h("div.stack", { onchange: () => this.#arrange() },
      grid(this.#fields.filter((field) => !field.more)), this.#more);
    this.#arrange();
  }

  get isEdited() {
    return !same(this.#values(), this.#opening);
  }

  /** The edits applied to `base`, which after a conflict is the other writer's rule. */
  rule(base = this.#start) {
    const rule = structuredClone(base);
    const values = this.#values();
    const derived = [];
    for (const field of this.#fields) {
      const value = values[field.path];
      const wasShown = isShown(field, this.#opening);
      if (!isShown(field, values)) {
        if (wasShown && !field.keep) put(rule, field.path, null);
      } else if (this.#isNew || !wasShown || !same(value, this.#opening[field.path])) {
        if (field.write) derived.push(field);
        else put(rule, field.path, value === "" ? null : value);
      }
    }
    for (const field of derived) field.write(rule, values);
    return rule;
  }

  /** The faults that the server cannot see, as it would give a blank field its default. */
  blanks() {
    const values = this.#values();
    return this.#fields
      .filter((field) => field.required && isShown(field, values) && !values[field.path].trim())
      .map((field) => ({ field: field.path, message: "is required" }));
  }

  /** Put each fault beside its field, and return those that have none. */
  showFaults(faults) {
    this.#inputs.forEach((input) => input.setFault(""));
    const unplaced = faults.filter((fault) => {
      const input = this.#shownInputAt(fault.field ?? "");
      input?.setFault(besideField(fault.message));
      this.#more.open ||= this.#more.contains(input?.element ?? null);
      return !input;
    });
    this.element.querySelector('[aria-invalid="true"]')?.focus();
    return unplaced;
  }

  #shownInputAt(path) {
    const [, name, position, part] = path.match(/^([^[]*)(?:\[(\d+)\]\.(.*))?/);
    const shown = this.#fields.filter((field) => !this.#inputs.get(field).element.hidden);
    const field = shown.find((each) => each.path === name) ?? shown.find((each) => each.faults?.includes(name));
    const input = this.#inputs.get(field);
    return input?.part?.(position, part) ?? input;
  }

  input(path) {
    return this.#inputs.get(this.#fields.find((field) => field.path === path));
  }

  #values() {
    return Object.fromEntries([...this.#inputs].map(([field, input]) => [field.path, input.value]));
  }

  #arrange() {
    const values = this.#values();
    for (const [field, input] of this.#inputs) {
      input.element.hidden = !isShown(field, values);
      if (typeof field.label === "function") input.caption.textContent = field.label(values);
    }
  }
}
