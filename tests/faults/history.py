"""The record of every decision in a run, and what the guarantees demand of it."""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.faults.form import SCHEDULING_SECONDS

NODES = 3
QUOTA = 30  # An hour, for each value. The nodes ask for a value until it is refused, then take the next.
RATE = 300  # A second. High enough to be leased.
BUCKETS = 10


class Event(NamedTuple):
    node: int
    value: str | None  # None for a call under the rate.
    sent: float  # Epoch seconds, on the clock that Redis reads too.
    answered: float
    allowed: bool
    degraded: bool
    remaining: int | None


def share(room):
    return math.ceil(room / NODES)


def admitted(events, **fields):
    return sum(
        event.allowed and all(getattr(event, name) == wanted for name, wanted in fields.items())
        for event in events
    )


class History:
    def __init__(self, events):
        self.events = events
        self.rate = [event for event in events if event.value is None]
        self.by_value = defaultdict(list)
        for event in events:
            if event.value is not None:
                self.by_value[event.value].append(event)

    def check_quotas(self, forgotten_at=()):
        """`forgotten_at` holds the spans of time in which Redis lost usage."""
        for value, events in self.by_value.items():
            first, last = min(event.sent for event in events), max(event.answered for event in events)
            losses = sum(first <= end and start <= last for start, end in forgotten_at)
            exact = admitted(events, degraded=False)
            assert exact <= QUOTA * (1 + losses), f"never over: {value} got {exact}"
            alone = {event.node for event in events if event.degraded}
            assert admitted(events) <= QUOTA * (1 + losses) + len(alone) * share(QUOTA), events
            if any(not event.allowed for event in events) and not any(event.degraded for event in events):
                assert exact >= QUOTA, f"not under: {value} got {exact}"

    def check_rate(self, forgotten_at=()):
        exact = _windows(event for event in self.rate if not event.degraded)
        shares = share(RATE) * len({event.node for event in self.rate if event.degraded})
        for start, count in _windows(self.rate).items():
            losses = sum(start / BUCKETS <= end and lost <= start / BUCKETS + 1 for lost, end in forgotten_at)
            assert exact[start] <= RATE * (1 + losses), f"never over, in the second from {start / BUCKETS}"
            assert count <= RATE * (1 + losses) + shares

    def check_shares(self, timeouts):
        """Alone, a node may add only its part of the room that it last saw."""
        for node, timeout in enumerate(timeouts):
            for events in _between_late_replies([each for each in self.events if each.node == node], timeout):
                alone = _windows(event for event in events if event.degraded and not event.value)
                assert max(alone.values(), default=0) <= share(RATE), (
                    f"node {node} passed its share of the rate"
                )
                allowances = {}
                for event in (event for event in events if event.value):
                    if not event.degraded:
                        allowances[event.value] = share(event.remaining)
                    elif event.allowed:
                        allowances[event.value] = allowances.get(event.value, share(QUOTA)) - 1
                        assert allowances[event.value] >= 0, f"past its share: {self.by_value[event.value]}"

    def check_answers(self, timeouts):
        for node, timeout in enumerate(timeouts):
            assert self.slowest(node) < timeout + SCHEDULING_SECONDS, f"node {node} was late"
            waits = [
                event.answered - event.sent for event in self.events if event.node == node and event.degraded
            ]
            if len(waits) >= QUOTA:
                assert statistics.median(waits) < timeout / 2, f"node {node} kept waiting for Redis"

    def slowest(self, node):
        return max(event.answered - event.sent for event in self.events if event.node == node)

    def recovery(self, since):
        """Seconds from `since` until the degraded decisions stopped, for a second at least."""
        last = since
        for answered in sorted(event.answered for event in self.events if event.degraded):
            if last < answered < last + 1:
                last = answered
        return last - since

    def overshoot(self):
        """The most by which a value's quota, and a second's rate, were passed, as fractions."""
        quota = max(map(admitted, self.by_value.values()))
        return max(0, quota / QUOTA - 1), max(0, max(_windows(self.rate).values(), default=0) / RATE - 1)


def _between_late_replies(events, timeout):
    """A late reply shows a node usage that is not in the record. The sign of one is that it waits again."""
    stretches = [events[:1]]
    for before, event in itertools.pairwise(events):
        if before.degraded and event.degraded and event.answered - event.sent >= timeout:
            stretches.append([])
        stretches[-1].append(event)
    return stretches


def _windows(events):
    """For each window, by its first bucket, the admitted calls that began and ended inside it."""
    counts = Counter()
    for event in events:
        if event.allowed:
            first, last = int(event.sent * BUCKETS), int(event.answered * BUCKETS)
            counts.update(range(last - BUCKETS + 1, first + 1))
    return counts
