"""The embedded limiters under test. Each is opened for one case, and gives a function of one value."""

import contextlib
import functools
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple

import limits
import limits.aio.storage
import limits.aio.strategies
import redis.asyncio
import throttled
import throttled.asyncio

import token_server

RESOURCE = "orders"

Decide = Callable[[str], Any]  # The result, or what it gives when awaited, is true when allowed.


class Case(NamedTuple):
    per_second: int = 1_000_000_000
    in_redis: bool = True
    per_value: bool = False
    values: int = 0  # That the calls draw from; with none, each call of a per-value case has a new one.
    redis_ms: float = 0
    tasks: int = 0  # Of asyncio; with none, plain calls on one thread.


@contextlib.asynccontextmanager
async def open_ours(case: Case, url: str) -> AsyncIterator[Decide]:
    rule = {"resource": RESOURCE, "count": case.per_second, "clusterMode": case.in_redis}
    rules = {"param-flow": [rule | {"paramIdx": 0}]} if case.per_value else {"flow": [rule]}
    with token_server.Limiter(url if case.in_redis else None, rules=rules) as limiter:
        acquire = limiter.acquire_async if case.tasks else limiter.acquire
        if case.per_value:
            yield lambda value: acquire(RESOURCE, args=(value,))
        else:
            yield lambda _value: acquire(RESOURCE)


@contextlib.asynccontextmanager
async def open_limits(strategy: str, case: Case, url: str) -> AsyncIterator[Decide]:
    item = limits.RateLimitItemPerSecond(case.per_second)
    if case.tasks:
        pool = redis.asyncio.ConnectionPool.from_url(url, max_connections=case.tasks)
        storage = limits.aio.storage.RedisStorage(
            f"async+{url}", implementation="redispy", connection_pool=pool
        )
        yield functools.partial(limits.aio.strategies.STRATEGIES[strategy](storage).hit, item)
        await pool.aclose()
    else:
        storage = limits.storage.storage_from_string(url if case.in_redis else "memory://")
        yield functools.partial(limits.strategies.STRATEGIES[strategy](storage).hit, item)


@contextlib.asynccontextmanager
async def open_throttled(strategy: str, case: Case, url: str) -> AsyncIterator[Decide]:
    library = throttled.asyncio if case.tasks else throttled
    options = {"CONNECTION_POOL_KWARGS": {"max_connections": case.tasks or 1}, "REUSE_CONNECTION": False}
    store = library.RedisStore(url, options) if case.in_redis else library.MemoryStore()
    limit = library.Throttled(using=strategy, quota=library.per_sec(case.per_second), store=store).limit

    async def decide_async(value: str) -> bool:
        return not (await limit(value)).limited

    yield decide_async if case.tasks else lambda value: not limit(value).limited


def peers(case: Case) -> dict[str, Any]:
    """Return each peer's sliding window, which is what we count with, and on Redis its cheapest way too."""
    openers = {
        "limits, sliding": functools.partial(open_limits, "sliding-window-counter"),
        "throttled-py, sliding": functools.partial(open_throttled, "sliding_window"),
    }
    if case.in_redis:
        openers["limits, fixed"] = functools.partial(open_limits, "fixed-window")
        openers["throttled-py, fixed"] = functools.partial(open_throttled, "fixed_window")
    return openers
