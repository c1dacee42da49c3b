"""Take calls through a node's rules, from a thread or from a task. Every front end of the library uses this."""

import logging
from collections.abc import Awaitable, Callable, Sequence

from token_server.engine.admission import Admission
from token_server.engine.breaker import BreakerChange
from token_server.engine.decision import Decision
from token_server.engine.gate import Call, Gate
from token_server.engine.rulebook import Plan, Rulebook
from token_server.limiter.member import Member
from token_server.store.exchange import Pending, Question
from token_server.store.loops import AsyncWaiter

log = logging.getLogger("token_server")

WAKE_POLL_SECONDS = 0.001
MAX_SIMPLE_COUNT = 1_000_000_000

# A resource's name, or a function that finds the plans of all that a call enters.
Target = str | Callable[[Rulebook, float], Sequence[Plan]]


class Passage:
    def __init__(self, member: Member) -> None:
        self._gates: dict[str, Gate] = {}  # Of the resources that one limit decides alone.
        self.breaker_listeners: list[Callable[[BreakerChange], object]] = []
        self._member = member
        self.node = member.node
        self._waiter = AsyncWaiter()
        self._lock = member.node.lock
        self._now = member.node.clock.now
        self.node.on_install = self._gates.clear

    def ask_simply(self, resource: str, count: int, args: Sequence[object]) -> Decision | Question | None:
        """The hot path, for a call that one counter decides. None means that it must go through `admit`."""
        try:
            gate = self._gates.get(resource)
        except TypeError:
            return None  # It is no name, as the longer way will say.
        if gate is None or type(count) is not int or not 0 < count <= MAX_SIMPLE_COUNT:
            return None
        with self._lock:
            now = self._now()
            counter = gate.single or gate.counter_of(args, now)
            if counter is None:
                return None
            if (decision := counter.decide(count, now)) is not None:
                return decision
            if self.node.closed:
                return None
            question = Question()
            self.node.engine.ask(counter, count, False, question.hear, None)
            return question

    def wait(self, question: Question) -> Decision:
        with self._lock:
            return self.node.exchange.wait(question)

    def wait_async(self, pending: Pending) -> Awaitable[Decision]:
        with self._lock:
            return self._waiter.wait(self.node.exchange, pending)

    def wait_until_awake(self) -> None:
        while self._member.unsettled and self._member.wake():
            self.node.clock.sleep(WAKE_POLL_SECONDS)

    def admit(
        self, target: Target, call: Call, tracked: bool, deadline: float | None = None
    ) -> tuple[Decision, Admission]:
        """Decide a call and wait out any pacing. If it is tracked and allowed, `finish` it afterwards."""
        node = self.node
        if self._member.unsettled:
            self.wait_until_awake()
        admission = None
        try:
            with node.lock:
                admission = self._begin(target, call, tracked, deadline)
                if (decision := admission.decision) is None:
                    decision = node.exchange.wait(admission)
                elif admission.left_work:
                    node.exchange.step()
            if decision.wait:
                node.clock.sleep(decision.wait)
        except BaseException:
            if admission is not None:
                self.finish(admission, None)
            raise
        return self._conclude(decision, admission), admission

    async def admit_async(
        self, target: Target, call: Call, tracked: bool, deadline: float | None = None
    ) -> tuple[Decision, Admission]:
        node = self.node
        while self._member.unsettled and self._member.wake():
            await node.clock.sleep_async(WAKE_POLL_SECONDS)
        with node.lock:
            admission = self._begin(target, call, tracked, deadline)
        try:
            if (decision := admission.decision) is None:
                decision = await self.wait_async(admission)
            if admission.left_work:
                with node.lock:
                    node.exchange.step()
            if decision.wait:
                await node.clock.sleep_async(decision.wait)
        except BaseException:
            self.finish(admission, None)
            raise
        return self._conclude(decision, admission), admission

    def _begin(self, target: Target, call: Call, tracked: bool, deadline: float | None) -> Admission:
        node = self.node
        if node.closed:
            raise RuntimeError("this limiter is closed")
        book, now = node.books[self._member.namespace], node.clock.now()
        plans: Sequence[Plan]
        if not isinstance(target, str):
            plans = target(book, now)
        else:
            plans = (plan := book.plans.get(target) or book.plan(target, now),)
            if plan.only_gate is not None and not self._member.unsettled and target in book.plans:
                self._gates[target] = plan.only_gate
        admission = Admission(book, tracked)
        admission.begin(plans, call, now, deadline)
        return admission

    def _conclude(self, decision: Decision, admission: Admission) -> Decision:
        if admission.changes:
            self._announce(admission)
        if self._member.unsettled and self._member.lacks_stored_rules():
            return decision._replace(degraded=True)
        return decision

    def finish(self, admission: Admission, failed: bool | None) -> None:
        """End a call. `failed` is None if it was cancelled. This never waits for Redis."""
        node = self.node
        if admission.holds_something():
            with node.lock:
                admission.finish(failed, node.clock.now())
                if node.engine.is_busy():
                    node.exchange.step()
            if admission.changes:
                self._announce(admission)

    def _announce(self, admission: Admission) -> None:
        """Listeners run outside the lock, so they may call the limiter."""
        while True:
            try:
                change = admission.changes.popleft()
            except IndexError:
                return
            for listener in self.breaker_listeners:
                try:
                    listener(change)
                except Exception:
                    log.exception("A breaker listener failed")
