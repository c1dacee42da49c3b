"""What a call costs under each kind of rule, through `acquire`, `entry` and `protect`. No rule is ever reached."""

import contextlib
import functools
import statistics
from collections.abc import AsyncIterator, Sequence
from typing import Any

from bench import embedded
from bench.limiters import RESOURCE, Case, Decide
from bench.measure import Plan, Table, WrongAnswers, alternate, going_on, spread
from bench.servers import NEVER_REACHED
from tests.support.redis_server import RedisServer
from token_server import Blocked, Limiter, Reason, call_context

ORIGIN, ENTRANCE = "web", "front"
INTERFACES = ("acquire", "entry", "protect")

Rule = tuple[str, dict[str, Any]]  # A kind, and the fields.


def flow(**fields: Any) -> Rule:
    return "flow", {"resource": RESOURCE, "count": NEVER_REACHED, **fields}


def per_value(**fields: Any) -> Rule:
    return "param-flow", flow(paramIdx=0, **fields)[1]


BREAKER = "degrade", {"resource": RESOURCE, "grade": "error-ratio", "count": 0.5, "timeWindow": 10}
ALLOW_LIST = "authority", {"resource": RESOURCE, "limitApp": ORIGIN}
SYSTEM = "system", {"qps": NEVER_REACHED, "maxThread": 1000}
COUNTING = {
    "window": [flow()],
    "pace": [flow(controlBehavior="pace")],
    "warm-up": [flow(controlBehavior="warm-up")],
    "concurrency": [flow(grade="concurrency")],
    "values": [per_value()],
    "values-burst": [per_value(burstCount=10)],
    "three-windows": [flow(), flow(durationInSec=60), flow(period="day")],
}
LOADS: dict[str, list[Rule]] = {
    "no-rule": [],
    **COUNTING,
    **{
        f"local-{name}": [(kind, fields | {"clusterMode": False}) for kind, fields in rules]
        for name, rules in COUNTING.items()
    },
    "quota": [flow(period="month", timezone="Europe/Paris")],
    "1000-buckets": [flow(clusterConfig={"windowIntervalMs": 10_000, "sampleCount": 1000})],
    "origin": [flow(limitApp="other")],
    "chain": [flow(strategy="chain", refResource=ENTRANCE)],
    "relate": [flow(strategy="relate", refResource="payments")],
    "regex": [flow(resource="ord.*", regex=True)],
    "shadow": [flow(shadow=True)],
    "breaker": [BREAKER],
    "authority": [ALLOW_LIST],
    "system": [SYSTEM],
    "window-and-values": [flow(), per_value()],
    "window-and-local": [flow(), flow(clusterMode=False)],
    "window-and-breaker": [flow(), BREAKER],
    "everything": [
        flow(),
        per_value(),
        flow(grade="concurrency", clusterMode=False),
        BREAKER,
        ALLOW_LIST,
        SYSTEM,
    ],
}
CASE = Case(per_value=True, values=10)


@contextlib.asynccontextmanager
async def open_limiter(rules: list[Rule], interface: str, _case: Case, url: str) -> AsyncIterator[Decide]:
    document: dict[str, list[dict[str, Any]]] = {"flow": []}
    for kind, fields in rules:
        document.setdefault(kind, []).append(fields)
    inbound = SYSTEM in rules
    with Limiter(url, rules=document) as limiter, call_context(entrance=ENTRANCE, origin=ORIGIN):

        def enter(value: str) -> object:
            with limiter.entry(RESOURCE, args=(value,), inbound=inbound) as entry:
                return entry.decision

        if rules and not inbound and enter("first").reason is Reason.NO_RULE:
            raise WrongAnswers(f"no rule applied to the calls, of {rules}")
        try:
            yield {
                "acquire": lambda value: limiter.acquire(RESOURCE, args=(value,)),
                "entry": enter,
                "protect": limiter.protect(RESOURCE, inbound=inbound)(lambda value: True),
            }[interface]
        except Blocked as refusal:
            raise WrongAnswers(f"within the limit, {refusal}") from None


def measure(name: str, url: str, plan: Plan, table: Table) -> None:
    openers = {how: functools.partial(open_limiter, LOADS[name], how) for how in INTERFACES}
    turns = {how: functools.partial(embedded.timed_run, openers[how], CASE, url, plan) for how in openers}
    results = alternate(turns, plan)
    table.row(
        name,
        *(spread((run.seconds / run.calls * 1e6 for run in runs), 1) for runs in results.values()),
        " / ".join(
            f"{statistics.median(run.cpu_seconds / run.calls for run in runs) * 1e6:.1f}"
            for runs in results.values()
        ),
        sum(run.degraded for runs in results.values() for run in runs),
    )
    for how, runs in results.items():
        for each in runs:
            embedded.check(f"{name}: {how}", each, CASE, exact=True)


def run(loads: Sequence[str], plan: Plan) -> None:
    columns = {"load": 20, **dict.fromkeys(INTERFACES, 20), "of which CPU here": 21, "in fallback": 0}
    table = Table("Microseconds a call, by rule; cluster-wide unless local, and 10 values", columns)
    for name in loads:
        with RedisServer() as redis, going_on():
            measure(name, redis.url, plan, table)
