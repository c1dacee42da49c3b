"""Several engines and one stand-in for Redis, on a clock that the test owns.

The stand-in runs the product's own Lua on states that it keeps; only the network and the clock are fake.
"""

import heapq
import itertools
from typing import NamedTuple

import msgpack
from lupa.lua51 import LuaRuntime

from token_server.engine.admission import Admission
from token_server.engine.batch import EMPTY_AT, ROOM, ROW, STATE
from token_server.engine.crowd import Audience
from token_server.engine.engine import TICK, Engine
from token_server.engine.gate import Call
from token_server.engine.rulebook import Protections, Rulebook
from token_server.engine.scripts import deciding_script
from token_server.rules.index import RuleIndex
from token_server.rules.normal_form import rule_set

EPOCH = 1_800_000_000


class Outcome(NamedTuple):
    node: int
    resource: str
    call: Call
    asked_at: float
    answered_at: float
    decision: object


class Store:
    def __init__(self):
        self._lua = LuaRuntime(encoding=None)
        self._new_limit, self._decide, _ = self._lua.execute(deciding_script("decide_in_process"))
        self._states = {}
        self.calls = 0
        self.visits = 0  # To counters, each of which counts once in a call.

    def run(self, rows, adjustments, leases, now_ms):
        table = self._lua.table_from
        self.calls += 1
        self.visits += len({key for _, key, _, _ in rows})
        states = [self._states.setdefault(key, table(())) for _, key, _, _ in rows]
        cells = []
        for (spec, _, tokens, detail), state in zip(rows, states, strict=True):
            cells += (self._new_limit(table(spec, recursive=True)), 0, state, tokens, detail)
        answer = list(self._decide(table(cells), adjustments, leases, now_ms, 1).values())
        answer[STATE::ROW] = [b"".join(map(msgpack.packb, state.values())) for state in states]
        return answer

    def run_crowd(self, rows, now_ms):
        answer = self.run(rows, 0, 0, now_ms)
        remainders = [room - row[2] for room, row in zip(answer[ROOM::ROW], rows, strict=True)]
        return remainders, answer[STATE::ROW], max(answer[EMPTY_AT::ROW])


class Cluster:
    """`delay()` gives each message's time on its way, in seconds. Times count from EPOCH."""

    def __init__(self, nodes, rules, *, delay=lambda: 0.0001, timeout=10.0, lanes=1):
        self.now = 0.0
        self.store = Store()
        self.store_ahead = 0.0  # Of the nodes' clock.
        self.delay = delay
        self.outcomes = []
        self.engines = [Engine(lanes, timeout, lambda: EPOCH) for _ in range(nodes)]
        self._events = []
        self._order = itertools.count()
        self._last_arrival = {}
        self._connection = {}
        self.books = [None] * nodes
        for node, engine in enumerate(self.engines):
            namespace = engine.namespace("shop")
            namespace.other_nodes, namespace.announced = nodes - 1, True
            self.connect(node)
            self.install(node, rules)
            self._tick(node)

    def at(self, when, action):
        heapq.heappush(self._events, (when, next(self._order), action))

    def run(self, seconds):
        until = self.now + seconds
        while self._events and self._events[0][0] <= until:
            self.now, _, action = heapq.heappop(self._events)
            action()
        self.now = until

    def install(self, node, rules):
        engine = self.engines[node]
        engine.end_leases()
        index = RuleIndex(rule_set(rules))
        self.books[node] = Rulebook(engine, engine.namespace("shop"), index, Protections(None))

    def connect(self, node):
        for lane in self.engines[node].remotes:
            self._connection[lane] = object()
            self.engines[node].connect(lane, EPOCH + self.now, self.now)

    def cut_off(self, node):
        """What was sent still reaches the store, but no reply comes back."""
        for lane in self.engines[node].remotes:
            self._connection[lane] = None
            self.engines[node].disconnect(lane, self.now)
        self.step(node)

    def call(self, node, resource, **details):
        book, call, asked_at = self.books[node], Call(**details), self.now
        admission = Admission(book, tracked=False)

        def record(decision):
            self.outcomes.append(Outcome(node, resource, call, asked_at, self.now, decision))

        admission.wake = record
        admission.begin([book.plan(resource, self.now)], call, self.now)
        if admission.decision is None:
            self.step(node)

    def admitted(self, node, resource, calls, **details):
        """Make `calls` calls at once, and return how many tokens they got."""
        before = len(self.outcomes)
        for _ in range(calls):
            self.call(node, resource, **details)
        while len(self.outcomes) < before + calls:
            self.run(0.001)
        return sum(outcome.call.cost for outcome in self.outcomes[before:] if outcome.decision)

    def admitted_in_crowd(self, node, resource, values, cost=1):
        """Ask once for each of `values` as the wire does, and return those that were admitted."""
        meter, verdicts = self.books[node].plan(resource, self.now).only_gate.meter, {}
        audience = Audience(
            lambda tickets, lefts: verdicts.update(zip(tickets, (left >= 0 for left in lefts), strict=True)),
            lambda ticket, decision: verdicts.update({ticket: decision.allowed}),
        )
        for value in values:
            assert meter.join_crowd(value.encode(), cost, value, audience)
        self.step(node)
        while len(verdicts) < len(values):
            self.run(0.001)
        return {value for value in values if verdicts[value]}

    def step(self, node):
        engine = self.engines[node]
        engine.expire(self.now, self.now)
        for lane, batch in engine.flush(self.now):
            batch.due_at = self.now + engine.timeout
            self.at(batch.due_at, lambda: self.step(node))
            self._send(node, lane, batch)
        if engine.has_work_here():
            self.step(node)

    def _tick(self, node):
        self.step(node)
        self.at(self.now + TICK, lambda: self._tick(node))

    def _in_order(self, channel, action):
        self._last_arrival[channel] = when = max(self.now + self.delay(), self._last_arrival.get(channel, 0))
        self.at(when, action)

    def _send(self, node, lane, batch):
        connection, now_ms = self._connection[lane], lane.store_ms(self.now)

        def row(holder, field, tokens, detail):
            return holder.meter.spec(now_ms), (holder.table.identity, field), tokens, detail

        rows = [row(counter, counter.field, tokens, detail) for counter, tokens, detail in batch.rows]
        crowds = [
            [row(crowd, field, cost, 1) for field, cost in zip(crowd.fields, crowd.costs, strict=True)]
            for crowd in batch.crowds
        ]
        adjustments = batch.adjustments

        def run_script():
            at_ms = round((EPOCH + self.now + self.store_ahead) * 1e6) / 1e3
            answers = [self.store.run_crowd(crowd, at_ms) for crowd in crowds]
            cells = self.store.run(rows, adjustments, batch.leases, at_ms)
            self._in_order((connection, "back"), lambda: receive(at_ms, answers, cells))

        def receive(*reply):
            if self._connection[lane] is connection:
                self.engines[node].settle(lane, *reply, self.now)
                self.step(node)

        self._in_order((connection, "there"), run_script)
