"""The FastAPI dependency, and the example of daily quotas."""

import asyncio
import runpy

import pytest
from fastapi import Depends, FastAPI, HTTPException, WebSocket
from fastapi.responses import PlainTextResponse

import token_server
from tests.http.calling import call, scope_of, statuses
from tests.http.helpers import breaker
from tests.support.programs import ROOT
from token_server.integrations.fastapi import Refused, limit

TWO_EACH = {"param-flow": [{"resource": "api", "paramIdx": 0, "count": 2, "durationInSec": 60}]}


def app_with(dependency):
    app = FastAPI()

    @app.get("/", dependencies=[Depends(dependency)])
    async def view(status: int = 200):
        if status != 200:
            raise HTTPException(status)

    return app


def test_the_example_holds_each_user_to_a_plans_daily_quota(monkeypatch, make_limiter, clock):
    monkeypatch.setattr(token_server, "Limiter", lambda _, rules: make_limiter(rules))
    app = runpy.run_path(str(ROOT / "examples" / "daily_quotas.py"))["app"]

    def report(key, pages):
        return call(app, f"/report?pages={pages}", headers={"X-Api-Key": key})

    first = report("free-key", 60)
    assert first.json() == {"pages_left_today": 40}
    assert first.headers["RateLimit"].startswith('"pages:free";r=40;t=')
    assert [report("free-key", pages).status_code for pages in (41, -1, 40, 1)] == [429, 422, 200, 429]
    assert report("other-free-key", 100).json() == {"pages_left_today": 0}
    assert [report("paid-key", 1000).status_code for _ in range(11)] == [200] * 10 + [429]
    assert report("wrong-key", 1).status_code == 401

    refused = report("free-key", 1)
    assert refused.headers["Content-Type"] == "application/problem+json"
    assert refused.json()["rule"] == "pages:free"
    clock.advance(int(refused.headers["Retry-After"]))
    assert clock.now() % 86_400 == 0
    assert report("free-key", 1).json() == {"pages_left_today": 99}


def test_a_plain_function_is_given_the_request_and_no_key_is_no_free_pass(make_limiter):
    app = app_with(limit(make_limiter(TWO_EACH), "api", key=lambda request: request.headers.get("X-User")))
    assert statuses(app, "/?request=1", "/?request=2", "/?request=3") == [200, 200, 429]
    assert statuses(app, "/", headers={"X-User": "a"}) == [200]


def test_a_cost_below_one_is_refused(make_limiter):
    limiter = make_limiter(TWO_EACH)
    app = app_with(limit(limiter, "api", key=lambda _: "a", cost=lambda r: int(r.query_params["n"])))
    assert statuses(app, "/?n=-5", "/?n=2", "/?n=1") == [400, 200, 429]
    with pytest.raises(ValueError, match="whole number"):
        limit(limiter, "api", cost=0)


def test_an_exception_handler_replaces_the_refusal(make_limiter):
    app = app_with(limit(make_limiter(TWO_EACH), "api", key=lambda _: "a", cost=3))
    app.add_exception_handler(Refused, lambda _, error: PlainTextResponse(error.decision.reason, 402))
    refused = call(app, "/")
    assert (refused.status_code, refused.text) == (402, "over_limit")


def test_only_a_5xx_counts_for_a_breaker(make_limiter):
    app = app_with(limit(make_limiter({"degrade": [breaker("api", errors=1)]}), "api"))
    assert statuses(app, "/?status=404", "/?status=x", "/?status=502", "/") == [404, 422, 502, 503]


@pytest.mark.parametrize("user", [object(), ("tenant", "user"), []], ids=["record", "tuple", "list"])
def test_a_key_that_is_not_one_plain_value_is_an_error_and_no_pass(make_limiter, user):
    app = app_with(limit(make_limiter(TWO_EACH), "api", key=lambda _: user))
    with pytest.raises(TypeError, match="such as a user's id"):
        call(app, "/")


def test_a_websocket_under_the_dependency_is_limited(make_limiter):
    app = FastAPI(dependencies=[Depends(limit(make_limiter(TWO_EACH), "api", key=lambda _: "a"))])

    @app.websocket("/chat")
    async def chat(socket: WebSocket):
        await socket.accept()

    async def handshake():
        inbox, outbox = asyncio.Queue(), asyncio.Queue()
        inbox.put_nowait({"type": "websocket.connect"})
        await app(scope_of("/chat") | {"type": "websocket"}, inbox.get, outbox.put)
        first = outbox.get_nowait()
        return first.get("status", first["type"])

    assert [asyncio.run(handshake()) for _ in range(3)] == ["websocket.accept", "websocket.accept", 429]


def test_a_key_may_be_annotated_with_a_name_that_only_a_type_checker_knows(make_limiter):
    def user(name: str) -> UserId:  # noqa: F821
        return name

    app = app_with(limit(make_limiter(TWO_EACH), "api", key=user))
    assert statuses(app, *["/?name=a"] * 3, "/?name=b") == [200, 200, 429, 200]
