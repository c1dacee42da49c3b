"""Read what is new in a node's tallies."""

import heapq
from collections.abc import Iterator
from operator import itemgetter

from token_server.engine.namespace import Tally
from token_server.node.masking import mask
from token_server.node.node import Node
from token_server.rules.enums import Kind
from token_server.rules.models import GatewayFlowRule, ParamFlowRule, Rule
from token_server.rules.values import value_text
from token_server.store.samples import Counts, Label

VALUES_PER_RULE = 10
VALUES_PER_SAMPLE = 50
COUNTER_DIGITS = 8

_COUNTING_KINDS = (Kind.FLOW, Kind.PARAM_FLOW, Kind.GW_FLOW)


def label_of(rule: Rule, identity: str) -> Label:
    counter = identity[:COUNTER_DIGITS] if rule.kind in _COUNTING_KINDS else ""
    return Label(rule.kind.value, rule.name, counter, getattr(rule, "shadow", False))


class _Reading:
    """How much of a tally has been taken."""

    __slots__ = ("admitted", "label", "refused", "rule", "tally")

    def __init__(self, tally: Tally, identity: str) -> None:
        self.tally = tally
        self.rule = tally.rule
        self.label = label_of(tally.rule, identity)
        self.admitted = self.refused = 0


class Sampler:
    """For one thread."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._readings: dict[str, dict[str, _Reading]] = {}

    def take(self) -> dict[str, Counts]:
        """What was decided since the last call, for each namespace in which anything was."""
        with self._node.lock:
            tallies = {name: book.namespace.tallies.copy() for name, book in self._node.books.items()}
        taken = {name: self._take(self._follow(name, each)) for name, each in tallies.items()}
        return {name: counts for name, counts in taken.items() if counts.rules or counts.values}

    def _follow(self, namespace: str, tallies: dict[str, Tally]) -> list[_Reading]:
        """The readings of `tallies`, and for a last time those of rules that are gone."""
        before, now = self._readings.get(namespace, {}), {}
        for identity, tally in tallies.items():
            reading = before.get(identity)
            if reading is None or reading.tally is not tally:
                reading = _Reading(tally, identity)
            else:
                del before[identity]
                if reading.rule is not tally.rule:
                    reading.rule, reading.label = tally.rule, label_of(tally.rule, identity)
            now[identity] = reading
        self._readings[namespace] = now
        return [*now.values(), *before.values()]

    def _take(self, readings: list[_Reading]) -> Counts:
        rules: list[tuple[Label, int, int]] = []
        for reading in readings:
            admitted, refused = reading.tally.admitted, reading.tally.refused
            if admitted != reading.admitted or refused != reading.refused:
                rules.append((reading.label, admitted - reading.admitted, refused - reading.refused))
                reading.admitted, reading.refused = admitted, refused
        most = heapq.nlargest(VALUES_PER_SAMPLE, self._take_values(readings), key=itemgetter(2))
        return Counts(rules, [(each.label, *_show(each.rule, value), calls) for each, value, calls in most])

    def _take_values(self, readings: list[_Reading]) -> Iterator[tuple[_Reading, bytes, int]]:
        if not (refusing := [reading for reading in readings if reading.tally.refused_values]):
            return
        with self._node.lock:
            taken = [(reading, reading.tally.refused_values) for reading in refusing]
            for reading in refusing:
                reading.tally.refused_values = {}
        for reading, values in taken:
            rule = reading.rule
            if isinstance(rule, ParamFlowRule) or (isinstance(rule, GatewayFlowRule) and rule.param_item):
                for value, calls in heapq.nlargest(VALUES_PER_RULE, values.items(), key=itemgetter(1)):
                    yield reading, value, calls


def _show(rule: Rule, value: bytes) -> tuple[str, bool]:
    if getattr(rule, "regex", False):
        value = _without_scope(value)
    return (value_text(value), False) if getattr(rule, "show_values", False) else (mask(value), True)


def _without_scope(value: bytes) -> bytes:
    """Undo `Gate.scope`. What was cut short within its scope leaves nothing."""
    for _ in ("resource", "origin"):
        length, colon, rest = value.partition(b":")
        value = rest[int(length) :] if colon and length.isdigit() else b""
    return value
