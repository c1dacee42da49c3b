// A modal side panel whose content changes from step to step.

import { fill, h } from "./dom.js";
import { notice } from "./parts.js";

// Each step's main button takes the place of the last one's, so a double click would skip the review.
const ignoreSecondClick = (event) => event.detail > 1 && event.preventDefault();

export class Panel {
  #dialog;
  #form;
  #alert = h("div", { role: "alert" });
  #submit = null;
  #busy = false;

  /** Whether closing would lose something typed. */
  hasWork = () => false;

  constructor() {
    const warn = (event) => this.hasWork() && event.preventDefault();
    this.#form = h("form", { novalidate: true, onsubmit: (event) => this.#onSubmit(event) });
    this.#dialog = h("dialog", { "aria-labelledby": "panel-title" }, this.#form);
    this.#dialog.addEventListener("cancel", (event) => this.#mayClose() || event.preventDefault());
    this.#dialog.addEventListener("close", () => {
      removeEventListener("beforeunload", warn);
      this.#dialog.remove();
    });
    addEventListener("beforeunload", warn);
    document.body.append(this.#dialog);
    this.#dialog.showModal();
  }

  /** `submit` is `{label, run}`. With `focus` false no input takes the focus, so a stray Enter submits nothing. */
  show({ title, body, buttons = [], submit = null, focus = true }) {
    this.#submit = submit;
    const onclick = () => this.#mayClose() && this.close();
    const content = h("div.panel-body.stack", { tabindex: -1 }, fill(this.#alert), body);
    fill(this.#form,
      h("header", h("h2", { id: "panel-title" }, title),
        h("button.quiet", { type: "button", "aria-label": "Close", onclick }, "✕")),
      content,
      h("footer", { hidden: !submit && !buttons.length }, buttons,
        submit && h("button.primary", { onclick: ignoreSecondClick }, submit.label)));
    const first = focus && content.querySelector("input, textarea, select, button");
    (first || content).focus({ preventScroll: true });
  }

  button(selector, label, run) {
    return h(selector, { type: "button", onclick: () => this.attempt(run) }, label);
  }

  /** Run one step at a time. If it fails, say why and leave the panel as it was. */
  async attempt(step) {
    if (this.#busy) return;
    this.#setBusy(true);
    fill(this.#alert);
    try {
      await step();
    } catch (error) {
      this.alert(error.message);
    } finally {
      this.#setBusy(false);
    }
  }

  alert(...content) {
    fill(this.#alert, notice("bad", null, content)).scrollIntoView({ block: "nearest" });
  }

  close() {
    this.#dialog.close();
  }

  #mayClose() {
    return !this.hasWork() || confirm("Discard what you have typed?");
  }

  #onSubmit(event) {
    event.preventDefault();
    if (this.#submit) this.attempt(this.#submit.run);
  }

  #setBusy(busy) {
    this.#busy = busy;
    this.#form.querySelector("footer .primary")?.setAttribute("aria-busy", busy);
  }
}
