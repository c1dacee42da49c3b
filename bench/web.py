"""The middleware and decisions over HTTP, beside `slowapi` on the same Redis."""

import asyncio
import contextlib
import functools
import itertools
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from ipaddress import IPv4Address
from pathlib import Path
from typing import Any

from bench import web_apps
from bench.measure import OURS, Plan, Table, WrongAnswers, alternate, ratio, spread, warm_up
from bench.servers import NEVER_REACHED
from tests.http.calling import scope_of
from tests.http.helpers import group
from tests.http.programs import uvicorn
from tests.support.programs import require
from tests.support.redis_server import RedisServer
from tests.support.token_server import TokenServer
from token_server import Limiter
from token_server.integrations.asgi import LimiterMiddleware

REQUESTS_PER_STRETCH = 640
WARM_UP_SECONDS = 0.2
CONNECTIONS = 64
FEW_GROUPS, MANY_GROUPS = 10, 1000

Scopes = Iterator[dict[str, Any]]
Row = tuple[str, str, str, str]  # What is compared, the peer's figure, ours, and the ratio.

_serial_numbers = itertools.count()


def microseconds_each(app: Any, scopes: Scopes, plan: Plan, tasks: int = 1) -> float:
    """Call an ASGI application directly, so that no server's cost hides the limiter's."""

    async def receive() -> dict[str, Any]:
        return {"type": "http.request"}

    async def send(message: dict[str, Any]) -> None:
        if message.get("status", 200) != 200:
            raise WrongAnswers(f"a request within its limit got {message['status']}")

    async def call_each(share: list[dict[str, Any]]) -> None:
        for scope in share:
            await app(scope, receive, send)

    async def call_for(duration: float) -> float:
        calls, seconds = 0, 0.0
        while seconds < duration:
            stretch = list(itertools.islice(scopes, REQUESTS_PER_STRETCH))
            started = time.perf_counter()
            await asyncio.gather(*(call_each(stretch[task::tasks]) for task in range(tasks)))
            seconds += time.perf_counter() - started
            calls += len(stretch)
        return seconds / calls * 1e6

    asyncio.run(call_for(WARM_UP_SECONDS))
    return asyncio.run(call_for(plan.seconds))


def guarded_run(
    redis: RedisServer, rules: Any, guard: Callable[..., Any], scopes: Scopes, plan: Plan, tasks: int = 1
) -> float:
    """Open a limiter for this run alone, so that its background work slows no other."""
    with Limiter(redis.url, rules=rules) as limiter:
        figure = microseconds_each(guard(limiter), scopes, plan, tasks)
        engine = limiter.passage.node.engine
        if engine.namespace("default").decisions() < REQUESTS_PER_STRETCH:
            raise WrongAnswers("no rule counted the requests")
    return figure


def middleware(redis: RedisServer, plan: Plan, *, new_clients: bool, tasks: int = 1) -> Row:
    scopes = (
        scope_of(f"/users/{number}", peer=str(IPv4Address(number if new_clients else 1)))
        for number in _serial_numbers
    )
    contestants = {
        "bare": lambda: microseconds_each(web_apps.bare(), scopes, plan, tasks),
        OURS: lambda: guarded_run(redis, web_apps.RULES, web_apps.with_middleware, scopes, plan, tasks),
    }
    if plan.with_peers:
        contestants["slowapi"] = lambda: microseconds_each(
            web_apps.with_slowapi(redis.url), scopes, plan, tasks
        )
    times = alternate(contestants, plan)
    added = {who: [a - b for a, b in zip(times[who], times["bare"], strict=True)] for who in times}
    return _row("us added to a request; slowapi", added.get("slowapi"), added[OURS])


def groups(redis: RedisServer, plan: Plan) -> Row:
    """The same requests, each on a new path, under 10 groups and under 1,000, each group with a rule."""

    async def application(_scope: Any, _receive: Any, send: Any) -> None:
        await send({"type": "http.response.start", "status": 200})

    def run_with(count: int) -> float:
        shapes = [("/a/s{}/**", "ant"), ("/**/s{}/*", "ant"), (r"/[a-z]+/s{}/\d+", "regex")]
        patterns = {f"g{n}": shapes[n % len(shapes)] for n in range(count)}
        rules = {
            "gw-api-group": [
                group(name, text.format(name[1:]), how=how) for name, (text, how) in patterns.items()
            ],
            "gw-flow": [{"resource": name, "count": NEVER_REACHED} for name in patterns],
        }
        scopes = (scope_of(f"/a/s{number % FEW_GROUPS}/{number}") for number in _serial_numbers)
        guard = functools.partial(LimiterMiddleware, application, route=lambda _: None)
        return guarded_run(redis, rules, guard, scopes, plan)

    times = alternate({str(n): functools.partial(run_with, n) for n in (FEW_GROUPS, MANY_GROUPS)}, plan)
    return _row("us a request with 1,000 groups; with 10", times[str(FEW_GROUPS)], times[str(MANY_GROUPS)])


def wrk(seconds: float, *arguments: str) -> float:
    """Return thousands of requests a second."""
    command = [require("wrk"), "-t1", f"-c{CONNECTIONS}", f"-d{max(1, round(seconds))}s", *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    if "Non-2xx" in report or "Socket errors" in report:
        raise WrongAnswers(f"not every request was answered with 200:\n{report}")
    return float(re.findall(r"Requests/sec:\s*([\d.]+)", report)[0]) / 1000


def acquire(redis: RedisServer, plan: Plan, *, resource: str) -> Row:
    rules = {
        "flow": [{"resource": "busy", "count": NEVER_REACHED}],
        "param-flow": [{"resource": "values", "paramIdx": 0, "count": 1000}],
    }
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(TokenServer("--redis", redis.url, rules=rules))
        script = str(Path(__file__).with_name("acquire.lua"))
        targets = {OURS: ["-s", script, f"{server.http_url}/v1/namespaces/default/acquire", "--", resource]}
        if plan.with_peers:
            peer = uvicorn("bench.web_apps:with_slowapi", "--no-access-log", REDIS_URL=redis.url)
            targets["slowapi"] = [f"{stack.enter_context(peer)}/users/1"]
        for target in targets.values():
            warm_up(lambda seconds, target=target: wrk(seconds, *target), plan)
        rates = alternate({who: functools.partial(wrk, plan.seconds, *targets[who]) for who in targets}, plan)
    return _row("thousands a second; FastAPI + slowapi", rates.get("slowapi"), rates[OURS])


def _row(figure: str, theirs: Sequence[float] | None, ours: Sequence[float]) -> Row:
    return figure, spread(theirs, 1) if theirs else "", spread(ours, 1), ratio(ours, theirs) if theirs else ""


LOADS: dict[str, Callable[[RedisServer, Plan], Row]] = {
    "middleware": functools.partial(middleware, new_clients=False),
    "middleware-new-clients": functools.partial(middleware, new_clients=True),
    "middleware-new-64-tasks": functools.partial(middleware, new_clients=True, tasks=CONNECTIONS),
    "acquire": functools.partial(acquire, resource="busy"),
    "acquire-new-values": functools.partial(acquire, resource="values"),
    "groups": groups,
}


def run(loads: Sequence[str], plan: Plan) -> None:
    table = Table("HTTP", {"load": 23, "figure; compared with": 39, "peer": 21, OURS: 21, "ratio": 19})
    for name in loads:
        with RedisServer() as redis:
            table.row(name, *LOADS[name](redis, plan))


if __name__ == "__main__":
    run(list(LOADS), Plan(seconds=1, rounds=3, max_warm_up=1, with_peers=True))
