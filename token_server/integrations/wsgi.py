"""Put a limiter in front of a WSGI application, such as Flask or Django."""

import math
from collections.abc import Callable, Iterable, Iterator
from http.client import responses as phrases
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from token_server.engine.decision import Decision
from token_server.gateway.checks import checks_for
from token_server.gateway.proxies import TrustedProxies
from token_server.gateway.request import Request, Uncountable
from token_server.gateway.responses import Response, problem, refusal
from token_server.integrations import routes
from token_server.integrations.visit import FIRST_ERROR_STATUS, Visit
from token_server.limiter import Limiter, chain
from token_server.limiter.blocked import Blocked

__all__ = ["LimiterMiddleware", "Response"]


class LimiterMiddleware:
    """Each request enters its route and its API groups.

    `route` and `origin` are given the environ, and name the route and the caller. `on_blocked` is given the
    environ and the decision, and returns a `Response` or a WSGI application, such as a Flask response.
    `X-Forwarded-For` is believed only from `trusted_proxies`.
    """

    def __init__(
        self,
        app: WSGIApplication,
        limiter: Limiter,
        *,
        route: Callable[[WSGIEnvironment], str | None] | None = None,
        origin: Callable[[WSGIEnvironment], str | None] | None = None,
        on_blocked: Callable[[WSGIEnvironment, Decision], Response | WSGIApplication] | None = None,
        trusted_proxies: str | Iterable[str] = (),
    ) -> None:
        self.app = app
        self._passage = limiter.passage
        self._find_route = routes.by_function(route) if route else _route_finder(app)
        self._origin_of = origin
        self._on_blocked = on_blocked
        self._proxies = TrustedProxies(trusted_proxies)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        path = _text(environ.get("PATH_INFO", ""))
        request = _EnvironRequest(environ, path, self._proxies)
        route = self._find_route(environ, path)
        origin = routes.checked_name("origin", self._origin_of(environ)) if self._origin_of else None
        try:
            decision, admission = self._passage.admit(*checks_for(request, route, origin, inbound=True), True)
        except Uncountable as error:
            return _respond(problem(400, str(error)), environ, start_response)
        if not decision.allowed:
            answer = self._on_blocked(environ, decision) if self._on_blocked else refusal(decision)
            if isinstance(answer, Response):
                return _respond(answer, environ, start_response)
            return answer(environ, start_response)
        frame = chain.Frame(route[0] if route else None, origin)
        try:
            if admission.holds_something():
                return _WatchedResponse(self.app, environ, start_response, Visit(self._passage, admission))
            return self.app(environ, start_response)
        finally:
            frame.leave()


class _EnvironRequest(Request):
    __slots__ = ("_environ",)

    def __init__(self, environ: WSGIEnvironment, path: str, proxies: TrustedProxies) -> None:
        root, query = _text(environ.get("SCRIPT_NAME", "")), environ.get("QUERY_STRING", "").encode("latin-1")
        super().__init__(root, path, query, (), environ.get("REMOTE_ADDR", ""), proxies)
        self._environ = environ

    def _header_values(self, name: str) -> list[bytes]:
        key = name.upper().replace("-", "_")
        value = self._environ.get(key if key in ("CONTENT_TYPE", "CONTENT_LENGTH") else f"HTTP_{key}")
        return [] if value is None else [value.encode("latin-1").strip()]


class _WatchedResponse:
    """Runs the application, and ends the visit when the last of the body is handed over."""

    def __init__(
        self, app: WSGIApplication, environ: WSGIEnvironment, start_response: StartResponse, visit: Visit
    ) -> None:
        self._visit = visit
        self._head = head = _Head(start_response)
        try:
            self._body = app(environ, head.start_response)
        except BaseException as error:
            visit.end(_is_failure(error))
            raise

    def __iter__(self) -> Iterator[bytes]:
        sent = 0
        try:
            for chunk in self._body:
                # Once it has the whole length, a client may be back before the server asks for more.
                if (sent := sent + len(chunk)) >= self._head.length:
                    self._visit.end(self._head.failed)
                yield chunk
        except Exception as error:
            self._visit.end(_is_failure(error))
            raise
        self._visit.end(self._head.failed)

    def close(self) -> None:
        self._visit.end(self._head.failed or None)
        if close := getattr(self._body, "close", None):
            close()


class _Head:
    """Apart from the response, which the application must not refer to: dropping it frees its slot."""

    def __init__(self, start_response: StartResponse) -> None:
        self.failed = False
        self.length = math.inf
        self._start_response = start_response

    def start_response(
        self, status: str, headers: list[tuple[str, str]], /, *error: Any, **named: Any
    ) -> Any:
        self.failed = int(status[:3]) >= FIRST_ERROR_STATUS
        lengths = (int(value) for name, value in headers if name.lower() == "content-length")
        self.length = next(lengths, math.inf)
        return self._start_response(status, headers, *error, **named)


def _is_failure(error: BaseException) -> bool | None:
    if not isinstance(error, Exception):
        return None  # A worker's exit says nothing of the resource's health.
    return not isinstance(error, Blocked)


def _route_finder(app: WSGIApplication) -> routes.RouteFinder[WSGIEnvironment]:
    return routes.by_flask(app) or routes.by_django(app) or routes.by_path


def _text(native: str) -> str:
    return native if native.isascii() else native.encode("latin-1").decode(errors="replace")


def _respond(response: Response, environ: WSGIEnvironment, start_response: StartResponse) -> list[bytes]:
    start_response(f"{response.status} {phrases.get(response.status, 'Refused')}", response.all_headers())
    return [] if environ.get("REQUEST_METHOD") == "HEAD" else [response.body]
