"""Read, refund and reset the usage of a resource or of one value. These block for a trip to Redis."""

from typing import NamedTuple

from token_server.engine.batch import ANY_TIME
from token_server.engine.counter import Counter
from token_server.engine.gate import Call, Gate
from token_server.node.node import Node
from token_server.rules.compile import MAX_TOKENS, value_bytes
from token_server.rules.limits import Algorithm, Role
from token_server.rules.models import Rule
from token_server.store.errors import StoreError
from token_server.store.exchange import Question


class Usage(NamedTuple):
    rule: Rule
    used: int
    limit: int
    remaining: int
    reset_after: float | None  # Seconds until all of the limit is free again.


class Quotas:
    """With a `value` these act on the per-value rules, and without on the others.

    With an `origin` they leave out the rules that do not apply to it. They raise StoreError while a
    cluster-wide rule's Redis is away, as a guess is no use to a bill.
    """

    def __init__(self, node: Node, namespace: str) -> None:
        self._node = node
        self._namespace = namespace

    def usage(self, resource: str, value: object = None, origin: str | None = None) -> list[Usage]:
        with self._node.lock:
            counters = self._counters(resource, value, origin)
            # Pacing and warm-up have a rate, but no fixed amount to use up.
            limits = ((counter, counter.meter.limit) for counter in counters)
            return self._read(
                [
                    c
                    for c, limit in limits
                    if limit.algorithm is not Algorithm.PACING and not limit.warm_up_sec
                ]
            )

    def refund(self, resource: str, count: int, value: object = None, origin: str | None = None) -> None:
        with self._node.lock:
            counters = self._counters(resource, value, origin)
            self._require_selection(bool(counters), resource, value)
            self._give_back(counters, count)

    def reset(self, resource: str, value: object = None, origin: str | None = None) -> None:
        """With no `value` and no `origin`, every value is reset too."""
        with self._node.lock:
            gates = self._gates(resource, origin) if value is None else []
            many = [
                gate for gate in gates if _counts_values(gate) or (gate.limit.by_origin and origin is None)
            ]
            if any(gate.limit.by_resource for gate in many):
                raise ValueError(
                    f"a regex rule counts the values of {resource!r} with others'; reset one value at a time"
                )
            counters = self._counters(resource, value, origin)
            self._require_selection(bool(counters or many), resource, value)
            self._give_back(counters, MAX_TOKENS)
        for gate in many:
            self._drop_values(gate)

    def _require_selection(self, found: bool, resource: str, value: object) -> None:
        """A resource with no limits has nothing to give back. One whose limits were missed has."""
        gates = self._gates(resource, None)
        if not found and gates:
            if any(_counts_values(gate) == (value is not None) for gate in gates):
                raise ValueError(f"origin must name a caller that the limits of {resource!r} apply to")
            problem = (
                "must be given, as all its limits are per value"
                if value is None
                else "is not counted by its limits"
            )
            raise ValueError(f"value, for {resource!r}, {problem}")

    def _gates(self, resource: str, origin: str | None) -> list[Gate]:
        if (book := self._node.books.get(self._namespace)) is None:
            return []
        plan = book.plan(resource, self._node.clock.now())
        return [
            gate
            for gate in plan.gates
            if gate.limit.role is Role.CHARGE
            and (
                origin is None
                or gate.applies_to(
                    Call(origin=origin, entrance=gate.limit.entrance),
                    plan.named_origins.get(gate.limit.rule.kind, frozenset()),
                )
            )
        ]

    def _counters(self, resource: str, value: object, origin: str | None) -> list[Counter]:
        if isinstance(value, list | tuple | set | frozenset):
            raise ValueError("value must be one value; a collection's elements are counted one by one")
        text, now = b"" if value is None else value_bytes(value), self._node.clock.now()
        return [
            gate.single or gate.counter(text, now, gate.scope(resource, origin))
            for gate in self._gates(resource, origin)
            if _counts_values(gate) == (value is not None)
            and (origin is not None or not gate.limit.by_origin)
        ]

    def _give_back(self, counters: list[Counter], tokens: int) -> None:
        counters = [counter for counter in counters if not counter.meter.counts_slots]
        self._require_redis(any(counter.table.lane.alone for counter in counters), "nothing was changed")
        for counter in counters:
            counter.table.lane.give_back(counter, tokens, ANY_TIME)
        self._read(counters, "the change may not have reached it; check the usage before trying again")

    def _read(self, counters: list[Counter], consequence: str = "the usage is unknown") -> list[Usage]:
        usages = []
        for counter in counters:
            question = Question()
            self._node.engine.peek(counter, question.hear)
            decision = self._node.exchange.wait(question)
            self._require_redis(decision.degraded, consequence)
            limit, room = decision.limit or 0, decision.remaining or 0
            usages.append(Usage(counter.meter.rule, limit - room, limit, max(0, room), decision.reset_after))
        return usages

    def _drop_values(self, gate: Gate) -> None:
        node = self._node
        with node.lock:
            node.engine.end_leases(gate.meter.namespace)
            node.exchange.drain(node.engine.timeout)
        for table in gate.meter.tables:
            if node.home and table.lane.remote and not gate.meter.counts_slots:
                keys = node.home.keys.counters(self._namespace, table.identity, table.shard, table.by_value)
                with node.home.errors():
                    node.home.client(keys[0]).unlink(*keys)
            with node.lock:
                table.forget()
                gate.forget_counters()

    @staticmethod
    def _require_redis(away: bool, consequence: str) -> None:
        if away:
            raise StoreError(f"Redis is away, so {consequence}")


def _counts_values(gate: Gate) -> bool:
    return gate.limit.param_idx is not None or gate.limit.param_item is not None
