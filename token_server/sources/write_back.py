"""Decide what to write to Sentinel's flow-rule table, and whether it is safe to. No I/O."""

import collections
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from token_server.rules.fields import java_name
from token_server.rules.models import ClusterConfig, FlowRule

MAX_BASES = 16


class Values(NamedTuple):
    """The columns that we own, which are named as a rule's attributes are."""

    resource: str
    limit_app: str
    grade: int
    strategy: int
    ref_resource: str | None
    count: float  # type: ignore[assignment]
    control_behavior: int
    warm_up_period_sec: int
    max_queueing_time_ms: int


class Entry(NamedTuple):
    values: Values
    row_id: int | None  # None where any row will do.


class Edit(NamedTuple):
    rules: tuple[FlowRule, ...]
    entries: list[Entry]
    bases: tuple[list[Entry], ...]  # The states of the table that the edit's author can have known.


class Changes(NamedTuple):
    updates: list[tuple[list[int], Values]]
    inserts: list[Entry]
    deletes: list[int]


# Each distinct rule, with the ids of its rows in order: every instance of an app may have a copy.
Table = dict[Values, list[int]]

_DEFAULTS = {
    name: None if field.is_required() else field.default for name, field in FlowRule.model_fields.items()
}
_NO_COLUMN = [name for name in _DEFAULTS if name not in (*Values._fields, "cluster_mode", "cluster_config")]


def values_of(fields: Mapping[str, Any]) -> Values:
    """NULL means the default, and so does '', which GaussDB stores as NULL."""
    found = (_DEFAULTS[name] if fields[name] in (None, "") else fields[name] for name in Values._fields)
    return Values._make(int(value) if isinstance(value, int) else value for value in found)


def entries_of(table: Table, *, cluster: bool) -> list[Entry]:
    return [Entry(values, ids[0] if cluster else None) for values, ids in table.items()]


def fields_without_a_column(rule: FlowRule, *, cluster: bool) -> list[str]:
    """Name the fields that would be lost if `rule` were written and read again."""
    lost = [java_name(name) for name in _NO_COLUMN if getattr(rule, name) != _DEFAULTS[name]]
    if rule.duration_in_sec == 1:
        lost.remove("durationInSec")
    if rule.cluster_mode != cluster:
        lost.append(f"clusterMode {'false with' if cluster else 'true without'} cluster=true in the URL")
    elif cluster and rule.cluster_config:
        for name, field in ClusterConfig.model_fields.items():
            if name != "flow_id" and getattr(rule.cluster_config, name) != field.default:
                lost.append(f"clusterConfig.{java_name(name)}")
    return lost


# From the surest sign that a rule is an edit of a row, to the weakest.
_LIKENESS: tuple[Callable[[Values], object], ...] = (
    lambda values: values,
    lambda values: values[: Values._fields.index("count")],
    lambda values: values.resource,
)


def changes(table: Table, entries: Iterable[Entry]) -> Changes:
    """Find the fewest changes that make `table` hold `entries`, so that an edited rule keeps its row."""
    unclaimed = {ids[0]: values for values, ids in table.items()}
    found = Changes([], [], [])

    def claim(row_id: int, values: Values) -> None:
        if (old := unclaimed.pop(row_id)) != values:
            found.updates.append((table[old], values))

    loose = []
    for entry in dict.fromkeys(entries):
        if entry.row_id is None:
            loose.append(entry)
        elif entry.row_id in unclaimed:
            claim(entry.row_id, entry.values)
        else:
            found.inserts.append(entry)
    for likeness in _LIKENESS:
        rows = collections.defaultdict(list)
        for row_id, values in reversed(unclaimed.items()):
            rows[likeness(values)].append(row_id)
        unmatched = []
        for entry in loose:
            if alike := rows.get(likeness(entry.values)):
                claim(alike.pop(), entry.values)
            else:
                unmatched.append(entry)
        loose = unmatched
    found.inserts.extend(loose)
    found.deletes.extend(row_id for values in unclaimed.values() for row_id in table[values])
    return found


def holds(table: Table, entries: Iterable[Entry]) -> bool:
    return not any(changes(table, entries))


class Backlog:
    """The newest edit that is still to be written. It may replace only a state that came before it."""

    def __init__(self, *, cluster: bool) -> None:
        self.edit: Edit | None = None
        self._cluster = cluster
        self._lock = threading.Lock()
        self._previous: tuple[FlowRule, ...] | None = None
        self._bases: collections.deque[list[Entry]] = collections.deque(maxlen=MAX_BASES)

    def add(self, rules: tuple[FlowRule, ...], *, from_table: bool) -> None:
        previous, self._previous = self._previous, rules
        if rules == previous and not from_table:
            return
        entries = self._entries(rules)
        with self._lock:
            if from_table:
                self._bases.clear()
            elif previous is not None:  # The version found at the start may be older than the table.
                self.edit = Edit(rules, entries, tuple(self._bases))
            self._bases.append(entries)

    def allow_replacing(self, rules: tuple[FlowRule, ...]) -> None:
        """Reading a state is not enough: an edit's author knows of it only once it has been published."""
        entries = self._entries(rules)
        with self._lock:
            if entries not in self._bases:
                self._bases.append(entries)

    def _entries(self, rules: tuple[FlowRule, ...]) -> list[Entry]:
        return [Entry(values_of(vars(rule)), rule.flow_id if self._cluster else None) for rule in rules]

    def finish(self, edit: Edit, table: Table | None) -> None:
        """Be done with `edit`, written or not. `table` is what the database holds now, if that is known."""
        with self._lock:
            if self.edit is edit:
                self.edit = None
            if table is not None:
                self._bases.clear()
                self._bases.append(entries_of(table, cluster=self._cluster))
                self._bases.extend([self.edit.entries] if self.edit else [])
