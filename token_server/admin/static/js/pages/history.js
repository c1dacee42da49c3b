// Every kept version: who, when, why, what changed, and the way back.

import { call, get, newestOnly, within } from "../api.js";
import { ago, moment } from "../format.js";
import { diffView } from "../rules/diff.js";
import { Review, announce, savedAuthor } from "../rules/review.js";
import { exportRules } from "../rules/transfer.js";
import { h, refresh } from "../ui/dom.js";
import { Panel } from "../ui/panel.js";
import { badge, button, empty, heading, name, toast } from "../ui/parts.js";

export function historyPage(page) {
  const list = h("div", { tabindex: -1 });
  const diffs = new Map(); // Of the versions that are unfolded.
  let versions = [];
  let shownFor;
  let isRollingBack = false;

  const load = newestOnly(() => get(within(page.namespace, "versions")), (answer) => ({ versions } = answer));

  async function unfold(version) {
    const from = versions.find((each) => each.version < version)?.version ?? 0;
    diffs.set(version, { from, ...(await get(within(page.namespace, "diff"), { from, to: version })) });
  }

  async function toggle(version) {
    if (!diffs.delete(version)) await unfold(version).catch((error) => toast(error.message));
    show();
  }

  /** One click is enough, unless it would reset usage or undo a version that the reader has not seen. */
  async function rollBack(target) {
    const path = within(page.namespace, `versions/${target}/rollback`);
    const send = ({ version, ...query }) => call("POST", path, { query, version });
    const { version } = versions[0];
    try {
      const { changes } = await send({ dryRun: true, version });
      if (!changes.some((change) => change.resetsUsage)) {
        announce(await send({ version, author: savedAuthor() }));
        list.focus({ preventScroll: true }); // The rows are about to move.
        return await page.refresh();
      }
    } catch (error) {
      if (error.status !== 412) return toast(error.message);
    }
    const panel = new Panel();
    panel.show({ title: "Review the change" });
    await panel.attempt(() => new Review(panel, page, { version, send }).open());
  }

  async function onRollBack(event, target) {
    // The second half of a double click would land on another version.
    if (isRollingBack || event.detail > 1) return;
    isRollingBack = true;
    await rollBack(target).finally(() => (isRollingBack = false));
  }

  function item({ version, time, author, message }, position) {
    const diff = diffs.get(version);
    const act = (label, spoken, onclick, extra) =>
      button("button.small", label, onclick, { "aria-label": `${label} ${spoken} version ${version}`, ...extra });
    return h("li.stack.tight",
      h("div.row", h("strong.version", `v${version}`),
        h("div.grow",
          h("p", message ? name(message) : h("span.muted", "No reason given"),
            position === 0 && [" ", badge("good", "Current")]),
          h("small.muted", `${author} · ${moment(time)} · ${ago(time)}`)),
        page.canWrite && position > 0 && act("Roll back", "to", (event) => onRollBack(event, version)),
        act("Changes", "in", () => toggle(version), { "aria-expanded": String(Boolean(diff)) }),
        act("Export", "of", () => exportRules(page.namespace, version))),
      diff?.from === 0 && version > 1 &&
        h("p.muted", "Earlier versions are no longer kept, so all its rules are listed."),
      diff && diffView(diff));
  }

  function show() {
    refresh(list, h("section.card", { "aria-label": "Versions" }, versions.length
      ? h("ol.entries", versions.map(item))
      : empty("No versions yet", "Each change to this namespace's rules is kept here, with a way back to it.",
        h("a.button", { href: page.link("rules") }, "Go to the rules"))));
  }

  async function update() {
    const { version } = page.stored;
    if (version !== shownFor) {
      await load();
      if (versions.length) await unfold(versions[0].version);
    }
    shownFor = version;
    show();
  }

  const top = heading("History", "Rolling back saves an old version as a new one, so it can be undone too.");
  return { element: h("div.stack", top, list), update };
}
