// The last step of every change: its diff, who and why, and what to do when another writer got there first.

import { get, within } from "../api.js";
import { number, sentence } from "../format.js";
import { h } from "../ui/dom.js";
import { textInput } from "../ui/inputs.js";
import { notice, toast } from "../ui/parts.js";
import { diffView } from "./diff.js";

const STALE = 412;
const MAX_REBASES = 5;

export const savedAuthor = () => localStorage.getItem("author") ?? "";

export function announce({ changed, version }) {
  toast(changed ? `Saved as version ${version}.` : "Those are the rules already.");
}

export class Review {
  #panel;
  #page;
  #change;
  #startedFrom;
  #version;
  #theirs = null;
  #message;
  #author = textInput({ label: "Your name", maxlength: 100 }, savedAuthor());

  /**
   * `change` has the `version` that it was made against, `send({dryRun, version, message, author})`, and perhaps
   * `back()`, a `message`, and `rebase(diff)`, which hears what others have changed since it last heard.
   */
  constructor(panel, page, change) {
    this.#panel = panel;
    this.#page = page;
    this.#change = change;
    this.#startedFrom = this.#version = change.version;
    this.#message = textInput({ label: "Why", placeholder: "Kept in the history", maxlength: 500 }, change.message);
  }

  async open() {
    const outcome = await this.#rehearse();
    const panel = this.#panel;
    const { back } = this.#change;
    panel.show({
      title: "Review the change",
      body: [
        this.#theirs,
        h("section.stack.tight", { "aria-label": "Your change" },
          h("h3", this.#theirs ? `Your change, on top of version ${this.#version}` : "Your change"), diffView(outcome)),
        outcome.warnings.map((warning) => notice("warn", null, sentence(warning))),
        outcome.changed && h("div.fields", this.#message.element, this.#author.element),
      ],
      buttons: back ? [panel.button("button", "Back", back)] : [],
      submit: outcome.changed ? { label: `Save as version ${this.#version + 1}`, run: () => this.#save() } : null,
      focus: !this.#theirs,
    });
  }

  async #rehearse() {
    for (let tries = 1; ; tries++) {
      try {
        return await this.#change.send({ dryRun: true, version: this.#version });
      } catch (error) {
        if (error.status !== STALE || tries === MAX_REBASES) throw error;
        await this.#catchUp(error.version);
      }
    }
  }

  async #catchUp(newest) {
    const read = (path, query) => get(within(this.#page.namespace, path), query);
    // The version that the edit began from may have left the history.
    const diffFrom = (from) => read("diff", { from, to: newest }).catch((error) => {
      if (error.status !== 404) throw error;
    });
    const [whole, { versions }] = await Promise.all([diffFrom(this.#startedFrom), read("versions")]);
    await this.#change.rebase?.(this.#version === this.#startedFrom ? whole : await diffFrom(this.#version));
    this.#version = newest;
    const saved = versions.filter(({ version }) => version > this.#startedFrom && version <= newest);
    this.#theirs = theirChanges(saved, whole);
  }

  async #save() {
    const author = this.#author.value.trim();
    localStorage.setItem("author", author);
    try {
      announce(await this.#change.send({ version: this.#version, message: this.#message.value.trim(), author }));
    } catch (error) {
      if (error.status !== STALE) throw error;
      await this.#catchUp(error.version);
      return this.open();
    }
    this.#panel.close();
    this.#page.refresh();
  }
}

function theirChanges(versions, diff) {
  const listed = versions.slice(0, 5);
  return h("section.stack.tight", { "aria-label": "Their change" },
    h("div", { role: "alert" }, notice("warn", "Someone else changed the rules meanwhile.",
      "Yours is not saved yet, and nothing that you typed is lost.",
      h("ul", listed.map(({ version, author, message }) =>
        h("li", `Version ${version} by ${author}`, message && `: ${message}`)),
      versions.length > listed.length && h("li", `and ${number(versions.length - listed.length)} more`)))),
    diff && [h("h3", "Their change"), diffView(diff)]);
}
