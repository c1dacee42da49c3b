"""The queue for one store: this process's memory, a Redis, or one shard of a Redis Cluster."""

import math
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Sequence
from itertools import islice

from token_server.engine.batch import MORE, PRIORITIZED, Ask, Batch, Row
from token_server.engine.counter import Check, Counter
from token_server.engine.crowd import Crowd
from token_server.engine.store_clock import StoreClock
lazy from token_server.engine.shares import Share
lazy from token_server.engine.table import Table

# Together these keep one script under about 2 ms.
MAX_ASK_ROWS = 128
MAX_ASK_ROWS_WITH_DEBTS = 32  # Each may bring ten rows of debts along.
MAX_CROWDED_CALLS = 256
MAX_ADJUSTMENTS = 256

OVERLAP_FLIGHTS = 2  # Enough batches in flight to keep Redis busy.
RENEWAL_SECONDS = 0.06  # How long a lapsed lease may wait for its turn to be renewed.

LATENCY_BOUNDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 1.0)  # Seconds.


class Lane:
    def __init__(self, shard: int, remote: bool, offset: float) -> None:
        self.shard = shard
        self.remote = remote
        self.clock = StoreClock(offset)
        self.queue: deque[Ask | Crowd] = deque()
        self.crowds: deque[Crowd] = deque()  # Those in the queue.
        self.returns: list[Row] = []  # Tokens to give back.
        self.to_tidy: set[Table] = set()
        self.slots_to_state: dict[tuple[Table, bytes], Counter] = {}
        self.slots_held: dict[tuple[Table, bytes], Counter] = {}
        self.leased: dict[Counter, None] = {}
        self.owing: dict[Share, None] = {}  # Shares with debts that have not been sent.
        self.flights: deque[Batch] = deque()
        self.connected = False
        self.alone = remote  # Whether the node is deciding without the store.
        self.alone_at = -math.inf  # The last time that it was.
        self.decided_alone = 0
        self.late_replies = 0  # In a row.
        self.timeouts = self.errors = 0
        self.latency_counts = [0] * (len(LATENCY_BOUNDS) + 1)  # Replies up to each bound, and beyond.
        self.latency_sum = 0.0

    def store_ms(self, now: float) -> float:
        return round((now + self.clock.offset) * 1e6) / 1e3

    def note_reply(self, batch: Batch, at_ms: float, now: float) -> None:
        batch.ran_after = self.clock.learn(batch.sent_at, at_ms / 1000, now)
        self.latency_counts[bisect_left(LATENCY_BOUNDS, now - batch.sent_at)] += 1
        self.latency_sum += now - batch.sent_at

    def has_work(self) -> bool:
        return bool(self.queue or self.returns or self.slots_to_state or self.owing or self.to_tidy)

    def end_lease(self, counter: Counter) -> None:
        """Send what is left of a lease back."""
        if counter.tokens:
            self.returns.append((counter, -counter.tokens, counter.leased_at_ms))
            counter.demand -= min(counter.tokens, counter.demand)
            counter.tokens = 0
        self.leased.pop(counter, None)

    def suspend_lease(self, counter: Counter) -> None:
        """Spend no more of a lease. It goes back in the same batch as the counter's queued call."""
        counter.lease_ends = -math.inf
        self.leased.pop(counter, None)

    def give_back(self, counter: Counter, tokens: int, at_ms: float) -> None:
        counter.refusals = None
        self.end_lease(counter)
        self.returns.append((counter, -tokens, at_ms))

    def change_slots(self, counter: Counter, change: int) -> None:
        table, field = counter.table, counter.field
        if (held := table.held.get(field, 0) + change) > 0:
            table.held[field], self.slots_held[table, field] = held, counter
        elif table.held.pop(field, None):
            del self.slots_held[table, field]

    def release_slots(self, ask: Ask) -> None:
        for counter, cost in ask.checks:
            if cost and counter.meter.takes_slot:
                self.release_slot(counter)

    def release_slot(self, counter: Counter) -> None:
        self.change_slots(counter, -1)
        if self.remote:
            self.restate_slots(counter)

    def restate_slots(self, counter: Counter) -> None:
        self.slots_to_state[counter.table, counter.field] = counter

    def backlog(self) -> int:
        """How many rows the queue would make, at least."""
        rows = len(self.queue)
        for crowd in self.crowds:
            rows += len(crowd.fields) - 1
        return rows

    def take(self) -> tuple[list[Ask], list[Crowd]]:
        """Take the next batch's worth from the queue."""
        asks, crowds, rows, crowded, queue = [], [], 0, 0, self.queue
        most = MAX_ASK_ROWS_WITH_DEBTS if self.owing and not self.alone else MAX_ASK_ROWS
        ahead = _fields_by_table(self.returns) if self.crowds else None
        while queue and rows < most and crowded < MAX_CROWDED_CALLS:
            entry = queue.popleft()
            if isinstance(entry, Ask):
                asks.append(entry)
                for counter, _ in entry.checks:
                    counter.queued = None
                    rows += counter.meter.weight
                    if ahead is not None:
                        ahead[counter.table].add(counter.field)
                continue
            self.crowds.popleft()
            entry.seats = 0
            # Shares and debts are kept by counter, and the script serves crowds before rows.
            if self.alone or self.owing or (ahead and not ahead[entry.table].isdisjoint(entry.fields)):
                queue.extendleft(reversed(entry.disperse()))
            else:
                crowds.append(entry)
                crowded += len(entry.fields) * entry.meter.weight
        return asks, crowds

    def make_batch(self, asks: list[Ask], now: float, *, alone: bool) -> Batch:
        """Lay out `asks`, with the leases to return before them and to take after."""
        rows: list[Row] = []
        slots: dict[tuple[Table, bytes], Row] = {}
        leases: dict[Counter, Row] = {}
        for ask in asks:
            calls, checks = len(ask.listeners), ask.checks
            more = len(checks)
            for counter, cost in checks:
                more -= 1
                rows.append((counter, cost, MORE if more else PRIORITIZED if ask.priority else calls))
                meter = counter.meter
                if meter.counts_slots:
                    slots.setdefault((counter.table, counter.field), _slots_row(counter))
                    if cost and meter.takes_slot:
                        self.change_slots(counter, 1)  # Until it is refused.
                elif counter.kept:
                    if counter.tokens:
                        self.end_lease(counter)
                    may_lease = meter.leases and cost and not alone and _can_all_lease(checks)
                    if may_lease and (wanted := counter.lease_wanted(cost, calls, now)):
                        leases[counter] = (counter, wanted, meter.namespace.nodes if self.remote else 1)

        if leases and self.remote and len(self.flights) < OVERLAP_FLIGHTS:
            self._renew_others(leases, now)
        returns: list[Row] = []
        if not alone:
            weight = 0
            while self.returns and weight < MAX_ADJUSTMENTS:
                returns.append(self.returns.pop())  # The newest, which are those of these asks.
                weight += returns[-1][0].meter.weight
            while self.slots_to_state and len(slots) < MAX_ADJUSTMENTS:
                key, counter = self.slots_to_state.popitem()
                slots.setdefault(key, _slots_row(counter))
        return Batch(returns, [*slots.values()], asks, rows, [*leases.values()], now)

    def _renew_others(self, leases: dict[Counter, Row], now: float) -> None:
        """Leases all end with the same bucket. Renewing them together spares each counter a trip of its own."""
        for counter in list(islice(self.leased, max(0, MAX_ASK_ROWS - len(leases)))):
            if not 0 < now - counter.lease_ends < RENEWAL_SECONDS or counter.meter.weight > 1:
                break
            self.end_lease(counter)
            if counter.meter.leases and (wanted := counter.renewal_wanted(now)):
                leases[counter] = (counter, wanted, counter.meter.namespace.nodes)


def _fields_by_table(rows: list[Row]) -> defaultdict[Table, set[bytes]]:
    fields = defaultdict(set)
    for counter, _, _ in rows:
        fields[counter.table].add(counter.field)
    return fields


def _slots_row(counter: Counter) -> Row:
    return counter, counter.table.held.get(counter.field, 0), 0


def _can_all_lease(checks: Sequence[Check]) -> bool:
    """A lease saves a trip only if all of a call's counters have one."""
    return len(checks) == 1 or all(counter.kept and counter.meter.leases for counter, _ in checks)
