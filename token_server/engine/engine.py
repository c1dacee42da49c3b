"""Take calls to the stores that count them, in batches, and decide alone when Redis does not answer."""

import secrets
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from token_server.engine import fallback, shares
from token_server.engine.answers import Answer
from token_server.engine.batch import Ask, Batch, Listener
from token_server.engine.counter import Check, Counter, decide_at_once
from token_server.engine.crowd import Crowd, CrowdAnswer
from token_server.engine.lane import OVERLAP_FLIGHTS, RENEWAL_SECONDS, Lane
from token_server.engine.meter import Meter
from token_server.engine.namespace import Namespace
from token_server.engine.runtime import Runtime
from token_server.engine.split import SplitCall
from token_server.engine.store_clock import StoreClock
from token_server.engine.table import MAX_VALUES_PER_LIMIT, SHARDS, Table
from token_server.rules.limits import Algorithm, Limit

TICK = 0.025
SWEEP_EVERY = 0.5
SWEEPS_PER_TICK = 100
STATE_SLOTS_EVERY = 1.0
BRIEF_WINDOW_MS = 60_000

# Calls wait for the batch ahead of them unless enough have gathered to keep Redis busy meanwhile,
# or it holds no calls, or it is taking this share of the timeout.
OVERLAP_ASKS = 48
PATIENCE = 1 / 8


class Engine:
    """Not thread-safe: its driver holds a lock. `now` is in seconds on a clock that never steps back."""

    def __init__(self, remote_lanes: int, timeout: float, wall_offset: Callable[[], float]) -> None:
        """`remote_lanes` is 0 without Redis, 1 for one Redis, and SHARDS for a Redis Cluster."""
        self.timeout = timeout
        self.node_id = secrets.randbits(48)
        self.local = Lane(0, remote=False, offset=wall_offset())
        self.remotes = [Lane(shard, remote=True, offset=wall_offset()) for shard in range(remote_lanes)]
        self.namespaces: dict[str, Namespace] = {}
        self.others: dict[str, tuple[int, int]] = {}  # Other nodes and their clients, in every namespace.
        self.tables: WeakValueDictionary[tuple[str, str, int], Table] = WeakValueDictionary()
        self._runtime = Runtime()
        self._wall_offset = wall_offset
        self._watched: dict[Table | Meter, None] = {}  # Whatever holds something that will run out.
        self._to_sweep: deque[Table | Meter] = deque()
        self._tick_at = self._sweep_at = self._state_slots_at = 0.0

    def namespace(self, name: str) -> Namespace:
        if name not in self.namespaces:
            nodes, clients = self.others.get(name, (0, 0))
            self.namespaces[name] = Namespace(name, other_nodes=nodes, other_clients=clients)
        return self.namespaces[name]

    def meter(self, namespace: Namespace, limit: Limit, count: float, lasting: bool) -> Meter:
        """A meter that is not `lasting` serves one call, and needs no sweeping."""
        remote = limit.cluster and bool(self.remotes)
        spread = remote and limit.by_value and (len(self.remotes) > 1 or not _is_brief(limit))
        shards = range(SHARDS) if spread else [int(limit.identity[:2], 16) % SHARDS]
        most_values = MAX_VALUES_PER_LIMIT // len(shards) if limit.by_value else 1
        tables = [self._table(namespace, limit.identity, shard, most_values, remote) for shard in shards]
        watch = self._watched.setdefault if lasting else lambda _: None
        return Meter(limit, count, tables, self.node_id, watch)

    def _table(
        self, namespace: Namespace, identity: str, shard: int, most_values: int, remote: bool
    ) -> Table:
        key = (namespace.name, identity, shard)
        if (table := self.tables.get(key)) is None:
            lane = self.remotes[shard % len(self.remotes)] if remote else self.local
            table = self.tables[key] = Table(namespace, identity, shard, most_values, lane)
        return table

    def inherit(self, parent: Engine) -> None:
        """After a fork, keep what the parent knew of the cluster, so that a spent quota stays spent."""
        for lane, parents in zip(self.remotes, parent.remotes, strict=True):
            lane.clock = StoreClock(parents.clock.offset)
        for name, namespace in parent.namespaces.items():
            self.namespace(name).other_nodes = namespace.other_nodes + namespace.announced
            self.namespace(name).other_clients = namespace.other_clients + namespace.own_clients
        for old in list(parent.tables.values()):
            if old.lane.remote and (old.states or old.older):
                namespace = self.namespace(old.namespace.name)
                table = self._table(namespace, old.identity, old.shard, old.most_values, True)
                table.states, table.ends = old.states, old.ends
                table.older, table.older_ends = old.older, old.older_ends
                self._watched[table] = None

    def ask(self, counter: Counter, cost: int, priority: bool, listener: Listener, ticket: Any) -> None:
        """Queue a call under one limit. `listener` is called with `ticket` and the decision."""
        last = counter.queued
        if last is not None and not priority and last.checks[0][1] == cost:
            last.listeners.append((listener, ticket))
            return
        ask = Ask(((counter, cost),), priority, [(listener, ticket)])
        counter.queued = ask if counter.meter.folds and not priority else None
        lane = counter.table.lane
        if counter.tokens:
            lane.suspend_lease(counter)  # Or later calls would overtake this one.
        lane.queue.append(ask)

    def ask_all(self, checks: Sequence[Check], priority: bool, listener: Listener, ticket: Any) -> None:
        """Queue a call that is to be charged to all of its checks or to none."""
        if len(checks) == 1:
            return self.ask(*checks[0], priority, listener, ticket)
        by_lane: dict[Lane, list[Check]] = {}
        for check in checks:
            check[0].queued = None
            by_lane.setdefault(check[0].table.lane, []).append(check)
        if len(by_lane) > 1:
            return SplitCall(by_lane, priority, listener, ticket).start()
        return checks[0][0].table.lane.queue.append(Ask(checks, priority, [(listener, ticket)]))

    def peek(self, counter: Counter, listener: Listener) -> None:
        """Queue a question that takes nothing. Its decision's `remaining` is negative for an overdraft."""
        ask = Ask(((counter, 0),), False, [(listener, None)])
        ask.counted, counter.queued = False, None
        counter.table.lane.queue.append(ask)

    def is_busy(self) -> bool:
        """Whether anything is queued, or is waiting for Redis."""
        for lane in self.remotes:
            if lane.queue or lane.flights or lane.slots_to_state:
                return True
        return bool(self.local.queue)

    def end_leases(self, namespace: Namespace | None = None) -> None:
        for lane in (self.local, *self.remotes):
            for counter in [each for each in lane.leased if namespace in (None, each.meter.namespace)]:
                lane.end_lease(counter)

    def decide_here(self, now: float) -> None:
        """Decide every queued call that is not waiting for Redis."""
        if now >= self._tick_at:
            self._tick(now)
        local = self.local
        while local.queue or local.returns:
            if batch := self._next_batch(local, now):
                now_ms = local.store_ms(now)
                answer = Answer(local, batch, self._runtime.decide(batch, now, now_ms), now_ms, now)
                answer.take_leases()
                answer.deliver()
        for lane in self.remotes:
            while lane.alone and lane.queue:
                self._decide_alone(lane, self._take(lane, now)[0], now)
        if self.has_work_here():  # A listener asked for more.
            self.decide_here(now)

    def has_work_here(self) -> bool:
        if self.local.queue or self.local.returns:
            return True
        for lane in self.remotes:  # noqa: SIM110 - `any` would triple the cost, on every step.
            if lane.alone and lane.queue:
                return True
        return False

    def flush(self, now: float) -> list[tuple[Lane, Batch]]:
        """Decide all that can be decided here, and return the batches to send to Redis."""
        if now >= self._tick_at or self.has_work_here():
            self.decide_here(now)
        batches = []
        for lane in self.remotes:
            while not lane.alone and lane.has_work() and self._may_send(lane, now):
                if batch := self._next_batch(lane, now):
                    lane.flights.append(batch)
                    batches.append((lane, batch))
        return batches

    def _may_send(self, lane: Lane, now: float) -> bool:
        flights = lane.flights
        if not flights:
            return True
        if len(flights) < OVERLAP_FLIGHTS and lane.queue:
            holds_calls = flights[-1].asks or flights[-1].crowds
            if not holds_calls or lane.backlog() >= OVERLAP_ASKS:
                return True
        return now - flights[-1].sent_at >= self.timeout * PATIENCE

    def _take(self, lane: Lane, now: float) -> tuple[list[Ask], list[Crowd]]:
        """Take a batch's worth, less the asks that a lease which came in meanwhile covers."""
        asks, crowds = lane.take()
        return [ask for ask in asks if not _serve_from_leases(ask, now)] if lane.leased else asks, crowds

    def _next_batch(self, lane: Lane, now: float) -> Batch | None:
        asks, crowds = self._take(lane, now)
        batch = lane.make_batch(asks, now, alone=False)
        if lane.owing:
            shares.load_debts(lane, batch)
        batch.crowds, batch.tables = crowds, {row[0].table for row in batch.rows}
        if lane.to_tidy:
            batch.to_tidy, lane.to_tidy = lane.to_tidy, set()
        deciding = bool(asks) and asks[-1].checks[0][1] > 0  # Not only asking about usage.
        for table in batch.tables:
            self._watched[table] = None
            if lane.remote and deciding:
                table.namespace.decided_at = now
        for crowd in crowds:
            self._watched[crowd.table], crowd.table.namespace.decided_at = None, now
        return batch if batch.rows or crowds or batch.to_tidy else None

    def settle(
        self, lane: Lane, at_ms: float, crowd_answers: Sequence[CrowdAnswer], cells: Sequence[Any], now: float
    ) -> None:
        """Take Redis's answer to the oldest batch in flight."""
        batch = lane.flights.popleft()
        lane.note_reply(batch, at_ms, now)
        answer = Answer(lane, batch, cells, at_ms, now)
        if batch.overdue:
            answer.add_rows_of_dispersed(crowd_answers)
        elif crowd_answers:
            answer.deliver_crowds(crowd_answers)
        if batch.rows:
            answer.keep_states()
        if batch.leases:
            answer.take_leases()
        if batch.overdue:
            lane.late_replies += 1
            fallback.reconcile(answer)
            lane.alone = bool(lane.flights)  # Those still in flight were given up with this one.
        else:
            lane.late_replies = 0
            answer.deliver()
        if batch.shares:
            shares.clear_debts(batch)

    def next_deadline(self) -> float | None:
        """When `expire` and `flush` next have something to do for a waiting call."""
        deadline = None
        for lane in self.remotes:
            if lane.flights and not lane.alone:
                due = lane.flights[0].due_at
                if lane.queue:
                    due = min(due, lane.flights[-1].sent_at + self.timeout * PATIENCE)
                deadline = due if deadline is None else min(deadline, due)
        return deadline

    def expire(self, checked_at: float, now: float) -> None:
        """Give up on batches that were overdue when the sockets were found to hold no more replies."""
        for lane in self.remotes:
            if lane.flights and not lane.alone and lane.flights[0].due_at <= checked_at:
                lane.timeouts += 1
                self._give_up(lane, now)

    def connect(self, lane: Lane, store_seconds: float, now: float) -> None:
        lane.connected, lane.alone, lane.clock = True, False, StoreClock(store_seconds - now)
        lane.slots_to_state.update(lane.slots_held)

    def disconnect(self, lane: Lane, now: float) -> None:
        """The connection is gone, and with it any word of what became of the batches in flight."""
        self._give_up(lane, now)
        lane.flights.clear()
        lane.connected = False

    def take_back(self, lane: Lane) -> None:
        """Redis refused the oldest batch in flight without running it, so all of it may be sent again."""
        batch = lane.flights.popleft()
        batch.disperse_crowds()
        lane.returns += batch.returns
        lane.alone = lane.alone and bool(lane.flights)
        for share in batch.shares:
            for debt in share.debts:
                if debt.carrier is batch:
                    debt.carrier, lane.owing[share] = None, None
        for counter, _, _ in batch.rows:
            if counter.meter.counts_slots:
                lane.restate_slots(counter)
        for ask in reversed(batch.asks):
            ask.doubted = None
            if not batch.overdue:
                lane.release_slots(ask)
                lane.queue.appendleft(ask)

    def _give_up(self, lane: Lane, now: float) -> None:
        lane.alone, lane.alone_at = True, now
        batches = [batch for batch in lane.flights if not batch.overdue]
        for batch in batches:
            batch.overdue = True
            batch.disperse_crowds()
            for ask in batch.asks:
                ask.doubted = batch
                lane.release_slots(ask)
        for batch in batches:
            self._decide_alone(lane, batch.asks, now)

    def _decide_alone(self, lane: Lane, asks: list[Ask], now: float) -> None:
        for table in fallback.decide_alone(self._runtime, lane, asks, now):
            self._watched[table] = None
            shares.keep_pace(table, lane.store_ms(now))

    def _tick(self, now: float) -> None:
        self._tick_at = now + TICK
        if abs((offset := self._wall_offset()) - self.local.clock.offset) > 1:
            self.local.clock.offset = offset  # The machine slept, or its clock was set.
        for lane in (self.local, *self.remotes):
            # A busy counter returns its lease with its next call, so give that a moment.
            lapsed_by = now - (RENEWAL_SECONDS if lane.flights else TICK / 2)
            for counter in [each for each in lane.leased if each.lease_ends < lapsed_by]:
                lane.end_lease(counter)
        if now >= self._state_slots_at:
            self._state_slots_at = now + STATE_SLOTS_EVERY
            for lane in self.remotes:
                lane.slots_to_state.update(lane.slots_held)
        if not self._to_sweep and now >= self._sweep_at:
            self._sweep_at = now + SWEEP_EVERY
            self._to_sweep.extend(self._watched)
        for _ in range(min(len(self._to_sweep), SWEEPS_PER_TICK)):
            holder = self._to_sweep.popleft()
            if isinstance(holder, Table) and holder.shares:
                shares.sweep(holder, holder.lane.store_ms(now))
            if not holder.sweep(now):
                self._watched.pop(holder, None)


def _is_brief(limit: Limit) -> bool:
    """One hash is quicker than several, but a Cluster needs several. So only usage that nobody would miss
    after moving the data to a Cluster is kept in one."""
    return limit.algorithm is Algorithm.WINDOW and limit.window_ms <= BRIEF_WINDOW_MS


def _serve_from_leases(ask: Ask, now: float) -> bool:
    calls = len(ask.listeners)
    for counter, cost in ask.checks:
        if not counter.tokens or not cost or not counter.covers(cost * calls, now):
            return False
    # Every lease is still in its bucket, so the newest one's time is in all of them.
    ask.admitted, ask.degraded = calls, False
    ask.at_ms = max(counter.leased_at_ms for counter, _ in ask.checks)
    for listener, ticket in ask.listeners:
        decision = decide_at_once(ask.checks, now)
        assert decision is not None
        if not ask.counted:
            ask.tally_of(decision).admitted -= 1
        listener(ticket, decision)
    return True
