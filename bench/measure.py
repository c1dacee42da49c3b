"""The method that every benchmark shares: warm up, alternate, and print medians with their spread."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

OURS = "token-server"
LEVEL_RUNS = 3
LEVEL_GAIN = 1.03

Result = TypeVar("Result")


class Plan(NamedTuple):
    seconds: float
    rounds: int
    max_warm_up: float
    with_peers: bool


class WrongAnswers(Exception):
    """A contestant's answers were wrong, so its speed means nothing."""


def warm_up(rate_over: Callable[[float], float], plan: Plan) -> None:
    """Repeat one-second runs until the last three are no faster than the three before them."""
    deadline = time.monotonic() + plan.max_warm_up
    rates: list[float] = []
    while time.monotonic() < deadline:
        rates.append(rate_over(min(1, plan.max_warm_up)))
        earlier, latest = rates[-2 * LEVEL_RUNS : -LEVEL_RUNS], rates[-LEVEL_RUNS:]
        if len(earlier) == LEVEL_RUNS and statistics.median(latest) < statistics.median(earlier) * LEVEL_GAIN:
            return


def alternate(contestants: Mapping[str, Callable[[], Result]], plan: Plan) -> dict[str, list[Result]]:
    """Let the contestants take turns, so that a change in the machine's speed reaches them all."""
    results: dict[str, list[Result]] = {name: [] for name in contestants}
    for _ in range(plan.rounds):
        for name, run in contestants.items():
            results[name].append(run())
    return results


def spread(figures: Iterable[float], digits: int = 0) -> str:
    figures = sorted(figures)
    median, low, high = (f"{x:,.{digits}f}" for x in (statistics.median(figures), figures[0], figures[-1]))
    return f"{median} ({low}-{high})" if len(figures) > 1 else median


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    """Compare each run with the peer's run of the same round."""
    return spread((a / b for a, b in zip(ours, theirs, strict=True)), 2)


class Table:
    """A Markdown table that prints each row as soon as it is known."""

    def __init__(self, title: str, columns: Mapping[str, int]) -> None:
        self._widths = [max(width, len(heading)) for heading, width in columns.items()]
        print(f"\n{title}\n")
        self.row(*columns)
        self.row(*("-" * width for width in self._widths))

    def row(self, *cells: object) -> None:
        padded = (str(cell).ljust(width) for cell, width in zip(cells, self._widths, strict=True))
        print("|", " | ".join(padded), "|", flush=True)
