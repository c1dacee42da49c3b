"""One FastAPI application: bare, under our middleware, and under `slowapi`."""

import os

import slowapi
from fastapi import FastAPI, Request, Response
from slowapi.util import get_remote_address

from bench.servers import NEVER_REACHED
from token_server import Limiter
from token_server.integrations.asgi import LimiterMiddleware

ROUTE = "/users/{id}"
RULES = {
    "gw-flow": [{"resource": ROUTE, "count": NEVER_REACHED, "paramItem": {"parseStrategy": "client-ip"}}]
}


def bare(decorate=lambda view: view) -> FastAPI:
    async def view(request: Request) -> Response:
        return Response(b"ok")

    app = FastAPI()
    app.get(ROUTE)(decorate(view))
    return app


def with_middleware(limiter: Limiter) -> FastAPI:
    app = bare()
    app.add_middleware(LimiterMiddleware, limiter)
    return app


def with_slowapi(redis_url: str | None = None) -> FastAPI:
    """In its fastest form: the decorator alone, a fixed window and no headers."""
    storage = redis_url or os.environ["REDIS_URL"]
    limiter = slowapi.Limiter(get_remote_address, storage_uri=storage, key_style="endpoint")
    app = bare(limiter.limit(f"{NEVER_REACHED}/second"))
    app.state.limiter = limiter
    return app
