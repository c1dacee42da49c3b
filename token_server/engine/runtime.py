"""Run lua/decide.lua inside this process, for per-process limits and while Redis is away."""

import io
from collections.abc import Sequence
from typing import Any

import msgpack
from lupa.lua51 import LuaRuntime

from token_server.engine.batch import EMPTY_AT, ROW, Batch
from token_server.engine.counter import Counter
from token_server.engine.meter import Spec
from token_server.engine.scripts import deciding_script
from token_server.engine.shares import Share, share_of
from token_server.engine.table import SINGLE_FIELD, Table

MAX_CACHED_SPECS = 4096
MAX_LUA_ARGUMENTS = 4000


class Runtime:
    def __init__(self) -> None:
        lua = LuaRuntime(encoding=None, register_eval=False, register_builtins=False)
        self._new_limit, self._decide, self._decide_few = lua.execute(deciding_script("decide_in_process"))
        self._table = lua.table_from
        self._new_state = lua.table
        self._limits: dict[Spec, Any] = {}

    def decide(self, batch: Batch, now: float, now_ms: float) -> Sequence[Any]:
        """Decide a batch of per-process limits."""
        rows: list[Any] = []
        slots: dict[tuple[Table, bytes], Any] = {}
        for counter, tokens, detail in batch.rows:
            meter, table = counter.meter, counter.table
            if meter.counts_slots:  # The batch itself states all that is held.
                key = (table, counter.field)
                state = slots[key] if key in slots else slots.setdefault(key, self._new_state())
            elif (state := table.states.get(counter.field)) is None:
                state = self._find_state(table, counter.field)
            rows += (self._limit(meter.spec(now_ms)), 0, state, tokens, detail)
        answer = self._run(rows, batch.adjustments, batch.leases, now_ms, 1)

        for (counter, _, _), empty_at in zip(batch.rows, answer[EMPTY_AT::ROW], strict=True):
            table = counter.table
            if empty_at > now_ms:
                table.ends = max(table.ends, now + (empty_at - now_ms) / 1000)
            else:
                table.states.pop(counter.field, None)
        return answer

    def _find_state(self, table: Table, field: bytes) -> Any:
        if (state := table.older.pop(field, None)) is None:
            shared = table.recall(SINGLE_FIELD) if field != SINGLE_FIELD else None
            if field != SINGLE_FIELD and len(table.states) + len(table.older) >= table.most_values:
                return table.states.get(SINGLE_FIELD) or self._find_state(table, SINGLE_FIELD)
            # The value may have been counted in the shared counter, so it starts from there.
            state = self._new_state() if shared is None else self._table(list(shared.values()))
        table.states[field] = state
        return state

    def decide_alone(self, batch: Batch, nodes: int, now_ms: float) -> tuple[Sequence[Any], list[Share]]:
        """Decide a batch of cluster-wide limits from this node's share of each. Return each row's too."""
        rows: list[Any] = []
        shares = []
        for counter, tokens, detail in batch.rows:
            share = share_of(counter)
            basis = (counter.table.recall(share.counter.field), nodes)
            if share.basis != basis:
                share.basis, share.state = basis, self._rebuild(share, counter, basis[0], nodes, now_ms)
            shares.append(share)
            rows += (self._limit(counter.meter.spec_alone(now_ms)), 0, share.state, tokens, detail)
        return self._run(rows, batch.adjustments, 0, now_ms, nodes), shares

    def _rebuild(self, share: Share, counter: Counter, seen: bytes | None, nodes: int, now_ms: float) -> Any:
        state = self._table(list(msgpack.Unpacker(io.BytesIO(seen))) if seen else ())
        if share.debts:
            limit = self._limit(counter.meter.spec(now_ms))
            rows = [item for debt in share.debts for item in (limit, 0, state, debt.tokens, debt.at_ms)]
            self._run(rows, len(share.debts), 0, now_ms, nodes)
        return state

    def _limit(self, spec: Spec) -> Any:
        if (limit := self._limits.get(spec)) is None:
            if len(self._limits) >= MAX_CACHED_SPECS:
                self._limits.clear()
            limit = self._limits[spec] = self._new_limit(self._table(spec, recursive=True))
        return limit

    def _run(
        self, rows: list[Any], adjustments: int, leases: int, now_ms: float, weight: int
    ) -> Sequence[Any]:
        if len(rows) <= MAX_LUA_ARGUMENTS:  # Far quicker than making and reading tables.
            answer: Sequence[Any] = self._decide_few(adjustments, leases, now_ms, weight, *rows)
            return answer
        return list(self._decide(self._table(rows), adjustments, leases, now_ms, weight).values())
