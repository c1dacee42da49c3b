"""The ASGI application: access, routing, headers and errors."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import trio
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route, Router
from starlette.staticfiles import StaticFiles
from starlette.types import Message, Receive, Scope, Send

from token_server.admin import metrics
from token_server.admin.access import TOKEN_FILE, Access
from token_server.admin.arguments import arguments_for
from token_server.admin.endpoints import Api
from token_server.admin.errors import Refusal
from token_server.admin.registry import ENDPOINTS, Document, Endpoint
from token_server.rules.errors import RuleError
from token_server.server.service import Service
from token_server.store.errors import NoSuchVersion, StoreError

log = logging.getLogger("token_server")

STATIC = Path(__file__).with_name("static")
READERS = 4

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "font-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Application:
    def __init__(self, service: Service, access: Access) -> None:
        self._service = service
        self._access = access
        self._api = Api(service)
        # Apart, so that a long import holds up neither the live figures nor a scrape.
        self._readers, self._writer, self._scraper = map(trio.CapacityLimiter, (READERS, 1, 1))
        self._files = StaticFiles(directory=STATIC, check_dir=False)
        by_path: dict[str, dict[str, Endpoint]] = {}
        for endpoint in ENDPOINTS:
            by_path.setdefault(endpoint.path, {})[endpoint.method] = endpoint
        routes = [Route(path, partial(self._call, each), methods=each) for path, each in by_path.items()]
        routes += [
            Route("/healthz", self._healthy),
            Route("/readyz", self._ready),
            Route("/metrics", self._scrape),
            Route("/", self._page),
        ]
        self._router = Router([*routes, Mount("/static", self._files)], redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await send({"type": "websocket.close"})
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        # Routed undecoded, as a namespace may hold a slash. With "app" set, the router raises its errors.
        scope = {**scope, "path": scope["raw_path"].decode("latin-1"), "app": self}
        try:
            await self._router(scope, receive, send_with_headers)
        except ClientDisconnect:
            pass
        except Exception as error:
            await _explain(error)(scope, receive, send_with_headers)

    async def _call(self, endpoints: Mapping[str, Endpoint], request: Request) -> Response:
        # No cookie is ever accepted and no CORS header sent, so another site's page cannot act.
        if (role := self._access.role_of(request.headers.get("authorization", ""))) is None:
            raise Refusal(
                401,
                "send Authorization: Bearer with the admin token, which is --admin-token "
                f"or else the file {TOKEN_FILE} in the server's state directory",
            )
        endpoint = endpoints["GET" if request.method == "HEAD" else request.method]
        arguments = await arguments_for(endpoint, request, role)
        limiter = self._writer if arguments.keys() & {"intent", "document"} else self._readers
        return await trio.to_thread.run_sync(
            lambda: _respond(endpoint.handler(self._api, **arguments)),
            limiter=limiter,
            abandon_on_cancel=True,
        )

    async def _healthy(self, _: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def _ready(self, _: Request) -> Response:
        """Ready in fallback too: every server would leave the balancer at once, when they are needed most."""
        is_serving = self._service.listener.fileno() != -1
        return PlainTextResponse("ready\n") if is_serving else PlainTextResponse("stopping\n", 503)

    async def _scrape(self, _: Request) -> Response:
        text = await trio.to_thread.run_sync(metrics.exposition, self._service, limiter=self._scraper)
        return Response(text, media_type=metrics.CONTENT_TYPE)

    async def _page(self, request: Request) -> Response:
        return await self._files.get_response("index.html", request.scope)


def _json(content: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(json.dumps(content, separators=(",", ":")), status, headers, "application/json")


def _respond(result: Any) -> Response:
    if isinstance(result, Document):
        return Response(result.text, headers={"ETag": f'"{result.version}"'}, media_type="application/json")
    return _json(result, headers={"ETag": f'"{result["version"]}"'} if "version" in result else None)


def _explain(error: Exception) -> Response:
    headers: Mapping[str, str] | None = None
    match error:
        case Refusal():
            refusal = error
            headers = {"WWW-Authenticate": "Bearer"} if error.status == 401 else None
        case HTTPException():
            refusal, headers = Refusal(error.status_code, error.detail), error.headers
        case RuleError():
            refusal = Refusal(422, error.faults)
        case NoSuchVersion():
            refusal = Refusal(404, str(error))
        case StoreError():
            refusal = Refusal(503, str(error))
        case _:
            log.error("The management API failed", exc_info=error)
            refusal = Refusal(500, "a fault of the server's; its log has the details")
    faults = [asdict(fault) for fault in refusal.faults]
    return _json({"error": str(refusal), "faults": faults, **refusal.details}, refusal.status, headers)
