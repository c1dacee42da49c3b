"""What is particular to ASGI: streams, hang-ups, WebSockets and Starlette's routers."""

import asyncio

import pytest
from django.test import override_settings
from fastapi import APIRouter, BackgroundTasks, FastAPI, Request, WebSocket
from fastapi.responses import JSONResponse, StreamingResponse
from starlette.middleware.gzip import GZipMiddleware
from starlette.requests import ClientDisconnect

from tests.http import apps
from tests.http.calling import call, call_asgi, scope_of, statuses
from tests.http.helpers import breaker, hourly, one_at_a_time
from token_server.integrations import starlette_routes
from token_server.integrations.asgi import LimiterMiddleware


@pytest.fixture
def app():
    return FastAPI()


async def fine():
    return "fine"


@pytest.mark.parametrize("ending", ["finished", "cancelled"])
def test_a_stream_holds_its_slot_until_it_ends(app, make_limiter, ending):
    started, may_end = asyncio.Event(), asyncio.Event()

    async def chunks():
        yield b"first"
        started.set()
        await may_end.wait()

    app.get("/feed")(lambda: StreamingResponse(chunks()))
    app.add_middleware(LimiterMiddleware, make_limiter({"flow": [one_at_a_time("/feed")]}))

    async def scenario():
        first = asyncio.create_task(call_asgi(app, "/feed"))
        await asyncio.wait_for(started.wait(), 30)
        during = await call_asgi(app, "/feed")
        if ending == "cancelled":
            first.cancel()
        may_end.set()
        await asyncio.wait([first])
        return during.status_code, (await call_asgi(app, "/feed")).status_code

    assert asyncio.run(scenario()) == (429, 200)


def test_a_background_task_holds_no_slot(app, make_limiter):
    seen = []

    async def call_again():
        seen.append((await call_asgi(app, "/job?again=false")).status_code)

    @app.get("/job")
    async def job(tasks: BackgroundTasks, again: bool = True):
        if again:
            tasks.add_task(call_again)

    app.add_middleware(LimiterMiddleware, make_limiter({"flow": [one_at_a_time("/job")]}))
    assert statuses(app, "/job") == seen == [200]


def test_an_exception_counts_for_a_breaker_and_a_callers_hang_up_does_not(app, make_limiter):
    @app.post("/upload")
    async def upload(request: Request):
        raise RuntimeError(await request.body())

    async def hang_up(*_):
        return {"type": "http.disconnect"}

    guarded = LimiterMiddleware(app, make_limiter({"degrade": [breaker("/upload", errors=1)]}))
    with pytest.raises(ClientDisconnect):
        asyncio.run(guarded(scope_of("/upload", method="POST"), hang_up, hang_up))
    with pytest.raises(RuntimeError):
        call(guarded, "/upload", method="POST")
    assert statuses(guarded, "/upload", method="POST") == [503]


def test_a_websocket_handshake_is_limited(app, make_limiter):
    @app.websocket("/chat/{room}")
    async def chat(socket: WebSocket):
        await socket.accept()

    def handshake(path, **extensions):
        inbox, sent = asyncio.Queue(), asyncio.Queue()
        inbox.put_nowait({"type": "websocket.connect"})
        scope = scope_of(path) | {"type": "websocket", "extensions": extensions}
        asyncio.run(app(scope, inbox.get, sent.put))
        return sent.get_nowait()

    app.add_middleware(LimiterMiddleware, make_limiter({"gw-flow": [hourly("/chat/{room}", 1)]}))
    assert handshake("/chat/a")["type"] == "websocket.accept"
    assert handshake("/chat/b")["type"] == "websocket.close"
    assert handshake("/chat/c", **{"websocket.http.response": {}})["status"] == 429


def test_routes_are_found_under_mounts_hosts_and_other_middleware(app, make_limiter):
    inner, router = FastAPI(), APIRouter()
    inner.get("/items/{id}")(fine)
    router.mount("/v2", GZipMiddleware(inner))
    app.include_router(router, prefix="/api")
    app.host("admin.example", inner)
    app.mount("/static", JSONResponse("file"))
    app.get("/{page}/{part}")(fine)
    app.get("/late/page")(fine)  # Never reached, as the one above comes first.
    app.post("/{any}/{other}")(fine)
    names = ["/api/v2/items/{id}", "/items/{id}", "/static/{path}", "/{page}/{part}", "/{any}/{other}"]
    guarded = LimiterMiddleware(GZipMiddleware(app), make_limiter({"gw-flow": [hourly(n, 0) for n in names]}))
    answers = [
        call(guarded, "/api/v2/items/1"),
        call(guarded, "/items/1", headers={"Host": "admin.example"}),
        call(guarded, "/static/a/b.css"),
        call(guarded, "/late/page"),
        call(guarded, "/late/page", method="POST"),
    ]
    assert [answer.json()["rule"] for answer in answers] == names


def test_a_route_added_while_running_is_found(app, make_limiter, monkeypatch):
    guarded = LimiterMiddleware(app, make_limiter({"gw-flow": [hourly("/new", 0)]}))
    assert statuses(guarded, "/new") == [404]
    app.get("/new")(fine)
    monkeypatch.setattr(starlette_routes, "REREAD_SECONDS", 0)
    assert statuses(guarded, "/new", "/other") == [429, 404]


def test_with_no_framework_the_route_is_the_path_and_a_starlette_response_can_refuse(make_limiter):
    async def busy(scope, decision):
        return JSONResponse(scope["path"], 503)

    guarded = LimiterMiddleware(
        JSONResponse("fine"), make_limiter({"gw-flow": [hourly("/a", 1)]}), on_blocked=busy
    )
    assert statuses(guarded, "/a", "//a", "/b") == [200, 503, 200]


def test_the_route_is_the_entrance_of_the_calls_made_under_it(app, make_limiter):
    limiter = make_limiter(
        {"flow": [{"resource": "db", "count": 0, "strategy": "chain", "refResource": "/a"}]}
    )
    for path in ("/a", "/b"):
        app.get(path)(lambda: limiter.acquire("db").allowed)
    app.add_middleware(LimiterMiddleware, limiter)
    assert [call(app, path).json() for path in ("/a", "/b")] == [False, True]


def test_a_mount_point_set_in_the_application_is_no_way_around_its_routes(app, make_limiter):
    rules = {"gw-flow": [hourly("/users/{id}", 2)]}
    app.root_path = "/api"
    app.get("/users/{id}")(fine)
    with override_settings(FORCE_SCRIPT_NAME="/api"):
        for guarded in (
            LimiterMiddleware(app, make_limiter(rules)),
            apps.django_asgi_app(make_limiter(rules)),
        ):
            assert statuses(guarded, "/users/1", "/api/users/1", "/api/users/1") == [200, 200, 429]
