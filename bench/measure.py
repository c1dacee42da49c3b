"""The method that every benchmark shares: warm up, alternate, and print medians with their spread."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

OURS = "token-server"
LEVEL_RUNS = 3
LEVEL_GAIN = 1.03
BRIEF_ROUNDS = 3
PYTHON_WARM_UP = 2  # Seconds. There is no compiler to wait for, only caches to fill.


class Plan(NamedTuple):
    seconds: float
    rounds: int
    max_warm_up: float
    with_peers: bool

    def brief(self) -> Self:
        """For figures that are no headline."""
        return self._replace(rounds=min(self.rounds, BRIEF_ROUNDS))

    def without_jvm(self) -> Self:
        return self._replace(max_warm_up=min(self.max_warm_up, PYTHON_WARM_UP))

    def scaled(self, factor: float) -> Self:
        return self._replace(seconds=self.seconds * factor)


class WrongAnswers(Exception):
    """A contestant's answers were wrong, so its speed means nothing."""


faults: list[str] = []


@contextlib.contextmanager
def going_on() -> Iterator[None]:
    """Note wrong answers, which fail the benchmark at its end, and go on to the next load."""
    try:
        yield
    except WrongAnswers as fault:
        print(f"WRONG: {fault}", flush=True)
        faults.append(str(fault))


def warm_up(rate_over: Callable[[float], float], plan: Plan) -> None:
    """Repeat one-second runs until the last three are no faster than the three before them."""
    deadline = time.monotonic() + plan.max_warm_up
    rates: list[float] = []
    while time.monotonic() < deadline:
        rates.append(rate_over(min(1, plan.max_warm_up)))
        earlier, latest = rates[-2 * LEVEL_RUNS : -LEVEL_RUNS], rates[-LEVEL_RUNS:]
        if len(earlier) == LEVEL_RUNS and statistics.median(latest) < statistics.median(earlier) * LEVEL_GAIN:
            return
    if len(rates) >= 2 * LEVEL_RUNS:
        print(f"NOTE: a contestant of the next load was still gaining speed after {len(rates)} s of warm-up.")


def alternate[Result](contestants: Mapping[str, Callable[[], Result]], plan: Plan) -> dict[str, list[Result]]:
    """Let the contestants take turns, so that a change in the machine's speed reaches them all."""
    results: dict[str, list[Result]] = {name: [] for name in contestants}
    for _ in range(plan.rounds):
        for name, run in contestants.items():
            results[name].append(run())
    return results


class Spread(str):
    """A median with its lowest and highest, as text that keeps its figures for the JSON report."""

    figures: dict[str, float]


def spread(figures: Iterable[float], digits: int = 0) -> Spread:
    figures = sorted(figures)
    summary = {"median": statistics.median(figures), "low": figures[0], "high": figures[-1]}
    median, low, high = (f"{x:,.{digits}f}" for x in summary.values())
    text = Spread(f"{median} ({low}-{high})" if len(figures) > 1 else median)
    text.figures = summary
    return text


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> Spread:
    """Compare each run with the peer's run of the same round."""
    return spread((a / b for a, b in zip(ours, theirs, strict=True)), 2)


class Table:
    """A Markdown table that prints each row as soon as it is known."""

    printed: ClassVar[list[dict[str, object]]] = []  # The rows of all tables, by heading.

    def __init__(self, title: str, columns: Mapping[str, int]) -> None:
        self._widths = [max(width, len(heading)) for heading, width in columns.items()]
        self._headings = list(columns)
        print(f"\n{title}\n")
        self._print(*columns)
        self._print(*("-" * width for width in self._widths))

    def row(self, *cells: object) -> None:
        self._print(*cells)
        named = zip(self._headings, cells, strict=True)
        self.printed.append({name: getattr(cell, "figures", cell) for name, cell in named if cell != ""})

    def _print(self, *cells: object) -> None:
        padded = (str(cell).ljust(width) for cell, width in zip(cells, self._widths, strict=True))
        print("|", " | ".join(padded), "|", flush=True)
