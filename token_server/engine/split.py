"""All-or-none for a call whose counters are in several stores: charge each, and give back on a refusal."""

from typing import Any

from token_server.engine.batch import Ask, Listener
from token_server.engine.counter import Check
from token_server.engine.decision import Decision
from token_server.engine.fallback import undo
from token_server.engine.lane import Lane


class SplitCall:
    def __init__(
        self, checks: dict[Lane, list[Check]], priority: bool, listener: Listener, ticket: Any
    ) -> None:
        self._unasked = checks
        self._priority = priority
        self._listener = listener
        self._ticket = ticket
        self._asks: dict[Lane, Ask] = {}
        self._decisions: dict[Lane, Decision] = {}

    def start(self) -> None:
        # This process's own limits go first, as their refusal spares Redis a charge and a refund.
        for lane in [lane for lane in self._unasked if not lane.remote] or list(self._unasked):
            ask = self._asks[lane] = Ask(self._unasked.pop(lane), self._priority, [(self._hear, lane)])
            ask.counted = False
            lane.queue.append(ask)

    def _hear(self, lane: Lane, decision: Decision) -> None:
        self._decisions[lane] = decision
        if len(self._decisions) < len(self._asks):
            return
        if self._unasked and decision.allowed:
            self.start()
            return
        decisions = self._decisions
        lane = min(decisions, key=lambda each: _rank(decisions[each]))
        allowed, degraded = decisions[lane].allowed, any(each.degraded for each in decisions.values())
        if not allowed:
            for admitted in [each for each in decisions if decisions[each].allowed]:
                undo(self._asks[admitted])
        wait = max(each.wait for each in decisions.values()) if allowed else 0.0
        decision = decisions[lane]._replace(degraded=degraded, wait=wait)
        tally = next(
            each.meter.tally for each, _ in self._asks[lane].checks if each.meter.rule is decision.rule
        )
        tally.admitted += allowed
        tally.refused += not allowed
        self._listener(self._ticket, decision)


def _rank(decision: Decision) -> tuple[bool, float]:
    if decision.allowed:
        return True, decision.remaining or 0
    return False, -(float("inf") if decision.retry_after is None else decision.retry_after)
