"""Put a limiter in front of an ASGI application, such as FastAPI, Starlette or Django."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from token_server.engine.decision import Decision
from token_server.gateway.checks import checks_for
from token_server.gateway.proxies import TrustedProxies
from token_server.gateway.request import Request, Uncountable
from token_server.gateway.responses import Response, problem, refusal
from token_server.integrations import routes
from token_server.integrations.visit import FIRST_ERROR_STATUS, Visit
from token_server.limiter import Limiter, chain
from token_server.limiter.blocked import Blocked
lazy from token_server.integrations.starlette_routes import StarletteRoutes, router_of

__all__ = ["LimiterMiddleware", "Response"]

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
OnBlocked = Callable[[Scope, Decision], Response | App | Awaitable[Response | App]]

_BODY_MESSAGES = ("http.response.body", "http.response.pathsend", "http.response.zerocopysend")


class LimiterMiddleware:
    """Each request enters its route and its API groups.

    `route` and `origin` are given the scope, and name the route and the caller. `on_blocked` is given the
    scope and the decision, and returns a `Response` or an ASGI application, such as a Starlette response.
    `X-Forwarded-For` is believed only from `trusted_proxies`.
    """

    def __init__(
        self,
        app: App,
        limiter: Limiter,
        *,
        route: Callable[[Scope], str | None] | None = None,
        origin: Callable[[Scope], str | None] | None = None,
        on_blocked: OnBlocked | None = None,
        trusted_proxies: str | Iterable[str] = (),
    ) -> None:
        self.app = app
        self._passage = limiter.passage
        self._find_route = routes.by_function(route) if route else None
        self._own_root = _own_root(app)
        self._origin_of = origin
        self._on_blocked = on_blocked
        self._proxies = TrustedProxies(trusted_proxies)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_http = scope["type"] == "http"
        if not is_http and scope["type"] != "websocket":
            return await self.app(scope, receive, send)
        if self._find_route is None:
            self._find_route = _route_finder(self.app, scope)
        root, path = self._own_root or scope.get("root_path", ""), scope["path"]
        if root and (path + "/").startswith(root + "/"):
            path = path[len(root) :]
        peer = client[0] if (client := scope.get("client")) else ""
        request = Request(root, path, scope.get("query_string", b""), scope["headers"], peer, self._proxies)
        route = self._find_route(scope, path)
        origin = routes.checked_name("origin", self._origin_of(scope)) if self._origin_of else None
        try:
            target, call = checks_for(request, route, origin, inbound=True)
            # A WebSocket's life is no response time, so only its handshake is checked.
            decision, admission = await self._passage.admit_async(target, call, is_http)
        except Uncountable as error:
            return await _respond(problem(400, str(error)), scope, send)
        if not decision.allowed:
            return await self._refuse(decision, scope, receive, send)
        frame = chain.Frame(route[0] if route else None, origin)
        try:
            if is_http and admission.holds_something():
                return await _watch(self.app, scope, receive, send, Visit(self._passage, admission))
            return await self.app(scope, receive, send)
        finally:
            frame.leave()

    async def _refuse(self, decision: Decision, scope: Scope, receive: Receive, send: Send) -> None:
        if self._on_blocked is None or scope["type"] != "http":
            return await _respond(refusal(decision), scope, send)
        answer = self._on_blocked(scope, decision)
        if inspect.isawaitable(answer):
            answer = await answer
        if isinstance(answer, Response):
            return await _respond(answer, scope, send)
        return await answer(scope, receive, send)


def _own_root(app: App) -> str | None:
    """A mount point set in the application, which it puts in place of the server's."""
    if routes.unwrap(app, "django.core.handlers.base", "BaseHandler"):
        return getattr(sys.modules["django.conf"].settings, "FORCE_SCRIPT_NAME", None)
    return getattr(routes.unwrap(app, "fastapi.applications", "FastAPI"), "root_path", None)


def _route_finder(app: App, scope: Scope) -> routes.RouteFinder[Scope]:
    if by_django := routes.by_django(app):
        return by_django
    router = router_of(app) or router_of(scope.get("app"))
    return StarletteRoutes(router) if router else routes.by_path


async def _watch(app: App, scope: Scope, receive: Receive, send: Send, visit: Visit) -> None:
    """Run the application. The visit ends with the response, so background tasks are no part of it."""
    failed = abandoned = False

    def end(failed: bool) -> None:
        # Or callers could open a breaker for everyone by hanging up.
        visit.end(None if failed and abandoned else failed)

    async def watched_receive() -> Message:
        nonlocal abandoned
        message = await receive()
        abandoned = abandoned or (message["type"] == "http.disconnect" and not failed)
        return message

    async def watched_send(message: Message) -> None:
        nonlocal failed, abandoned
        if message["type"] == "http.response.start":
            failed = message["status"] >= FIRST_ERROR_STATUS
        elif message["type"] in _BODY_MESSAGES and not message.get("more_body"):
            end(failed)
        try:
            await send(message)
        except OSError:
            abandoned = True
            raise

    try:
        await app(scope, watched_receive, watched_send)
        end(failed)
    except Exception as error:
        end(not isinstance(error, Blocked))
        raise
    finally:
        visit.end(None)


async def _respond(response: Response, scope: Scope, send: Send) -> None:
    kind = "http.response" if scope["type"] == "http" else "websocket.http.response"
    if scope["type"] == "websocket" and kind not in (scope.get("extensions") or ()):
        return await send({"type": "websocket.close"})
    headers = [(name.lower().encode(), value.encode("latin-1")) for name, value in response.all_headers()]
    await send({"type": f"{kind}.start", "status": response.status, "headers": headers})
    return await send({"type": f"{kind}.body", "body": response.body})
