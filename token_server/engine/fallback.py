"""Decide from this node's shares while Redis is away, and square things with Redis afterwards."""

from token_server.engine import shares
from token_server.engine.answers import Answer
from token_server.engine.batch import EMPTY_AT, ROW, TIME, Ask
from token_server.engine.counter import Counter
from token_server.engine.lane import Lane
from token_server.engine.namespace import Namespace
from token_server.engine.runtime import Runtime
from token_server.engine.table import Table
from token_server.rules.limits import Role


def decide_alone(runtime: Runtime, lane: Lane, asks: list[Ask], now: float) -> set[Table]:
    """Answer `asks`, and return the tables that may now hold debts."""
    lane.alone_at = now
    by_namespace: dict[Namespace, list[Ask]] = {}
    for ask in asks:
        counter, cost = ask.checks[0]
        by_namespace.setdefault(counter.meter.namespace, []).append(ask)
        lane.decided_alone += len(ask.listeners) * ask.counted
        if cost:
            counter.meter.namespace.decided_at = now
    for namespace, its_asks in by_namespace.items():
        batch, now_ms = lane.make_batch(its_asks, now, alone=True), lane.store_ms(now)
        cells, row_shares = runtime.decide_alone(batch, namespace.nodes, now_ms)
        answer = Answer(lane, batch, cells, now_ms, now, degraded=True)
        _note_debts(answer, row_shares)
        answer.deliver()
    return {counter.table for ask in asks for counter, _ in ask.checks}


def _note_debts(answer: Answer, row_shares: list[shares.Share]) -> None:
    for ask, start in answer.asks():
        admitted = answer.admitted(ask, start)
        for index, (counter, cost) in enumerate(ask.checks):
            if admitted and _spends_tokens(counter, cost):
                cell = start + index * ROW
                at_ms = answer.cells[cell + TIME] if admitted == len(ask.listeners) else answer.at_ms
                ends_ms = answer.cells[cell + EMPTY_AT]
                shares.owe(row_shares[cell // ROW], admitted * cost, at_ms, ends_ms, ask.doubted)
    for share in row_shares:
        shares.drop_if_clear(share)


def reconcile(answer: Answer) -> None:
    """Correct Redis where its late answer differs from what this node told the callers."""
    lane = answer.lane
    for ask, start in answer.asks():
        ask.doubted = None
        missing = ask.admitted - answer.admitted(ask, start)
        for index, (counter, cost) in enumerate(ask.checks):
            counter.refusals, cell = None, start + index * ROW
            if counter.meter.counts_slots:
                lane.restate_slots(counter)
            elif missing > 0 and _spends_tokens(counter, cost):
                ends_ms = max(answer.cells[cell + EMPTY_AT], ask.at_ms + counter.meter.limit.window_ms)
                shares.owe(shares.share_of(counter), missing * cost, ask.at_ms, ends_ms, None)
            elif missing < 0 and _spends_tokens(counter, cost):
                at_ms = answer.cells[cell + TIME] if len(ask.listeners) == 1 else answer.at_ms
                lane.give_back(counter, -missing * cost, at_ms)


def undo(ask: Ask) -> None:
    """Give back an admitted call, whether Redis or this node admitted it."""
    lane, ask.admitted = ask.checks[0][0].table.lane, 0
    lane.release_slots(ask)
    for counter, cost in ask.checks:
        if _spends_tokens(counter, cost) and ask.degraded:
            share = shares.share_of(counter)
            ends_ms = max((debt.ends_ms for debt in share.debts), default=ask.at_ms + 1000)
            shares.owe(share, -cost, ask.at_ms, ends_ms, ask.doubted)
            share.basis = None
        elif _spends_tokens(counter, cost):
            lane.give_back(counter, cost, ask.at_ms)


def _spends_tokens(counter: Counter, cost: int) -> bool:
    """Slots are stated rather than charged."""
    return cost > 0 and not counter.meter.counts_slots and counter.meter.limit.role is not Role.CHECK_ONLY
