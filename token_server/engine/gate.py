"""Which counters of one limit a call is charged to."""

from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from token_server.engine.counter import Check, Counter
from token_server.engine.engine import Engine
from token_server.engine.meter import Meter
from token_server.engine.namespace import Namespace
from token_server.rules.compile import count_only, value_bytes
from token_server.rules.enums import Kind
from token_server.rules.limits import Algorithm, Limit, Role
from token_server.rules.parts import ParamItem

# One script checks them all, and must not hold Redis up.
MAX_VALUES_PER_CALL = 1000

_COLLECTIONS = (list, tuple, set, frozenset)


class Request(Protocol):
    def values_of(self, item: ParamItem) -> Sequence[bytes]:
        """What a gateway rule counts this request under: nothing, if the rule leaves it alone."""


class Call(NamedTuple):
    cost: int = 1
    args: Sequence[object] = ()
    origin: str | None = None
    entrance: str | None = None  # Where the call chain began.
    priority: bool = False
    inbound: bool = False
    request: Request | None = None


class Gate:
    def __init__(self, engine: Engine, namespace: Namespace, limit: Limit, *, lasting: bool = True) -> None:
        self._lasting = lasting
        self.limit = limit
        self.meter = engine.meter(namespace, limit, limit.count, lasting)
        self.single = None if limit.by_value else self.meter.single_counter()
        self.conditional = limit.limit_app != "default" or limit.entrance is not None
        # A chain rule counts the calls of every origin, whichever one it limits.
        counts_all = limit.entrance is not None and limit.limit_app != "default"
        counts_all = counts_all and limit.role is Role.CHARGE and limit.algorithm is not Algorithm.PACING
        self.onlooker: Gate | None = Gate(engine, namespace, count_only(limit)) if counts_all else None
        self._engine = engine
        self._exception_meters: dict[float, Meter] = {}
        # As in Sentinel, only a flow rule's calls in flight are compared with the call's count.
        self._ignores_cost = limit.algorithm is Algorithm.SLOTS and limit.rule.kind is not Kind.FLOW
        self._scoped = limit.by_resource or limit.by_origin

    def counter(self, value: bytes, now: float, scope: bytes = b"") -> Counter:
        meter = self.meter_for(value) if self.limit.exceptions else self.meter
        return meter.counter(scope + value, now)

    def meter_for(self, value: bytes) -> Meter:
        """The values that a rule makes exceptions of have a meter for each count."""
        if (count := self.limit.exceptions.get(value)) is None:
            return self.meter
        meters = self._exception_meters
        if count not in meters:
            meters[count] = self._engine.meter(self.meter.namespace, self.limit, count, self._lasting)
        return meters[count]

    def waiting_at_most(self, seconds: float, *, lasting: bool = False) -> Gate:
        """The same counters, for a caller that will not queue for as long as the rule would let it."""
        wait_ms = max(0.0, seconds * 1000)
        if self.limit.algorithm is not Algorithm.PACING or wait_ms >= self.limit.max_wait_ms:
            return self
        return Gate(
            self._engine, self.meter.namespace, replace(self.limit, max_wait_ms=wait_ms), lasting=lasting
        )

    def forget_counters(self) -> None:
        for meter in (self.meter, *self._exception_meters.values()):
            meter.counters = {}

    def applies_to(self, call: Call, named_origins: Container[str]) -> bool:
        limit = self.limit
        if limit.entrance is not None and limit.entrance != call.entrance:
            return False
        if limit.limit_app == "other":
            return bool(call.origin) and call.origin not in named_origins
        return limit.limit_app in ("default", call.origin)

    def checks(self, resource: str, call: Call, now: float) -> list[Check]:
        cost = 1 if self._ignores_cost else call.cost
        if self.single is not None:
            return [(self.single, cost)]
        limit = self.limit
        scope = self.scope(resource, call.origin) if self._scoped else b""
        if limit.param_idx is not None:
            values = _values(_argument(call.args, limit.param_idx))
        elif limit.param_item is not None:
            values = call.request.values_of(limit.param_item) if call.request else ()
        else:
            values = (b"",)
        if len(values) == 1:
            return [(self.counter(values[0], now, scope), cost)]
        return self.checks_for(values, cost, now, scope)

    def counter_of(self, args: Sequence[object], now: float) -> Counter | None:
        """A shortcut for `checks`, where a call's argument is a plain value and picks the counter alone."""
        index = self.limit.param_idx
        if index is None or self._scoped or type(args) is not tuple:
            return None
        argument = _argument(args, index)
        return self.counter(value_bytes(argument), now) if type(argument) in (str, int) else None

    def checks_for(self, values: Sequence[bytes], cost: int, now: float, scope: bytes = b"") -> list[Check]:
        """One check for each distinct value. A repeated value costs once for each copy."""
        if len(values) > MAX_VALUES_PER_CALL:
            raise ValueError(
                f"args holds a collection of {len(values)} values; the most is {MAX_VALUES_PER_CALL}"
            )
        costs: dict[bytes, int] = {}
        for value in values:
            costs[value] = cost if self._ignores_cost else costs.get(value, 0) + cost
        return [(self.counter(value, now, scope), total) for value, total in costs.items()]

    def scope(self, resource: str, origin: str | None) -> bytes:
        """What keeps the values of one resource or origin apart from another's."""
        if not self._scoped:
            return b""
        parts = (resource if self.limit.by_resource else "", origin if self.limit.by_origin else "")
        return b"".join(b"%d:%b" % (len(part), part) for part in map(value_bytes, parts))


def _argument(args: Sequence[object], index: int) -> object:
    return args[index] if -len(args) <= index < len(args) else None


def _values(argument: object) -> Sequence[bytes]:
    if isinstance(argument, _COLLECTIONS):
        return [value_bytes(element) for element in argument if element is not None]
    return () if argument is None else (value_bytes(argument),)
