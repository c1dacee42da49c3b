// What surrounds every page: navigation, the namespace, banners, and the request for a token.

import { token } from "./api.js";
import { clock, plural } from "./format.js";
import { linkTo } from "./route.js";
import { fill, h, refresh } from "./ui/dom.js";
import { textInput } from "./ui/inputs.js";
import { badge, button, notice, toastArea } from "./ui/parts.js";
import { themeButton } from "./ui/theme.js";

const brand = () => h("div.brand", h("img", { src: "static/icon.svg", alt: "" }), "token-server");

export class Shell {
  main = h("main", { tabindex: -1 });
  #nav = h("nav", { "aria-label": "Pages" });
  #picker = h("select", { "aria-label": "Namespace", title: "Namespace" });
  #role = h("span");
  #fallback = h("div", { role: "alert" });
  #failure = h("div", { role: "alert" });
  #top;
  #pages;
  #onSignIn;
  #answeredAt = null;

  constructor(pages, { onSignIn, onSignOut }) {
    this.#pages = pages;
    this.#onSignIn = onSignIn;
    this.#top = h("header.top", { hidden: true },
      button("button.skip", "Skip to the content", () => this.main.focus()),
      h("div.top-row", brand(), this.#nav,
        h("div.top-tools", this.#role, this.#picker, themeButton(), button("button.quiet", "Sign out", onSignOut))));
    fill(document.body, this.#top, h("div.banners.stack.tight", this.#failure, this.#fallback), this.main, toastArea);
  }

  show(cluster, { name, namespace, params }) {
    this.#top.hidden = false;
    this.#answeredAt = Date.now() / 1000;
    refresh(this.#nav, Object.entries(this.#pages).map(([page, { title }]) =>
      h("a", { href: linkTo(page, { ns: params.ns }), "aria-current": page === name && "page" },
        title, page === "problems" && problemCount(cluster.problems))));
    const names = [...new Set([...cluster.namespaces.map((each) => each.name), namespace])].sort();
    refresh(this.#picker, names.map((value) => h("option", { value }, value)),
      h("option", { value: "" }, "Another…"));
    if (this.#picker.value !== namespace) this.#picker.value = namespace;
    this.#picker.onchange = () => {
      const ns = this.#picker.value || prompt("Name a namespace. It exists once it has a rule.")?.trim();
      if (ns) location.assign(linkTo(name, { ns }));
    };
    refresh(this.#role, cluster.role !== "admin" && badge("plain", "Read-only"));
    refresh(this.#fallback, cluster.fallback && fallbackBanner(cluster));
  }

  showFailure(error) {
    const since = this.#answeredAt ? `What you see is from ${clock(this.#answeredAt)}. ` : "";
    refresh(this.#failure, error && (error.status === 0
      ? notice("bad", "Not live.", `${error.message} ${since}Trying again.`)
      : notice("bad", "This page could not be read.", error.message)));
  }

  askForToken(reason = "") {
    const field = textInput({ label: "Token", type: "password" });
    const onsubmit = (event) => {
      event.preventDefault();
      token.set(field.value);
      this.#onSignIn();
    };
    field.setFault(reason);
    this.#top.hidden = true;
    fill(this.#fallback);
    fill(this.#failure);
    fill(this.main, h("form.card.sign-in.stack", { onsubmit }, brand(), h("h1", "Sign in to the console"),
      h("p.muted", "Use the server's ", h("code", "--admin-token"), ". If it was given none, the token is in the file ",
        h("code", "admin-token"), " in its state directory."),
      field.element, h("button.primary", "Sign in")));
    field.input.focus();
  }
}

function problemCount(problems) {
  const has = (severity) => problems.some((problem) => problem.severity === severity);
  return problems.length > 0 && badge(has("error") ? "bad" : has("warning") ? "warn" : "plain", problems.length);
}

function fallbackBanner({ redis, nodes }) {
  if (redis && !redis.reachable) {
    return notice("warn", "Redis is away.",
      `This server cannot reach ${redis.name}, so it decides alone, within its share of each limit. `,
      "Until Redis is back, figures are this server's only and rules cannot be changed.");
  }
  const alone = nodes.filter((node) => node.mode === "fallback").length;
  return notice("warn", `${alone ? plural(alone, "node") : "A node"} in fallback.`,
    "Redis is not answering in time there, so cluster-wide limits are not exact. ",
    "The Cluster page shows each node's mode.");
}
