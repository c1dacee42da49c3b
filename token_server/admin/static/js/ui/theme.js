// Light or dark: the system's choice, until the reader makes their own.

import { svg } from "./dom.js";
import { button } from "./parts.js";

const root = document.documentElement;
const system = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (system.matches ? "dark" : "light");

function apply() {
  root.dataset.theme = localStorage.getItem("theme") ?? systemTheme();
  dispatchEvent(new Event("themechange"));
}

function toggle() {
  const wanted = root.dataset.theme === "dark" ? "light" : "dark";
  if (wanted === systemTheme()) localStorage.removeItem("theme");
  else localStorage.setItem("theme", wanted);
  apply();
}

export function themeButton() {
  const icon = svg("svg", { viewBox: "0 0 20 20", "aria-hidden": "true" },
    svg("circle", { cx: 10, cy: 10, r: 7.5 }), svg("path", { d: "M10 2.5a7.5 7.5 0 0 1 0 15z", fill: "currentColor" }));
  const label = "Switch between light and dark";
  return button("button.quiet", icon, toggle, { "aria-label": label, title: label });
}

system.addEventListener("change", apply);
apply();
