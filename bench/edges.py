"""What the WSGI middleware and the HTTP clients add to a request, and the server's gateway check."""

import asyncio
import functools
import itertools
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import flask
import httpx
import requests
import urllib3

from bench import web
from bench.measure import Plan, Table, WrongAnswers, alternate, going_on, spread, warm_up
from bench.servers import NEVER_REACHED, stop_and_count
from tests.http.calling import environ_of
from tests.support.redis_server import RedisServer
from tests.support.token_server import TokenServer
from token_server import Limiter
from token_server.integrations.httpx import AsyncLimiterTransport, LimiterTransport
from token_server.integrations.requests import LimiterAdapter, make_response
from token_server.integrations.wsgi import LimiterMiddleware

HOST, ROUTE = "https://shop.example", "/users/{id}"
GATEWAY = "gateway-check"
RULES = {
    "flow": [{"resource": name, "count": NEVER_REACHED, "durationInSec": 3600} for name in (HOST, ROUTE)],
    "gw-flow": [{"resource": GATEWAY, "count": NEVER_REACHED, "paramItem": {"parseStrategy": "client-ip"}}],
}
WARM_UP_SHARE = 0.2

Send = Callable[[str], Awaitable[int]]  # From a path to a status. Nothing leaves the process.

_paths = (f"/users/{number}" for number in itertools.count())


def through_flask(limiter: Limiter | None) -> Send:
    app = flask.Flask(__name__)
    app.get("/users/<int:id>")(lambda id: "ok")
    handle = LimiterMiddleware(app.wsgi_app, limiter) if limiter else app.wsgi_app

    async def send(path: str) -> int:
        statuses = []
        body = handle(environ_of(path), lambda status, *_: statuses.append(status))
        b"".join(body)
        body.close()
        return int(statuses[0][:3])

    return send


def canned_transport() -> httpx.MockTransport:
    return httpx.MockTransport(lambda _: httpx.Response(200, stream=httpx.ByteStream(b"ok")))


def through_httpx(limiter: Limiter | None) -> Send:
    client = httpx.Client(
        transport=LimiterTransport(limiter, canned_transport()) if limiter else canned_transport()
    )

    async def send(path: str) -> int:
        return client.get(HOST + path).status_code

    return send


def through_async_httpx(limiter: Limiter | None) -> Send:
    transport = AsyncLimiterTransport(limiter, canned_transport()) if limiter else canned_transport()
    client = httpx.AsyncClient(transport=transport)

    async def send(path: str) -> int:
        return (await client.get(HOST + path)).status_code

    return send


class CannedAdapter(requests.adapters.HTTPAdapter):
    def send(self, *_: Any, **__: Any) -> requests.Response:
        response = make_response(200)
        response.raw = urllib3.HTTPResponse(response.raw, preload_content=False)
        return response


class GuardedAdapter(LimiterAdapter, CannedAdapter):
    pass


def through_requests(limiter: Limiter | None) -> Send:
    session = requests.Session()
    session.trust_env = False
    session.mount(HOST, GuardedAdapter(limiter) if limiter else CannedAdapter())

    async def send(path: str) -> int:
        with session.get(HOST + path) as response:
            return response.status_code

    return send


IN_PROCESS = {
    "wsgi": through_flask,
    "httpx": through_httpx,
    "httpx-async": through_async_httpx,
    "requests": through_requests,
}
LOADS = [*IN_PROCESS, GATEWAY]


async def send_for(seconds: float, send: Send) -> tuple[int, float]:
    """Return how many requests were sent, and the microseconds of each."""
    sent, began = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        if (status := await send(next(_paths))) != 200:
            raise WrongAnswers(f"a request within its limit got {status}")
        sent += 1
    return sent, elapsed / sent * 1e6


def in_process(name: str, redis: RedisServer, plan: Plan) -> list[str]:
    with Limiter(redis.url, rules=RULES) as limiter:
        senders = {"bare": IN_PROCESS[name](None), "guarded": IN_PROCESS[name](limiter)}
        for send in senders.values():
            warm_ups, _ = asyncio.run(send_for(plan.seconds * WARM_UP_SHARE, send))
        turns = {
            who: lambda send=send: asyncio.run(send_for(plan.seconds, send)) for who, send in senders.items()
        }
        results = alternate(turns, plan)
    with Limiter(redis.url, rules=RULES) as witness:
        counted = sum(usage.used for resource in (HOST, ROUTE) for usage in witness.usage(resource))
    if counted != (sent := warm_ups + sum(count for count, _ in results["guarded"])):
        raise WrongAnswers(f"{name}: {sent:,} requests were sent, and {counted:,} counted")
    bare, guarded = ([each for _, each in runs] for runs in results.values())
    return [
        spread(bare, 1),
        spread(guarded, 1),
        spread((b - a for a, b in zip(bare, guarded, strict=True)), 1),
    ]


def gateway(redis: RedisServer, plan: Plan) -> list[str]:
    with TokenServer("--redis", redis.url, rules=RULES) as server:
        headers = ["-H", "X-Forwarded-Uri: /users/7?page=2", "-H", "X-Forwarded-For: 192.0.2.1"]
        target = [*headers, f"{server.http_url}/v1/namespaces/default/gateway?route={GATEWAY}"]
        warm_up(lambda seconds: web.wrk(seconds, *target), plan)
        rates = alternate({GATEWAY: functools.partial(web.wrk, 1, *target)}, plan)[GATEWAY]
        decisions, _ = stop_and_count(server)
    if decisions < sum(rates) * 1000:
        raise WrongAnswers(f"a rule counted only {decisions:,} of the gateway checks")
    return ["", spread((1000 / rate for rate in rates), 1), ""]


def run(loads: Sequence[str], plan: Plan) -> None:
    title = f"Microseconds a request, on a busy rule; the gateway check is over {web.CONNECTIONS} connections"
    table = Table(title, {"load": 13, "bare": 21, "guarded": 21, "added": 21})
    for name in loads:
        with RedisServer() as redis, going_on():
            table.row(name, *(gateway(redis, plan) if name == GATEWAY else in_process(name, redis, plan)))
