// The pieces that every page is made of. A tone is good, bad, warn, shadow or plain.

import { h } from "./dom.js";

const LABELLED_ON_PHONES = ["figure", "fact"];
const TOAST_MS = 6000;
const TYPING_PAUSE_MS = 150;

export const badge = (tone, text) => h(`span.badge.${tone}`, text);
export const name = (text) => h("span.name", text);
export const button = (selector, label, onclick, attributes = {}) =>
  h(selector, { type: "button", onclick, ...attributes }, label);

export const notice = (tone, title, ...text) => h(`div.notice.${tone}`, title && [h("strong", title), " "], text);

/** `tools` go beside the title. */
export const card = (title, content, ...tools) =>
  h("section.card", { "aria-label": title }, h("header", h("h2", title), tools), content);

export const heading = (title, note, ...tools) =>
  h("div.row", h("div.grow", h("h1", title), h("p.muted", note)), h("div.row", tools));

export const empty = (title, text, ...actions) =>
  h("div.empty", title && h("strong", title), h("p", text), actions.some(Boolean) && h("div.row", actions));

/** Each column is `[heading, style, cell(row)]`. The styles are those of `td` in data.css. */
export function table(columns, rows) {
  const head = ([label, style]) =>
    h(`th.${style}`, { scope: "col" }, style === "actions" ? h("span.unseen", label) : label);
  const cell = (row, [label, style, content]) =>
    h(`td.${style}`, { "data-label": LABELLED_ON_PHONES.includes(style) && label }, content(row));
  return h("table", h("thead", h("tr", columns.map(head))),
    h("tbody", rows.map((row) => h("tr", columns.map((column) => cell(row, column))))));
}

export function bar(share, tone) {
  const level = h("div");
  level.style.width = `${Math.min(100, share * 100)}%`;
  return h(`div.bar.${tone}`, { "aria-hidden": "true" }, level);
}

/** A row of buttons of which one is pressed. `options` are `[value, label]`. */
export const chips = (label, options, chosen, choose) =>
  h("div.chips", { role: "group", "aria-label": label }, options.map(([value, text]) =>
    button("button", text, () => choose(value), { "aria-pressed": String(value === chosen) })));

/** Calls `search(text)` when the typing pauses. */
export function searchBox(label, value, search) {
  let timer;
  const oninput = ({ target }) => {
    clearTimeout(timer);
    timer = setTimeout(() => target.isConnected && search(target.value), TYPING_PAUSE_MS);
  };
  return h("input.search", { type: "search", "aria-label": label, placeholder: label, value, oninput });
}

export const toastArea = h("div.toast", { role: "status" });
let toastTimer;

export function toast(text) {
  toastArea.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => toastArea.replaceChildren(), TOAST_MS);
}
