"""One call's way through the rules of one or more resources, from its start to its end."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from token_server.engine.breaker import Breaker
from token_server.engine.counter import Check, Counter, decide_at_once
from token_server.engine.decision import NO_RULE, Decision, Reason
from token_server.engine.engine import Engine
from token_server.engine.gate import Call, Gate
from token_server.engine.namespace import Tally
from token_server.engine.rulebook import Plan, Rulebook
from token_server.rules.enums import AuthorityStrategy
from token_server.rules.limits import Algorithm, Limit, Role

MAX_QUEUE_FOR_SHADOWS = 4096  # Nobody waits for a shadow rule, so nothing else would bound its backlog.
MAX_BORROW_WAIT_MS = 500  # As in lua/algorithms/window.lua.

_NOBODY: frozenset[str] = frozenset()


class Admission:
    """Call `begin`, wait until there is a `decision`, and if the call is `tracked`, `finish` it come what may.

    Only a tracked call holds slots and reports to breakers. Any other is a one-shot check.
    """

    __slots__ = (
        "_book",
        "_breakers",
        "_finished",
        "_hurried",
        "_in_flight",
        "_shadows",
        "_slots",
        "_started",
        "_tracked",
        "changes",
        "decision",
        "wake",
    )

    def __init__(self, book: Rulebook, tracked: bool) -> None:
        self.decision: Decision | None = None
        self.wake: Callable[[Decision], None] | None = None  # Called when the decision arrives later.
        self.changes = book.protections.breaker_changes  # For the caller to announce.
        self._book = book
        self._tracked = tracked
        self._breakers: Sequence[Breaker] = ()
        self._hurried: Sequence[tuple[Limit, float]] = ()  # Paced limits, if the call has a deadline.
        self._shadows: list[list[Check]] = []
        self._slots: list[Counter] = []
        self._finished = self._in_flight = False

    def begin(self, plans: Sequence[Plan], call: Call, now: float, deadline: float | None = None) -> None:
        """Raises ValueError, with nothing held, if the call's arguments cannot be counted.

        A paced call gets no turn that is later than its `deadline`.
        """
        book = self._book
        self._started = now
        guards_system = call.inbound and bool(book.index.system)
        if guards_system:
            plans = (*plans, book.system_plan)
        checks: list[Check] = []
        guarded = guards_system
        for plan in plans:
            guarded = guarded or bool(plan.authorities or plan.breakers)
            for gate in plan.gates_by_origin.get(call.origin, plan.common_gates):
                if self._tracked or not gate.meter.counts_slots:
                    self._add_checks(
                        plan, gate if deadline is None else self._hurry(gate, deadline), call, now, checks
                    )
        if len(plans) > 1:
            checks = list(dict.fromkeys(checks))  # A route and a group can share a name, and so their rules.

        priority = call.priority and (deadline is None or _borrows_in_time(checks, deadline - now))

        if guarded and (refusal := self._screen(plans, call, guards_system, now)) is not None:
            self.decision = refusal
        elif not checks:
            self._hear(checks, self._unlimited(plans) if guarded or self._shadows else NO_RULE)
        elif (decision := _at_once(checks, priority, now)) is not None:
            self._hear(checks, decision)
        else:
            book.engine.ask_all(checks, priority, self._hear, checks)

    def _hurry(self, gate: Gate, deadline: float) -> Gate:
        time_left = deadline - self._started
        gate = gate.waiting_at_most(time_left)
        if gate.limit.algorithm is Algorithm.PACING:
            self._hurried = (*self._hurried, (gate.limit, time_left))
        return gate

    def _add_checks(self, plan: Plan, gate: Gate, call: Call, now: float, checks: list[Check]) -> None:
        limit = gate.limit
        if gate.conditional and not gate.applies_to(call, plan.named_origins.get(limit.rule.kind, _NOBODY)):
            if gate.onlooker is None or limit.entrance != call.entrance:
                return
            gate = gate.onlooker
        if not limit.shadow:
            checks += gate.checks(plan.resource, call, now)
            return
        with suppress(ValueError):  # A shadow rule refuses nothing, not even too many values.
            if shadow := gate.checks(plan.resource, call, now):
                self._shadows.append(shadow)

    def _screen(self, plans: Sequence[Plan], call: Call, guards_system: bool, now: float) -> Decision | None:
        """Apply the rules that count nothing, so that their refusal has nothing to give back."""
        book = self._book
        now_ms = book.engine.local.store_ms(now)
        for plan in plans:
            for rule, origins, tally in plan.authorities:
                if (call.origin in origins) != (rule.strategy is AuthorityStrategy.ALLOW) and _refuses(tally):
                    return Decision(False, Reason.NOT_AUTHORIZED, rule)
        if guards_system:
            for system in book.index.system:
                if book.protections.inbound.exceeds(system, now_ms) and _refuses(book.tally_of(system)):
                    return Decision(False, Reason.SYSTEM_OVERLOAD, system)
        breakers: list[Breaker] = []
        for plan in plans:
            for breaker in plan.breakers:
                if not breaker.refuses(now_ms):
                    breakers += () if breaker in breakers else (breaker,)
                elif _refuses(breaker.tally):
                    return Decision(
                        False, Reason.BREAKER_OPEN, breaker.rule, retry_after=breaker.retry_after(now_ms)
                    )
        if self._tracked:
            self._breakers = breakers
            for breaker in breakers:
                breaker.reserve(self, now_ms)
            if guards_system:
                self._in_flight = True
                book.protections.inbound.in_flight += 1
        return None

    def _unlimited(self, plans: Sequence[Plan]) -> Decision:
        """The decision for a call that has rules, but no counter to pass."""
        tallies = [
            *(breaker.tally for plan in plans for breaker in plan.breakers),
            *(tally for plan in plans for _, _, tally in plan.authorities),
        ]
        if not tallies:
            return Decision(True, Reason.WITHIN_LIMIT)
        tallies[0].admitted += 1
        return Decision(True, Reason.WITHIN_LIMIT, tallies[0].rule)

    def _hear(self, checks: list[Check], decision: Decision) -> None:
        if decision.allowed:
            self._hold(checks, decision)
            for breaker in self._breakers:
                breaker.admit(self)
            for shadow in self._shadows:
                ask_in_shadow(self._book.engine, shadow, self._started, self._hold)
            if decision.rule is not None and checks and _only_counts(checks):
                decision = NO_RULE
        else:
            self._let_go()
            for limit, time_left in self._hurried:
                # If the call's turn is past its deadline, say when the turn is: trying again cannot help.
                if limit.rule is decision.rule and decision.retry_after is not None:
                    turn = decision.retry_after + limit.max_wait_ms / 1000
                    decision = decision._replace(retry_after=turn) if turn > time_left + 1e-6 else decision
        self.decision = decision
        if self.wake is not None:
            self.wake(decision)

    def _hold(self, checks: list[Check], decision: Decision) -> None:
        if self._tracked and decision.allowed:
            for counter, _ in checks:
                if counter.meter.takes_slot:
                    self._slots.append(counter)
            if self._finished:
                self._let_go()

    @property
    def left_work(self) -> bool:
        """Whether it queued something that nobody is waiting for."""
        return bool(self._shadows)

    def holds_something(self) -> bool:
        """Whether `finish` has anything to do."""
        return bool(
            self.decision is None or self._slots or self._breakers or self._in_flight or self._shadows
        )

    def finish(self, failed: bool | None, now: float) -> None:
        """End the call. `failed` is None if it was cancelled or never ran, which is neither an error nor a success."""
        self._finished = True
        if self.decision and (self._breakers or self._in_flight):
            now_ms, took_ms = self._book.engine.local.store_ms(now), (now - self._started) * 1000
            for breaker in self._breakers:
                if failed is not None or breaker.finds_slow(took_ms):  # As when a caller's timeout ends it.
                    breaker.record(self, took_ms, bool(failed), now_ms)
            if self._in_flight and failed is not None:
                self._book.protections.inbound.record(took_ms, now_ms)
        self._let_go()

    def _let_go(self) -> None:
        for breaker in self._breakers:
            breaker.withdraw(self)
        for counter in self._slots:
            counter.table.lane.release_slot(counter)
        self._book.protections.inbound.in_flight -= self._in_flight
        self._breakers, self._slots, self._in_flight = (), [], False


def ask_in_shadow(
    engine: Engine, checks: list[Check], now: float, listener: Callable[[Any, Decision], None]
) -> None:
    """Count a call against a shadow rule, without waiting for the answer."""
    if decide_at_once(checks, now) is None and len(checks[0][0].table.lane.queue) < MAX_QUEUE_FOR_SHADOWS:
        engine.ask_all(checks, False, listener, checks)


def _at_once(checks: list[Check], priority: bool, now: float) -> Decision | None:
    # A remembered refusal does not hold for a call that may borrow.
    if priority and not all(counter.covers(cost, now) for counter, cost in checks):
        return None
    return checks[0][0].decide(checks[0][1], now) if len(checks) == 1 else decide_at_once(checks, now)


def _borrows_in_time(checks: list[Check], seconds: float) -> bool:
    """Whether the next bucket is sure to begin within `seconds`, if it is near enough to borrow from."""
    limits = [counter.meter.limit for counter, _ in checks]
    widest_ms = max(
        (limit.window_ms / limit.buckets / min(1, limit.count or 1) for limit in limits), default=0
    )
    return seconds * 1000 >= min(MAX_BORROW_WAIT_MS, widest_ms)


def _refuses(tally: Tally) -> bool:
    """Count a refusal, and return whether the rule enforces it."""
    tally.refused += 1
    return not getattr(tally.rule, "shadow", False)


def _only_counts(checks: list[Check]) -> bool:
    return checks[0][0].meter.limit.role is Role.COUNT_ONLY and all(
        counter.meter.limit.role is Role.COUNT_ONLY for counter, _ in checks
    )
