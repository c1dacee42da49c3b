// Add, edit, override or remove one rule.

import { call, get, within } from "../api.js";
import { h } from "../ui/dom.js";
import { Panel } from "../ui/panel.js";
import { name, notice } from "../ui/parts.js";
import { RuleForm } from "./form.js";
import { KINDS } from "./kinds.js";
import { Review } from "./review.js";

const FLOW_ID = "clusterConfig.flowId";
const BAD_RULES = 422;

const newFlowId = async () => (await call("POST", "flow-ids")).flowId;

/** `listing` is the `{version, sources}` that the reader was looking at. */
export function addRule(page, listing) {
  const panel = new Panel();
  const choose = async (kind) => {
    // With Redis away there is no id to be had, but the form is still worth filling in.
    const takesId = KINDS[kind].fields.some((field) => field.path === FLOW_ID);
    const rule = takesId ? { clusterConfig: { flowId: await newFlowId().catch(() => null) } } : {};
    new Editor(panel, page, listing, { kind, rule, key: null, title: "New rule", isNew: true }).show();
  };
  panel.show({
    title: "What should the rule do?",
    body: h("div.kinds", Object.entries(KINDS).map(([kind, { label, about }]) =>
      panel.button("button", [h("strong", label), h("span", about)], () => choose(kind)))),
  });
}

export function editRule(page, listing, entry) {
  new Editor(new Panel(), page, listing, { ...entry, title: "Edit rule" }).show();
}

export function overrideRule(page, listing, entry) {
  const note = notice("plain", null,
    `A stored rule replaces all of a process's own ${KINDS[entry.kind].label} rules for `,
    name(entry.name), ". Remove it, and they apply again.");
  new Editor(new Panel(), page, listing, { ...entry, key: null, title: "Override rule", note }).show();
}

export const readOnlySources = (sources, kind) =>
  sources.filter((source) => !source.writable && source.kinds.includes(kind));

class Editor {
  #panel;
  #page;
  #subject;
  #notes;
  #form;
  #review;
  #key;
  #base;
  #removing = false;

  constructor(panel, page, listing, subject) {
    this.#panel = panel;
    this.#page = page;
    this.#subject = subject;
    this.#key = subject.key;
    this.#base = subject.rule;
    this.#form = new RuleForm(subject.kind, subject.rule, { isNew: Boolean(subject.isNew) });
    this.#notes = [subject.note, readOnlySources(listing.sources, subject.kind).map((source) =>
      notice("warn", null, "Rules of this kind come from ", name(source.name),
        ", whose next change will replace what you save here. Make the change there too."))];
    this.#review = new Review(panel, page, {
      version: listing.version,
      send: (options) => this.#send(options),
      rebase: (diff) => this.#rebase(diff),
      back: () => this.show(),
    });
    panel.hasWork = () => this.#form.isEdited;
    this.#offerFlowId();
  }

  show() {
    const { title, kind } = this.#subject;
    this.#panel.show({
      title: `${title} · ${KINDS[kind].label}`,
      body: [this.#notes, this.#form.element],
      buttons: this.#key ? [this.#panel.button("button.quiet.danger", "Remove rule", () => this.#remove())] : [],
      submit: { label: "Review", run: () => this.#check() },
    });
  }

  #offerFlowId() {
    const field = this.#form.input(FLOW_ID);
    if (!field || field.value) return;
    const assign = this.#panel.button("button.small", "Assign a flowId", async () => {
      field.input.value = await newFlowId();
      field.input.focus();
      assign.remove();
    });
    field.element.append(assign);
  }

  #remove() {
    this.#removing = true;
    return this.#review.open();
  }

  async #check() {
    this.#removing = false;
    let faults = [...this.#form.blanks(), ...this.#masksLeft()];
    try {
      if (!faults.length) await this.#review.open();
    } catch (error) {
      if (error.status !== BAD_RULES) throw error;
      faults = error.faults;
    }
    const unplaced = this.#form.showFaults(faults);
    if (unplaced.length) {
      this.#panel.alert(unplaced.map(({ field, message }) => h("p", field && `${field}: `, message)));
    }
  }

  #masksLeft() {
    if (!this.#subject.masked) return [];
    const valuesOf = ({ paramFlowItemList, paramItem }) =>
      paramFlowItemList?.map((item, position) => [`paramFlowItemList[${position}].object`, item.object])
        ?? [["paramItem.pattern", paramItem?.pattern]];
    const masks = new Set(valuesOf(this.#subject.rule).map(([, value]) => value));
    return valuesOf(this.#form.rule()).filter(([, value]) => masks.has(value))
      .map(([field]) => ({ field, message: "is a mask; type the real value" }));
  }

  #send({ version, ...query }) {
    const rule = this.#removing ? null : this.#form.rule(this.#base);
    if (!rule && !this.#key) throw new Error("Someone else has removed this rule already.");
    const edits = [{ kind: this.#subject.kind, key: this.#key, rule }];
    return call("PATCH", within(this.#page.namespace, "rules"), { query, version, json: { edits } });
  }

  /** Follow the rule to what the other writer made of it. If it is gone, saving adds it again. */
  async #rebase(diff) {
    if (!this.#key) return;
    const change = diff?.changes.find(({ kind, before }) => kind === this.#subject.kind && before?.key === this.#key);
    if (!change && diff && diff.changes.length === diff.totalChanges) return;
    const entry = change ? change.after : await this.#findAgain();
    this.#key = entry?.key ?? null;
    this.#base = entry?.rule ?? this.#base;
  }

  async #findAgain() {
    const { kind, name: subject } = this.#subject;
    const { entries } = await get(within(this.#page.namespace, "entries"), { kind, q: `${subject}:`, limit: 1000 });
    const namesakes = entries.filter((entry) => entry.name === subject);
    return namesakes.find((entry) => entry.key === this.#key) ?? (namesakes.length === 1 ? namesakes[0] : null);
  }
}
