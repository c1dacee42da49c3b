// Admitted and refused calls a second, against the limit.

import uPlot from "../../vendor/uplot/uPlot.esm.js";
import { clock, compact, number } from "../format.js";
import { h, refresh } from "../ui/dom.js";

const LINES = [
  { key: "admitted", label: "Admitted", tone: "good", fill: true },
  { key: "refused", label: "Refused", tone: "bad", fill: true },
  { key: "shadowRefused", label: "Shadow would refuse", tone: "shadow" },
  { key: "limit", label: "Limit", tone: "plain", dash: [5, 4] },
];
const FONT = "11px Inter, system-ui, sans-serif";
const HALF_LABEL_PX = 22;

/** A label at the right edge would be cut off, so it waits until it has moved in. */
const timeLabels = (plot, ticks) =>
  ticks.map((tick) => (plot.valToPos(tick, "x") < plot.bbox.width / uPlot.pxRatio - HALF_LABEL_PX ? clock(tick) : ""));

export class TrafficChart {
  element = h("div.chart", { role: "img" });
  legend = h("div.legend");
  #swatch = h("i", { hidden: true });
  #plot = null;
  #figures = null;

  constructor(signal) {
    const observer = new ResizeObserver(() => this.#plot?.setSize(this.#size()));
    observer.observe(this.element);
    this.element.append(this.#swatch);
    addEventListener("themechange", () => this.#plot?.redraw(false), { signal });
    signal.addEventListener("abort", () => {
      observer.disconnect();
      this.#plot?.destroy();
    });
  }

  /** Draw the last `seconds` of `figures`. */
  show(figures, seconds) {
    const { start, series, totals, limitPerSecond } = (this.#figures = figures);
    const times = series.admitted.map((_, position) => start + position);
    const values = { ...series, limit: times.map(() => limitPerSecond) };
    // A line that never leaves zero would only hide the others.
    const lines = LINES.map(({ key }) => (totals[key] === 0 ? times.map(() => null) : values[key]));
    this.#plot ??= new uPlot(this.#options(), [], this.element);
    this.#plot.setData([times, ...lines].map((line) => line.slice(-seconds)));
    this.element.ariaLabel =
      `Calls a second. ${number(totals.admitted)} admitted and ${number(totals.refused)} refused.`;
    this.#showLegend();
  }

  /** Under the pointer, that second's figures; otherwise only the lines' names. */
  #showLegend() {
    const { data, cursor } = this.#plot;
    const { totals, limitPerSecond } = this.#figures;
    const at = cursor.idx ?? null;
    const isDrawn = { shadowRefused: totals.shadowRefused > 0, limit: limitPerSecond !== null };
    refresh(this.legend, at !== null && h("span", clock(data[0][at])), LINES.map(({ key, label, tone }, position) => {
      const value = key === "limit" ? limitPerSecond : at === null ? null : (data[position + 1][at] ?? 0);
      return (isDrawn[key] ?? true) && h(`span.key.${tone}`, label, value !== null && ` ${number(value)}`);
    }));
  }

  #size() {
    return { width: this.element.clientWidth, height: this.element.clientHeight };
  }

  /** A canvas cannot read the theme's variables, so an element resolves them, on every draw. */
  #colour(variable, tone = "", opacity = 1) {
    return () => {
      this.#swatch.className = tone;
      this.#swatch.style.color = `var(${variable})`;
      return getComputedStyle(this.#swatch).color.replace(")", `, ${opacity})`);
    };
  }

  #options() {
    const axis = { stroke: this.#colour("--muted"), font: FONT, ticks: { show: false } };
    return {
      ...this.#size(),
      padding: [10, 8, 0, 0],
      legend: { show: false },
      cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
      hooks: { setCursor: [() => this.#plot && this.#showLegend()] },
      scales: { y: { range: (_, low, high) => [0, Math.max(4, (high ?? 0) * 1.12)] } },
      axes: [
        { ...axis, size: 28, space: 70, grid: { show: false }, values: timeLabels },
        { ...axis, size: 46, space: 40, grid: { stroke: this.#colour("--line"), width: 1 },
          values: (_, ticks) => ticks.map(compact) },
      ],
      series: [{}, ...LINES.map(({ tone, fill, dash }) => ({
        stroke: this.#colour("--tone", tone),
        fill: fill ? this.#colour("--tone", tone, 0.1) : undefined,
        width: dash ? 1.25 : 1.75,
        dash: dash?.map((length) => length * devicePixelRatio),
        points: { show: false },
      }))],
    };
  }
}
