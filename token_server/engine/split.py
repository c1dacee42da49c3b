"""All-or-none for a call whose counters are in several stores: charge each, and give back on a refusal."""

import math
from typing import Any

from token_server.engine.batch import Ask, Listener
from token_server.engine.counter import Check
from token_server.engine.decision import Decision
from token_server.engine.fallback import undo
from token_server.engine.lane import Lane
from token_server.engine.table import Table
from token_server.rules.limits import Role


class SplitCall:
    def __init__(
        self, checks: dict[Lane, list[Check]], priority: bool, listener: Listener, ticket: Any
    ) -> None:
        self._checks = checks
        self._priority = priority
        self._listener = listener
        self._ticket = ticket
        self._local = next((lane for lane in checks if not lane.remote), None)
        self._tables: list[Table] = (
            [counter.table for counter, _ in checks[self._local]] if self._local else []
        )
        self._stages: list[list[Lane]] = []
        self._asks: dict[Lane, Ask] = {}
        self._decisions: dict[Lane, Decision] = {}
        self._waiting: list[tuple[SplitCall, int]] = []  # Refused for tokens that this call may give back.

    def start(self, *, local_first: bool = True) -> None:
        """This process's own limits go first, as their refusal spares Redis a charge and a refund."""
        remotes = [lane for lane in self._checks if lane.remote]
        stages = [[self._local], remotes] if self._local else [remotes]
        self._stages = stages if local_first else stages[::-1]
        self._asks, self._decisions = {}, {}
        self._ask(self._stages.pop(0))

    def _ask(self, lanes: list[Lane]) -> None:
        for lane in lanes:
            ask = self._asks[lane] = Ask(self._checks[lane], self._priority, [(self._hear, lane)])
            ask.counted = False
            lane.queue.append(ask)

    def _hear(self, lane: Lane, decision: Decision) -> None:
        self._decisions[lane] = decision
        if len(self._decisions) < len(self._asks):
            return
        is_local_first = lane is self._local and bool(self._stages)
        if self._stages and all(self._decisions.values()):
            for table in self._tables if is_local_first else ():
                table.tentative[self] = None
            self._ask(self._stages.pop(0))
        elif is_local_first and (holders := [table.tentative for table in self._tables if table.tentative]):
            # The tokens that it lacks may be held by calls that Redis is about to refuse.
            for counter, _ in self._checks[lane]:
                counter.refusals = None
            next(reversed(holders[0]))._waiting.append((self, self._undone()))
        else:
            self._conclude()

    def _undone(self) -> int:
        return sum(table.undone for table in self._tables)

    def _conclude(self) -> None:
        decisions = self._decisions
        lane = min(decisions, key=self._rank)
        allowed, degraded = decisions[lane].allowed, any(each.degraded for each in decisions.values())
        if not allowed:
            for admitted in [each for each in decisions if decisions[each].allowed]:
                undo(self._asks[admitted])
        for table in self._tables:
            if self in table.tentative:
                del table.tentative[self]
                table.undone += not allowed

        wait = max(each.wait for each in decisions.values()) if allowed else 0.0
        decision = decisions[lane]._replace(degraded=degraded, wait=wait)
        tally = self._asks[lane].tally_of(decision)
        tally.admitted += allowed
        tally.refused += not allowed
        self._listener(self._ticket, decision)
        for call, undone in self._waiting:
            if call._undone() == undone:
                call._conclude()
            else:
                call.start(local_first=False)  # So that they all go in one batch, and wait only once.

    def _rank(self, lane: Lane) -> tuple[int, float]:
        """The refusal that lasts longest comes first, then whatever limit has least left."""
        decision = self._decisions[lane]
        if not decision.allowed:
            return 0, -(math.inf if decision.retry_after is None else decision.retry_after)
        only_counts = all(counter.meter.limit.role is Role.COUNT_ONLY for counter, _ in self._checks[lane])
        return 1 + only_counts, decision.remaining or 0
