"""The embedded `Limiter`, beside `limits` and `throttled-py` on the same Redis."""

import asyncio
import functools
import itertools
import math
import random
import statistics
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from bench import limiters, programs
from bench.limiters import Case, Decide
from bench.measure import OURS, Plan, Table, WrongAnswers, alternate, going_on, ratio, spread
from tests.support.redis_server import RedisServer

CALLS_PER_STRETCH = 200
CALLS_PER_TASK = 10
WARM_UP_SHARE = 0.2
RUN_SHARE = 0.4  # Of the plan's seconds: up to five limiters take turns, and none needs long.

HEADLINES = {
    "busy": Case(),
    "new-values": Case(per_second=100, per_value=True),
    "new-values-200-tasks": Case(per_second=100, per_value=True, tasks=200),
}
LOADS = HEADLINES | {
    "over-limit": Case(per_second=1000),
    "1ms-busy": Case(redis_ms=1),
    "1ms-new-values-200-tasks": Case(per_second=100, per_value=True, tasks=200, redis_ms=1),
    "per-process": Case(in_redis=False),
}

_serial_numbers = itertools.count()


class Run(NamedTuple):
    calls: int
    admitted: int
    degraded: int
    seconds: float  # Spent in calls: making values and reading answers is left out.
    cpu_seconds: float  # Of this process, in the same time.
    elapsed: float


async def call_from_tasks(decide: Decide, values: list[str], tasks: int) -> list[Any]:
    async def call_each(share: list[str]) -> list[Any]:
        return [await decide(value) for value in share]

    shares = await asyncio.gather(*(call_each(values[task::tasks]) for task in range(tasks)))
    return [*share for share in shares]


def draw_values(case: Case, size: int) -> list[str]:
    if not case.per_value:
        return ["all"] * size
    return [
        f"user-{random.randrange(case.values) if case.values else next(_serial_numbers)}" for _ in range(size)
    ]


async def call_for(duration: float, decide: Decide, case: Case) -> Run:
    size = case.tasks * CALLS_PER_TASK or CALLS_PER_STRETCH
    calls = admitted = degraded = 0
    seconds, cpu_seconds, began = 0.0, 0.0, time.perf_counter()
    while time.perf_counter() - began < duration:
        values = draw_values(case, size)
        cpu_started, started = time.process_time(), time.perf_counter()
        answers = (
            await call_from_tasks(decide, values, case.tasks) if case.tasks else list(map(decide, values))
        )
        seconds += time.perf_counter() - started
        cpu_seconds += time.process_time() - cpu_started
        calls += size
        admitted += sum(map(bool, answers))
        degraded += sum(getattr(answer, "degraded", False) for answer in answers)
    return Run(calls, admitted, degraded, seconds, cpu_seconds, time.perf_counter() - began)


def timed_run(opener: Any, case: Case, url: str, plan: Plan) -> Run:
    """Open a limiter for this run alone, so that its background work slows no other."""

    async def measure() -> Run:
        async with opener(case, url) as decide:
            await call_for(plan.seconds * WARM_UP_SHARE, decide, case)
            return await call_for(plan.seconds, decide, case)

    return asyncio.run(measure())


def check(who: str, run: Run, case: Case, exact: bool) -> None:
    if case.per_value or run.calls < case.per_second:
        if run.admitted < run.calls:
            raise WrongAnswers(f"{who} refused calls that were within the limit: {run}")
    elif exact:
        windows = math.ceil(run.elapsed + 0.1)  # A run can begin and end in the middle of a bucket.
        if run.admitted - run.degraded > windows * case.per_second:
            raise WrongAnswers(f"{who} admitted more than {case.per_second:,} a second: {run}")


def compare(name: str, url: str, plan: Plan, table: Table) -> None:
    case = LOADS[name]
    peers = limiters.peers(case) if plan.with_peers else {}
    openers = {**peers, OURS: limiters.open_ours}
    results = alternate(
        {who: functools.partial(timed_run, openers[who], case, url, plan) for who in openers}, plan
    )
    rates = {who: [run.calls / run.seconds / 1000 for run in runs] for who, runs in results.items()}
    fastest = max(peers, key=lambda who: statistics.median(rates[who]), default=None)
    for who, runs in results.items():
        table.row(
            name,
            who,
            spread(rates[who], 1),
            f"{1000 / statistics.median(rates[who]):.2f}",
            ratio(rates[OURS], rates[fastest]) if who == OURS and fastest else "",
            f"{sum(run.degraded for run in runs):,}" if who == OURS else "",
        )
        for each in runs:
            check(f"{name}: {who}", each, case, exact=who == OURS)


def run(loads: Sequence[str], plan: Plan) -> None:
    columns = {"load": 24, "limiter": 21, "thousands a second": 25, "us a call": 0}
    table = Table("Embedded", columns | {"ratio to the fastest peer": 0, "in fallback": 0})
    for name in loads:
        with RedisServer() as redis, programs.distant(redis, LOADS[name].redis_ms) as url, going_on():
            compare(name, url, (plan if name in HEADLINES else plan.brief()).scaled(RUN_SHARE), table)
