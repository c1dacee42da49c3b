"""What a node admits while it cannot reach Redis, and owes to Redis afterwards."""

from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from token_server.engine.batch import Batch, Row
from token_server.engine.counter import Counter
from token_server.engine.lane import MAX_ADJUSTMENTS, Lane
from token_server.engine.table import SINGLE_FIELD, Table

SHARES_PER_SWEEP = 1024
MAX_GRAINS = 10  # Debts in a window. Those merged take the latest time, which errs towards refusing.


@dataclass(slots=True)
class Debt:
    tokens: int
    at_ms: float
    ends_ms: float  # When it no longer counts against anything.
    carrier: Batch | None  # The batch that may have taken it to Redis. Once set, it is never sent again.


@dataclass(slots=True, eq=False)
class Share:
    """One counter's tokens that the last state seen from Redis does not include."""

    counter: Counter
    debts: list[Debt] = field(default_factory=list)
    state: Any = None  # In Lua: the state seen, with the debts added.
    basis: tuple[bytes | None, int] | None = None  # The state seen and the node count that it was built on.


def share_of(counter: Counter) -> Share:
    table = counter.table
    if (share := table.shares.get(counter.field)) is not None:
        return share
    table.shares_since_sweep += 1
    if len(table.shares) >= table.most_values:
        counter = Counter(counter.meter, table, SINGLE_FIELD, None, False)
    return table.shares.setdefault(counter.field, Share(counter))


def owe(share: Share, tokens: int, at_ms: float, ends_ms: float, carrier: Batch | None) -> None:
    counter, debts = share.counter, share.debts
    limit = counter.meter.limit
    grain = limit.window_ms / min(limit.buckets, MAX_GRAINS)
    last = debts[-1] if debts else None
    same_period = last and limit.period and last.ends_ms == ends_ms
    if last and last.carrier is carrier and (same_period or last.at_ms // grain == at_ms // grain):
        last.tokens, last.at_ms, last.ends_ms = last.tokens + tokens, at_ms, max(last.ends_ms, ends_ms)
    else:
        debts[:] = [debt for debt in debts if debt.ends_ms > at_ms]
        debts.append(Debt(tokens, at_ms, ends_ms, carrier))
        if carrier is not None:
            carrier.shares.append(share)
    if carrier is None:
        counter.table.lane.owing[share] = None


def drop_if_clear(share: Share) -> None:
    table = share.counter.table
    if not share.debts and table.shares.get(share.counter.field) is share:
        del table.shares[share.counter.field]
        table.lane.owing.pop(share, None)


def keep_pace(table: Table, now_ms: float) -> None:
    """Sweep faster than shares are made, or expired ones would crowd out new values."""
    if table.shares_since_sweep >= SHARES_PER_SWEEP // 4:
        sweep(table, now_ms)


def sweep(table: Table, now_ms: float) -> None:
    """Drop the expired debts of the shares that have gone longest without a look."""
    table.shares_since_sweep = 0
    for key in list(islice(table.shares, SHARES_PER_SWEEP)):
        share = table.shares[key] = table.shares.pop(key)
        share.debts = [debt for debt in share.debts if debt.ends_ms > now_ms]
        drop_if_clear(share)


def load_debts(lane: Lane, batch: Batch) -> None:
    """Put at the front of `batch` the debts of the counters in it, and as many others as fit."""
    rows: list[Row] = []

    def load(share: Share) -> None:
        batch.shares.append(share)
        for debt in share.debts:
            if debt.carrier is None:
                debt.carrier = batch
                rows.append((share.counter, debt.tokens, debt.at_ms))

    for counter, _, _ in batch.rows:
        share = counter.table.shares.get(counter.field)
        if share is not None and share in lane.owing:
            del lane.owing[share]
            load(share)
    while lane.owing and len(rows) < MAX_ADJUSTMENTS // 2:
        load(lane.owing.popitem()[0])
    batch.rows[:0] = rows
    batch.adjustments += len(rows)


def clear_debts(batch: Batch) -> None:
    """Redis has answered `batch`, so the states seen now include what it carried."""
    for share in batch.shares:
        share.debts = [debt for debt in share.debts if debt.carrier is not batch]
        drop_if_clear(share)
