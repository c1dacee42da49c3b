"""A node's Prometheus metrics. Every label comes from a rule or a setting, never from a caller."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from token_server.engine.breaker import BreakerState
from token_server.engine.lane import LATENCY_BOUNDS
from token_server.node.figures import label_of
from token_server.node.node import Node
from token_server.node.reporter import is_alone, versions_in_force
from token_server.store.samples import Label

PREFIX = "token_server_"

Labels = tuple[tuple[str, str], ...]
Point = tuple[str, Labels, float]  # What follows the family's name, the labels, and the value.

_OUTCOMES = {
    False: (("outcome", "admitted"), ("outcome", "refused")),
    True: (("outcome", "shadow_admitted"), ("outcome", "shadow_refused")),
}


class Family(NamedTuple):
    name: str
    type: str
    help: str
    points: Sequence[Point]


def gauge(name: str, text: str, values: dict[Labels, float]) -> Family:
    return Family(PREFIX + name, "gauge", text, [("", *item) for item in values.items()])


def counter(name: str, text: str, values: dict[Labels, float]) -> Family:
    return Family(PREFIX + name, "counter", text, [("_total", *item) for item in values.items()])


def families(node: Node) -> Iterator[Family]:
    with node.lock:
        books = node.books.copy()
    versions = versions_in_force(node)
    named: dict[Labels, str] = {(("namespace", name),): name for name in books}
    yield counter("decisions", "Decisions, by the rule that they name.", _decisions(node))
    yield gauge(
        "rules_version",
        "The stored version in force; 0 for none.",
        {labels: versions.get(name, 0) for labels, name in named.items()},
    )
    yield gauge(
        "rules",
        "Rules in force.",
        {labels: sum(map(len, books[name].index.rules.values())) for labels, name in named.items()},
    )
    yield gauge("breakers_open", "Breakers that are open or half open.", _open_breakers(node))
    yield from _redis(node)


def _decisions(node: Node) -> dict[Labels, float]:
    with node.lock:
        tallies = {name: book.namespace.tallies.copy() for name, book in node.books.items()}
    counts: dict[Labels, float] = {}
    for name, of_namespace in tallies.items():
        for identity, tally in of_namespace.items():
            admitted, refused = _labels(name, label_of(tally.rule, identity))
            counts[admitted] = counts.get(admitted, 0) + tally.admitted
            counts[refused] = counts.get(refused, 0) + tally.refused
    return counts


@lru_cache(maxsize=4096)
def _labels(namespace: str, label: Label) -> tuple[Labels, Labels]:
    """Those of the admitted calls, and those of the refused."""
    kind, resource, digits, shadow = label
    common = (("namespace", namespace), ("kind", kind), ("resource", resource), ("rule", digits))
    admitted, refused = _OUTCOMES[shadow]
    return (*common, admitted), (*common, refused)


def _open_breakers(node: Node) -> dict[Labels, float]:
    with node.lock:
        groups = [
            (name, rule.resource, list(breakers.values()))
            for name, book in node.books.items()
            for rule, breakers in book.protections.breakers.items()
        ]
    counts: dict[Labels, float] = {}
    for name, resource, breakers in groups:
        labels = (("namespace", name), ("resource", resource))
        counts[labels] = counts.get(labels, 0) + sum(each.state != BreakerState.CLOSED for each in breakers)
    return counts


def _redis(node: Node) -> Iterator[Family]:
    own: Labels = () if node.namespace is None else (("namespace", node.namespace),)
    lanes = node.engine.remotes
    with node.lock:
        alone, errors, timeouts, seconds = (
            sum(getattr(lane, name) for lane in lanes)
            for name in ("decided_alone", "errors", "timeouts", "latency_sum")
        )
        counts = [sum(lane.latency_counts[n] for lane in lanes) for n in range(len(LATENCY_BOUNDS) + 1)]
    yield gauge("fallback", "1 while this node decides without its Redis.", {own: int(is_alone(node))})
    yield counter("fallback_decisions", "Decisions on cluster-wide rules made without Redis.", {own: alone})
    yield counter("redis_errors", "Connections to Redis that failed.", {own: errors})
    yield counter("redis_timeouts", "Calls that Redis did not answer in time.", {own: timeouts})
    bounds = [*map(str, LATENCY_BOUNDS), "+Inf"]
    points: list[Point] = [
        ("_bucket", (*own, ("le", bound)), count)
        for bound, count in zip(bounds, accumulate(counts), strict=True)
    ]
    points += [("_count", own, sum(counts)), ("_sum", own, seconds)]
    yield Family(PREFIX + "redis_latency_seconds", "histogram", "Round trips of batches to Redis.", points)
