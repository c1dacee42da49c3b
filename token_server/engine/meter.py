"""A limit in force on this node: its numbers as Lua takes them, and its counters."""

from collections.abc import Callable, Sequence
from hashlib import blake2s
from typing import Any

from token_server.engine.counter import Counter
from token_server.engine.crowd import Audience, Crowd
from token_server.engine.decision import Reason
from token_server.engine.namespace import Namespace
from token_server.engine.periods import period_starts
from token_server.engine.table import SINGLE_FIELD, Table
from token_server.rules.enums import Kind, OnRedisFailure
from token_server.rules.limits import Algorithm, Limit, Role

Spec = tuple[Any, ...]  # The argument of new_limit in lua/decide.lua.

FIELD_BYTES = 12
MAX_CACHED_COUNTERS = 4096
MAX_SIGHTED = 256
MAX_CACHED_VALUE_BYTES = 256
MAX_CROWD_ROWS = 128
MIN_LEASED_LIMIT = 400  # For each node. One per cent of less is not worth a lease.


class Meter:
    def __init__(
        self,
        limit: Limit,
        count: float,
        tables: Sequence[Table],
        node_id: int,
        watch: Callable[[Meter], None],
    ) -> None:
        self.limit = limit
        self.rule = limit.rule
        self.count = count  # The limit's own, or an exception's.
        self.tables = tables
        self.namespace: Namespace = tables[0].namespace
        self.tally = self.namespace.tally(limit.identity, limit.rule)
        self.refusal_reason = Reason.SYSTEM_OVERLOAD if limit.rule.kind is Kind.SYSTEM else Reason.OVER_LIMIT
        self.counts_slots = limit.algorithm is Algorithm.SLOTS
        self.takes_slot = self.counts_slots and limit.role is not Role.CHECK_ONLY
        self.folds = limit.algorithm not in (Algorithm.SLOTS, Algorithm.PACING)
        self.forms_crowds = self.folds and limit.by_value and tables[0].lane.remote
        # What one of its rows costs Redis, which unpacks and packs every bucket.
        self.weight = 1 + (limit.buckets // 20 if limit.algorithm is Algorithm.WINDOW else 0)
        self.counters: dict[bytes, Counter] = {}
        self.capacity = 0
        self.leases = False
        self._may_lease = (
            limit.algorithm in (Algorithm.WINDOW, Algorithm.CALENDAR) and limit.role is Role.CHARGE
        )
        self._sighted: set[bytes] = set()
        self._crowds: list[Crowd | None] = [None] * len(tables)  # The newest for each table.
        self._shard_mask = len(tables) - 1
        self._node_id = node_id
        self._watch = watch
        self._spec: Spec = ()
        self._clients = 0
        self._period_starts: tuple[int, ...] = (0, 0, 0, 0)

    def counter(self, value: bytes, now: float) -> Counter:
        """The counter for `value`. It may be dropped and made again: usage is not kept in it."""
        if (counter := self.counters.get(value)) is not None:
            return counter
        # Values can be secrets, so only their hash goes further.
        field = blake2s(value).digest()[:FIELD_BYTES]
        table = self.tables[field[0] & self._shard_mask]
        if field not in self._sighted:
            # Most values of a wide spread do not come again soon, and are not worth keeping a counter for.
            self._expect_sightings()
            self._sighted.add(field)
            return Counter(self, table, field, value, False)
        counter = Counter(self, table, field, value, len(value) <= MAX_CACHED_VALUE_BYTES)
        if counter.kept:
            if len(self.counters) >= MAX_CACHED_COUNTERS:
                self._keep_busy(now)
            self.counters[value] = counter
        return counter

    def join_crowd(self, value: bytes, cost: int, ticket: Any, audience: Audience) -> bool:
        """Queue a call for a value that has no counter. If this returns False, use `counter` instead."""
        field = blake2s(value).digest()[:FIELD_BYTES]
        if field in self._sighted:
            return False
        crowd = self._crowds[field[0] & self._shard_mask]
        if crowd is None or not crowd.seats:
            crowd = self._start_crowd(field[0] & self._shard_mask, audience)
        self._sighted.add(field)
        crowd.seats -= 1
        crowd.fields.append(field)
        crowd.values.append(value)
        crowd.costs.append(cost)
        crowd.tickets.append(ticket)
        return True

    def _start_crowd(self, shard: int, audience: Audience) -> Crowd:
        self._expect_sightings()
        table = self.tables[shard]
        crowd = self._crowds[shard] = Crowd(self, table, audience, max(1, MAX_CROWD_ROWS // self.weight))
        table.lane.queue.append(crowd)
        table.lane.crowds.append(crowd)
        return crowd

    def _expect_sightings(self) -> None:
        if not self._sighted:
            self._watch(self)
        elif len(self._sighted) >= MAX_SIGHTED:
            self._forget_sightings()

    def _forget_sightings(self) -> None:
        self._sighted = set()
        self._crowds = [None] * len(self.tables)  # Or a value might join one twice, or out of its turn.

    def single_counter(self) -> Counter:
        return Counter(self, self.tables[0], SINGLE_FIELD, None, True)

    def sweep(self, now: float) -> bool:
        """Forget the values that are not busy, and return whether to sweep again."""
        self._keep_busy(now)
        return bool(self.counters)

    def _keep_busy(self, now: float) -> None:
        self._forget_sightings()
        busy = {value: each for value, each in self.counters.items() if each.demand > 1 and each.is_busy(now)}
        self.counters = busy if len(busy) < MAX_CACHED_COUNTERS * 3 // 4 else {}

    def spec(self, now_ms: float) -> Spec:
        """The limit's numbers as of now. It is the same object for as long as they stay the same."""
        limit = self.limit
        clients = self.namespace.clients if limit.per_client else 1
        if limit.period and not self._period_starts[1] <= now_ms < self._period_starts[2]:
            self._period_starts, self._clients = period_starts(limit.period, limit.timezone, now_ms), 0
        if clients != self._clients:
            self._clients = clients
            self._spec = self._make_spec(self.count * clients, limit.role)
            self.capacity = self._capacity(self.count * clients)
        if self._may_lease and self.tables[0].lane.remote:
            # Until the others know of this node, their leases leave it no part of the one per cent.
            self.leases = (
                self.namespace.announced and self.capacity >= MIN_LEASED_LIMIT * self.namespace.nodes
            )
        elif self._may_lease:
            self.leases = self.capacity >= MIN_LEASED_LIMIT
        return self._spec

    def spec_alone(self, now_ms: float) -> Spec:
        """The numbers to use while Redis is away."""
        spec = self.spec(now_ms)
        if self.limit.on_redis_failure is OnRedisFailure.DENY:
            return self._make_spec(0, self.limit.role)
        if self.limit.on_redis_failure is OnRedisFailure.ALLOW:
            role = Role.CHECK_ONLY if self.limit.role is Role.CHECK_ONLY else Role.COUNT_ONLY
            return self._make_spec(self.count * self._clients, role)
        return spec

    def _make_spec(self, count: float, role: Role) -> Spec:
        limit = self.limit
        extra = (
            self._node_id if self.counts_slots else self._period_starts if limit.period else limit.warm_up_sec
        )
        shape = (limit.window_ms, limit.buckets, role.value, limit.burst, limit.max_wait_ms, extra)
        return (limit.algorithm.value.encode(), limit.warm_up_sec > 0, count, *shape)

    def _capacity(self, count: float) -> int:
        whole = int(count + 1e-7)
        if self.counts_slots or not count:
            return whole
        return max(1, whole) + (self.limit.burst if self.limit.algorithm is Algorithm.TOKEN_BUCKET else 0)
