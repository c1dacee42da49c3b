// Labelled inputs. Each is `{element, value, setFault(message)}`.

import { h } from "./dom.js";

let lastId = 0;

function labelled(input, { label, hint, wide }, read) {
  const id = (input.id = `field-${++lastId}`);
  const caption = h("label", { for: id }, typeof label === "string" ? label : "");
  const fault = h("small.fault", { id: `${id}-fault` });
  const notes = [fault, h("small.muted", { id: `${id}-hint` }, hint)];
  input.setAttribute("aria-describedby", `${id}-fault ${id}-hint`);
  return {
    element: input.type === "checkbox"
      ? h("div.field.wide.check", input, caption, notes)
      : h(wide ? "div.field.wide" : "div.field", caption, input, notes),
    input,
    caption,
    get value() {
      return read();
    },
    setFault(message) {
      fault.textContent = message;
      input.setAttribute("aria-invalid", Boolean(message));
    },
  };
}

/** The value stays text, even for a number: JavaScript would round a long flowId. */
export function textInput(field, value) {
  const { numeric, placeholder, required, type = "text", maxlength } = field;
  const input = h("input", {
    type, placeholder, maxlength, inputmode: numeric && "decimal",
    autocomplete: "off", autocapitalize: "off", spellcheck: "false", "aria-required": required && "true",
  });
  input.value = value ?? "";
  return labelled(input, field, () => input.value);
}

export function textArea(field) {
  const input = h("textarea", { rows: 14, spellcheck: "false" });
  return labelled(input, field, () => input.value);
}

export function fileInput(field) {
  const input = h("input", { type: "file" });
  return labelled(input, field, () => input.files[0]);
}

export function checkbox(field, value) {
  const input = h("input", { type: "checkbox", checked: Boolean(value) });
  return labelled(input, field, () => input.checked);
}

/** A value that the choices lack becomes one, so that opening a form changes nothing. */
export function choice(field, value) {
  const isListed = value === undefined || field.choices.some(([each]) => each === value);
  const choices = isListed ? field.choices : [...field.choices, [value, String(value)]];
  const input = h("select", choices.map(([each, label]) => h("option", { selected: each === value }, label)));
  return labelled(input, field, () => choices[input.selectedIndex][0]);
}

/** Rows of `field.items`, which can be added and removed. */
export function itemList(field, items) {
  const rows = [];
  const holder = h("div");
  const fault = h("small.fault");

  function add(item) {
    const row = new Map(field.items.map((part) => [part.path, inputFor(part, item[part.path])]));
    const remove = () => {
      rows.splice(rows.indexOf(row), 1);
      element.remove();
      addButton.focus();
    };
    const element = h("div.item", [...row.values()].map((input) => input.element),
      h("button.quiet", { type: "button", "aria-label": `Remove this ${field.noun}`, onclick: remove }, "✕"));
    rows.push(row);
    holder.append(element);
    return element;
  }

  const onclick = () => add({}).querySelector("input").focus();
  const addButton = h("button.small", { type: "button", onclick }, `Add ${field.noun}`);
  (items ?? []).forEach(add);
  return {
    element: h("fieldset.field.wide", h("legend", field.label), h("small.muted", field.hint), holder, fault, addButton),
    get value() {
      return rows.map((row) => Object.fromEntries([...row].map(([path, input]) => [path, input.value])));
    },
    part: (position, path) => rows[position]?.get(path),
    setFault(message) {
      fault.textContent = message;
      for (const row of rows) row.forEach((input) => input.setFault(""));
    },
  };
}

export function inputFor(field, value) {
  if (field.items) return itemList(field, value);
  if (field.choices) return choice(field, value);
  return typeof field.initial === "boolean" ? checkbox(field, value) : textInput(field, value);
}
