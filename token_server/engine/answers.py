"""Read Lua's answer to a batch: into decisions, leases and remembered refusals."""

import math
from collections.abc import Sequence
from typing import Any

from token_server.engine.batch import EMPTY_AT, GRANTED, NEVER, ROOM, ROW, STATE, TIME, Ask, Batch
from token_server.engine.counter import WITHIN_LIMIT, Counter, Refusal
from token_server.engine.crowd import CrowdAnswer
from token_server.engine.decision import Decision, Reason, new_decision
from token_server.engine.lane import Lane
from token_server.engine.table import Table
from token_server.rules.enums import OnRedisFailure
from token_server.rules.limits import Role

REFUSAL_MEMORY_MS = 100
LARGE_TABLE = 1024  # Values.
HASH_LINGERS_SECONDS = 1.5  # After its last state is empty: GRACE_MS and LINGER_MS in lua/hashes.lua.
ROUNDING = 1e-6  # Seconds. Keeps a deadline that was turned from milliseconds from passing the true one.


class Answer:
    """The answer to `batch`, which the store made at `at_ms` by its own clock and the node has `now`."""

    __slots__ = ("at_ms", "batch", "cells", "degraded", "lane", "now")

    def __init__(
        self, lane: Lane, batch: Batch, cells: Sequence[Any], at_ms: float, now: float, degraded: bool = False
    ) -> None:
        self.lane = lane
        self.batch = batch
        self.cells = cells
        self.at_ms = at_ms
        self.now = now
        self.degraded = degraded

    def _deadline(self, store_ms: float) -> float:
        """A time that passes here no later than `store_ms` does in the store."""
        return self.batch.ran_after + (store_ms - self.at_ms) / 1000 - ROUNDING

    def keep_states(self) -> None:
        """Remember the usage that Redis reported, in case it goes away."""
        cells = self.cells
        for row, state in zip(self.batch.rows, cells[STATE::ROW]):  # noqa: B905 - `strict` doubles its cost.
            row[0].table.states[row[0].field] = state
        empty_at = max(cells[EMPTY_AT::ROW])  # Late for some, which is harmless.
        for table in self.batch.tables:
            self._keep_until(table, empty_at)

    def _keep_until(self, table: Table, empty_at: float) -> None:
        table.ends = max(table.ends, self.now + (empty_at - self.at_ms) / 1000)
        if len(table.states) >= LARGE_TABLE:
            table.large_until = table.ends + HASH_LINGERS_SECONDS
            if len(table.states) >= table.most_values // 2:
                table.turn_over()

    def deliver_crowds(self, answers: Sequence[CrowdAnswer]) -> None:
        for crowd, (remainders, states, empty_at) in zip(self.batch.crowds, answers, strict=True):
            crowd.table.states.update(zip(crowd.fields, states))  # noqa: B905
            self._keep_until(crowd.table, empty_at)
            crowd.deliver(remainders)

    def add_rows_of_dispersed(self, answers: Sequence[CrowdAnswer]) -> None:
        """Fill in the rows that `Batch.disperse_crowds` added."""
        cells: list[Any] = []
        for remainders, states, empty_at in answers:
            for left, state in zip(remainders, states, strict=True):
                cells += (int(left >= 0), 0, self.at_ms, empty_at, state)
        start = self.batch.adjustments * ROW
        self.cells = [*self.cells[:start], *cells, *self.cells[start:]]

    def take_leases(self) -> None:
        rows, cells = self.batch.rows, self.cells
        for row in range(len(rows) - self.batch.leases, len(rows)):
            tokens, room, ends_ms, empty_at, _ = cells[row * ROW : (row + 1) * ROW]
            counter = rows[row][0]
            counter.lease_due_by = 0.0
            if tokens:
                self.lane.end_lease(counter)
                counter.tokens, counter.room, counter.leased_at_ms = tokens, room, self.at_ms
                counter.lease_ends = self._deadline(ends_ms)
                counter.resets_at = self.now + (empty_at - self.at_ms) / 1000
                counter.demand += tokens  # What is not spent comes off again.
                self.lane.leased[counter] = None

    def asks(self) -> list[tuple[Ask, int]]:
        """Each ask, with where its first row starts."""
        found, start = [], self.batch.adjustments * ROW
        for ask in self.batch.asks:
            found.append((ask, start))
            start += ROW * len(ask.checks)
        return found

    def admitted(self, ask: Ask, start: int) -> int:
        calls: int = min(self.cells[start + GRANTED : start + ROW * len(ask.checks) : ROW])
        return calls

    def deliver(self) -> None:
        """Give every call in the batch its decision."""
        cells, at_ms, degraded = self.cells, self.at_ms, self.degraded
        start = self.batch.adjustments * ROW
        for ask in self.batch.asks:
            checks = ask.checks
            if len(checks) == 1:
                ((counter, cost),) = checks
                admitted, room, time, empty_at, _ = cells[start : start + ROW]
                start += ROW
            else:
                counter, cost, admitted, room, time, empty_at = self._deciding_row(ask, start)
                start += ROW * len(checks)
            meter, listeners = counter.meter, ask.listeners
            ask.admitted, ask.at_ms, ask.degraded = admitted, at_ms, degraded
            taken, reset = (min(cost, 1), None) if meter.counts_slots else (cost, (empty_at - at_ms) / 1000)
            wait, some_refused = 0.0, admitted < len(listeners)
            if some_refused:
                listeners = listeners[:admitted]
            elif time > at_ms:
                ask.at_ms, wait = time, (time - at_ms) / 1000
            if ask.counted:
                meter.tally.admitted += admitted
            reason = self._reason_alone(counter, WITHIN_LIMIT) if degraded else WITHIN_LIMIT
            for listener, ticket in listeners:
                room -= taken
                left = room if room > 0 or not cost else 0  # Asking for nothing shows an overdraft.
                fields = (True, reason, meter.rule, degraded, meter.capacity, left, None, reset, wait)
                listener(ticket, new_decision(Decision, fields))
            if some_refused:
                self._refuse(ask, counter, cost, max(0, room), time, reset)

    def _deciding_row(self, ask: Ask, start: int) -> tuple[Counter, int, int, int, float, float]:
        """Of a call's checks, the one that keeps it out longest or, if it passes, has least left."""
        cells, best, best_rank, go_at = self.cells, 0, (math.inf, math.inf), 0.0
        for index, (counter, cost) in enumerate(ask.checks):
            cell = start + index * ROW
            if not cells[cell + GRANTED]:
                rank = (0, -math.inf if cells[cell + TIME] == NEVER else -cells[cell + TIME])
            else:
                go_at = max(go_at, cells[cell + TIME])
                rank = (2 if counter.meter.limit.role is Role.COUNT_ONLY else 1, cells[cell + ROOM] - cost)
            if rank < best_rank:
                best, best_rank = index, rank
        granted, room, time, empty_at, _ = cells[start + best * ROW : start + (best + 1) * ROW]
        return *ask.checks[best], granted, room, go_at if granted else time, empty_at

    def _refuse(
        self, ask: Ask, counter: Counter, cost: int, room: int, retry_at: float, reset: float | None
    ) -> None:
        meter, listeners = counter.meter, ask.listeners[ask.admitted :]
        if not ask.admitted:
            self.lane.release_slots(ask)
        if counter.tokens and counter.leased_at_ms < self.at_ms and not self.degraded:
            # A lease came in while this was on its way, and may be what it was short of.
            ask.listeners = listeners
            self.lane.queue.appendleft(ask)
            return
        reason = self._reason_alone(counter, meter.refusal_reason) if self.degraded else meter.refusal_reason
        retry = None if retry_at == NEVER else (retry_at - self.at_ms) / 1000
        fields = (False, reason, meter.rule, self.degraded, meter.capacity, room, retry, reset, 0.0)
        decision = new_decision(Decision, fields)
        if counter.kept and not meter.counts_slots:
            until_ms = (self.at_ms // REFUSAL_MEMORY_MS + 1) * REFUSAL_MEMORY_MS
            until = self._deadline(until_ms if retry is None else min(until_ms, retry_at))
            counter.remember(cost, Refusal(until, self.now, decision))
        if ask.counted:
            meter.tally.refused += len(listeners)
        if counter.value is not None:
            meter.tally.note_refused(counter.value, len(listeners))
        for listener, ticket in listeners:
            listener(ticket, decision)

    @staticmethod
    def _reason_alone(counter: Counter, reason: Reason) -> Reason:
        return reason if counter.meter.limit.on_redis_failure is OnRedisFailure.LOCAL else Reason.STORE_DOWN
