"""One limit for one value, and what the node may decide about it without asking: the hot path."""

from collections.abc import Sequence
from dataclasses import dataclass

from token_server.engine.decision import Decision, Reason, new_decision
lazy from token_server.engine.batch import Ask
lazy from token_server.engine.meter import Meter
lazy from token_server.engine.table import Table

REFUSED, MUST_ASK = -1, -2

WITHIN_LIMIT = Reason.WITHIN_LIMIT

DEMAND_SLOTS_PER_SECOND = 10
BUSY_CALLS_PER_SLOT = 4  # A lease takes two rows, to get and to return.
STILL_BUSY_CALLS = 2
SPARE_CALLS = 32  # A small demand can more than double by chance.
MAX_REMEMBERED_COSTS = 512


@dataclass(slots=True)
class Refusal:
    until: float
    made_at: float
    decision: Decision

    def repeat(self, now: float) -> Decision:
        _, reason, rule, degraded, limit, remaining, retry, reset, _ = self.decision
        age = now - self.made_at
        retry, reset = retry and retry - age, reset and max(0.0, reset - age)
        return new_decision(Decision, (False, reason, rule, degraded, limit, remaining, retry, reset, 0.0))


class Counter:
    __slots__ = (
        "demand",
        "demand_slot",
        "earlier_demand",
        "field",
        "kept",
        "lease_due_by",
        "lease_ends",
        "leased_at_ms",
        "meter",
        "queued",
        "refusals",
        "resets_at",
        "room",
        "table",
        "tokens",
        "usual_cost",
        "value",
    )

    # Set with each lease: when Redis charged it, when the counter will be empty, and what is left beyond it.
    leased_at_ms: float
    resets_at: float
    room: int

    def __init__(self, meter: Meter, table: Table, field: bytes, value: bytes | None, kept: bool) -> None:
        self.meter = meter
        self.table = table
        self.field = field
        self.value = value  # For reports.
        self.kept = kept  # Whether later calls will find it, and so any lease that it has.
        self.tokens = 0  # What is left of the lease.
        self.lease_ends = 0.0
        self.lease_due_by = 0.0  # While a lease is on its way, a second would only replace it.
        self.refusals: dict[int, Refusal] | None = None  # By cost.
        self.queued: Ask | None = None  # The last ask for it that has not been sent.
        self.demand = self.earlier_demand = self.demand_slot = self.usual_cost = 0

    def covers(self, cost: int, now: float) -> bool:
        return cost <= self.tokens and now < self.lease_ends

    def take(self, cost: int, now: float) -> int:
        """Return the tokens that remain after admitting `cost`, or REFUSED, or MUST_ASK."""
        if cost <= self.tokens and now < self.lease_ends:
            self.tokens = left = self.tokens - cost
            self.meter.tally.admitted += 1
            return left + self.room
        if self.refusals and (refusal := self.refusals.get(cost)) and now < refusal.until:
            self.meter.tally.refused += 1
            if self.value is not None:
                self.meter.tally.note_refused(self.value, 1)
            if refusal.decision.degraded:
                self.table.lane.decided_alone += 1
            return REFUSED
        return MUST_ASK

    def decide(self, cost: int, now: float) -> Decision | None:
        """`take`, with the whole decision; None if the store must be asked."""
        remaining = self.take(cost, now)
        if remaining >= 0:
            meter = self.meter
            reset = self.resets_at - now
            fields = (True, WITHIN_LIMIT, meter.rule, False, meter.capacity, remaining, None, reset, 0.0)
            return new_decision(Decision, fields)
        return self.refusals[cost].repeat(now) if remaining == REFUSED and self.refusals else None

    def remember(self, cost: int, refusal: Refusal) -> None:
        kept = self.refusals
        if (
            not kept
            or len(kept) >= MAX_REMEMBERED_COSTS
            or next(iter(kept.values())).until <= refusal.made_at
        ):
            kept = self.refusals = {}
        kept[cost] = refusal

    def lease_wanted(self, cost: int, calls: int, now: float) -> int:
        """Note a trip to the store, and return how many tokens to lease on it."""
        self.usual_cost = (self.usual_cost + cost) // 2 if self.usual_cost else cost
        demand = self._note_demand(cost * calls, now)
        return self._size_lease(demand, now) if demand >= BUSY_CALLS_PER_SLOT * cost else 0

    def renewal_wanted(self, now: float) -> int:
        """How many tokens to lease after the last lease has ended, with no call waiting."""
        demand = self._note_demand(0, now)
        return self._size_lease(demand, now) if demand >= STILL_BUSY_CALLS * self.usual_cost else 0

    def _note_demand(self, tokens: int, now: float) -> int:
        slot = int(now * DEMAND_SLOTS_PER_SECOND)
        if slot != self.demand_slot:
            # A lease taken in one slot is spent in the next, so the following trip can be two later.
            self.earlier_demand = self.demand if slot - self.demand_slot <= 2 else 0
            self.demand, self.demand_slot = 0, slot
        self.demand = demand = self.demand + tokens
        return demand if demand > self.earlier_demand else self.earlier_demand

    def _size_lease(self, demand: int, now: float) -> int:
        if now < self.lease_due_by:
            return 0
        self.lease_due_by = now + 1 / DEMAND_SLOTS_PER_SECOND
        return min(2 * demand + SPARE_CALLS * self.usual_cost, self.meter.capacity)

    def is_busy(self, now: float) -> bool:
        recent = now * DEMAND_SLOTS_PER_SECOND - self.demand_slot < 3
        return recent and max(self.demand, self.earlier_demand) >= STILL_BUSY_CALLS


Check = tuple[Counter, int]  # A counter and what a call costs it.


def decide_at_once(checks: Sequence[Check], now: float) -> Decision | None:
    """Decide a call from leases and remembered refusals alone, if they settle it."""
    covered, tightest = True, checks[0]
    for check in checks:
        counter, cost = check
        if not counter.covers(cost, now):
            if counter.refusals and (refusal := counter.decide(cost, now)) is not None:
                return refusal
            covered = False
        elif covered and counter.tokens + counter.room < tightest[0].tokens + tightest[0].room:
            tightest = check
    if not covered:
        return None
    for check in checks:
        if check is not tightest:
            check[0].tokens -= check[1]
    return tightest[0].decide(tightest[1], now)
