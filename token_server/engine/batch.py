"""Calls that need a store, and the batches in which they go to it. lua/decide.lua describes the rows."""

import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

from token_server.engine.counter import Check, Counter
from token_server.engine.decision import Decision
from token_server.engine.namespace import Tally
lazy from token_server.engine.crowd import Crowd
lazy from token_server.engine.shares import Share
lazy from token_server.engine.table import Table

ROW = 5
GRANTED, ROOM, TIME, EMPTY_AT, STATE = range(ROW)  # The columns of an answer.
MORE, PRIORITIZED = 0, -1
ANY_TIME, NEVER = 0, -1

Row = tuple[Counter, int, float]  # The counter, tokens and detail.
Listener = Callable[[Any, Decision], None]


class Ask:
    """One call, or equal ones in a row, all of whose counters are in one lane."""

    __slots__ = ("admitted", "at_ms", "checks", "counted", "degraded", "doubted", "listeners", "priority")

    # Set when it is decided, so that it can be undone.
    admitted: int
    at_ms: float
    degraded: bool

    def __init__(
        self, checks: Sequence[Check], priority: bool, listeners: list[tuple[Listener, Any]]
    ) -> None:
        self.checks = checks
        self.priority = priority
        self.listeners = listeners  # One for each call, with the ticket to hand back to it.
        self.counted = True  # Whether its decisions go into the tallies.
        self.doubted: Batch | None = None  # An unanswered batch that may have charged it in Redis.

    def tally_of(self, decision: Decision) -> Tally:
        return next(each.meter.tally for each, _ in self.checks if each.meter.rule is decision.rule)


class Batch:
    __slots__ = (
        "adjustments",
        "asks",
        "crowds",
        "due_at",
        "leases",
        "overdue",
        "ran_after",
        "returns",
        "rows",
        "sent_at",
        "shares",
        "tables",
        "to_tidy",
    )

    def __init__(
        self,
        returns: list[Row],
        slots: list[Row],
        asks: list[Ask],
        rows: list[Row],
        leases: list[Row],
        now: float,
    ) -> None:
        self.asks = asks
        self.returns = returns
        self.rows = returns + slots + rows + leases
        self.adjustments = len(returns) + len(slots)
        self.leases = len(leases)
        self.sent_at = now  # Before it was sent.
        self.ran_after = now  # The store is known to have read its clock no earlier.
        self.due_at = math.inf  # The driver sets this once it has been, so that its own delays do not count.
        self.overdue = False  # Its asks have been decided without it.
        self.crowds: Sequence[Crowd] = ()
        self.tables: Collection[Table] = ()
        self.to_tidy: Collection[Table] = ()
        self.shares: list[Share] = []  # Those with debts that it carries.

    def disperse_crowds(self) -> None:
        """Put the crowds' calls ahead of the other asks, as if they had been sent that way."""
        asks = [ask for crowd in self.crowds for ask in crowd.disperse()]
        self.rows[self.adjustments : self.adjustments] = [(*ask.checks[0], 1) for ask in asks]
        self.asks, self.crowds = asks + self.asks, ()
        self.tables = {row[0].table for row in self.rows}
