"""Draw the headline ratios: python -m bench.chart FIGURES.json > docs/performance.svg"""

import argparse
import json
import math
from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

# A heading and a suite, then each of its loads with a label.
SECTIONS = {
    ("Token server, against Sentinel's", "wire"): {
        "1x1": "1 connection, 1 in flight",
        "64x1": "64 connections, 1 in flight each",
        "1000x1": "1,000 connections, 1 in flight each",
        "16x16": "16 x 16 in flight, one rule",
        "16x16-1000-rules": "16 x 16, 1,000 rules",
        "16x16-at-90%": "16 x 16, at 90% of the limit",
        "16x16-at-110%": "16 x 16, at 110% of the limit",
        "16x16-over-limit": "16 x 16, far over the limit",
        "16x16-100k-values": "16 x 16, 100,000 values",
        "8x128": "8 x 128 in flight",
    },
    ("Library, against the faster of limits and throttled-py", "embedded"): {
        "busy": "a busy rule",
        "new-values": "a new value each call",
        "new-values-200-tasks": "the same from 200 tasks",
    },
}
WIDTH, MARGIN, LEFT, RIGHT, LINE = 720, 16, 270, 640, 24
TICKS = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)
INK, GRID, FASTER, SLOWER = "#1f2328", "#d8dee4", "#4c8dd6", "#d9822b"

Ratio = dict[str, float]  # Its median, low and high.


def ratios(rows: list[dict[str, Any]], labels: dict[str, str]) -> dict[str, Ratio]:
    by_load = {row["load"]: cell for row in rows for name, cell in row.items() if name.startswith("ratio")}
    return {label: by_load[load] for load, label in labels.items() if load in by_load}


def text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, colour: str, width: int = 1) -> str:
    ends = f'x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"'
    return f'<line {ends} stroke="{colour}" stroke-width="{width}"/>'


def shapes(sections: dict[str, dict[str, Ratio]], caption: str) -> Iterator[str]:
    """Bars grow from 1 on a logarithmic scale, so twice as slow is as long as twice as fast."""
    figures = [1, *(figure for bars in sections.values() for bar in bars.values() for figure in bar.values())]
    least, most = min(figures) / 1.1, max(figures) * 1.1

    def x_of(ratio: float) -> float:
        return LEFT + (RIGHT - LEFT) * math.log(ratio / least) / math.log(most / least)

    ticks, y = [tick for tick in TICKS if least <= tick <= most], 0.0
    for heading, bars in sections.items():
        y += LINE * 1.5
        yield text(MARGIN, y - 6, heading, 'font-weight="bold"')
        for tick in ticks:
            yield line(x_of(tick), y + 2, x_of(tick), y + LINE * len(bars) + 6, INK if tick == 1 else GRID)
        for label, bar in bars.items():
            y += LINE
            median, middle = bar["median"], y - 8
            yield text(MARGIN, middle + 5, label)
            yield line(x_of(1), middle, x_of(median), middle, FASTER if median >= 1 else SLOWER, 14)
            yield line(x_of(bar["low"]), middle, x_of(bar["high"]), middle, INK)
            figure = f"{median:.0f}x" if median >= 10 else f"{median:.2f}x"
            yield text(WIDTH - MARGIN, middle + 5, figure, 'text-anchor="end" font-weight="bold"')
    for tick in ticks:
        yield text(x_of(tick), y + LINE, f"{tick:g}x", 'text-anchor="middle"')
    yield text(MARGIN, y + 2 * LINE, caption, 'font-size="12"')


def draw(report: dict[str, Any]) -> str:
    sections = {
        heading: bars
        for (heading, suite), labels in SECTIONS.items()
        if (bars := ratios(report["suites"].get(suite, []), labels))
    }
    if report["faults"] or not sections:
        raise SystemExit("chart: these figures have wrong answers among them, or no ratios to a peer")
    height = round(LINE * (sum(len(bars) + 1.5 for bars in sections.values()) + 2) + MARGIN)
    caption = (
        f"Medians of {report['plan']['rounds']} runs; thin lines span lowest to highest. {report['machine']}."
    )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img"'
            f' viewBox="0 0 {WIDTH} {height}" font-family="system-ui, sans-serif" font-size="13" fill="{INK}">',
            "<title>Decisions a second, as a multiple of the peer's</title>",
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes(sections, f"Decisions a second. {caption}"),
            "</svg>",
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m bench.chart", description=__doc__)
    parser.add_argument("figures", type=Path, help="what `python -m bench --json FILE` wrote")
    print(draw(json.loads(parser.parse_args().figures.read_text())))
