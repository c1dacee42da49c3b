"""Find the template that a Starlette or FastAPI router is about to choose."""

import re
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from starlette.routing import Host, Match, Mount

from token_server.gateway.checks import Route
from token_server.integrations.routes import unwrap
from token_server.integrations.templates import spellings

REREAD_SECONDS = 5.0  # An application may add routes as it runs, so a miss reads them again, this rarely.


class Candidate(NamedTuple):
    position: int
    route: Route
    regex: re.Pattern[str] | None = None
    methods: set[str] | None = None
    scope_type: str | None = None  # None for a mount, which takes any.
    host: Host | None = None
    inner: Table | None = None


class Table:
    """A router's routes, by the directory that their paths begin with. A request tries only a few."""

    def __init__(self, router: Any, prefix: str = "") -> None:
        own: dict[str, list[Candidate]] = {"": []}
        for position, (original, route) in enumerate(_flat_routes(router)):
            if candidate := _candidate(position, original, route, prefix):
                literal = (getattr(route, "path", None) or "").partition("{")[0]
                own.setdefault(literal.rpartition("/")[0], []).append(candidate)
        self._longest = max(map(len, own))
        self._by_directory = {
            directory: sorted(each for parent in _parents(directory) for each in own.get(parent, ()))
            for directory in own
        }

    def find(self, scope: Any, path: str, method: str | None) -> Route:
        directory = path[: self._longest + 1].rpartition("/")[0]
        while (candidates := self._by_directory.get(directory)) is None:
            directory = directory.rpartition("/")[0]
        for _, route, regex, methods, scope_type, host, inner in candidates:
            if host is not None:
                if host.matches(scope)[0] is Match.FULL:
                    return inner.find(scope, path, method) if inner else ()
            elif regex is not None and (match := regex.match(path)):
                if scope_type is None:
                    return inner.find(scope, "/" + match["path"], method) if inner else route
                if scope_type == scope["type"] and (not methods or method in methods):
                    return route
        return ()


class StarletteRoutes:
    def __init__(self, router: Any) -> None:
        self._router = router
        self._read()

    def _read(self) -> None:
        self._table, self._read_at = Table(self._router), time.monotonic()

    def __call__(self, scope: Any, path: str) -> Route:
        route = self._table.find(scope, path, method := scope.get("method"))
        if not route and time.monotonic() - self._read_at >= REREAD_SECONDS:
            self._read()
            route = self._table.find(scope, path, method)
        return self._table.find(scope, path, "GET") if not route and method == "HEAD" else route


def router_of(app: object) -> Any:
    return unwrap(app, "starlette.applications", "Starlette") or unwrap(app, "starlette.routing", "Router")


def _flat_routes(router: Any) -> Iterator[tuple[Any, Any]]:
    """Each route, with what holds its whole path. Newer FastAPI keeps an included router's routes nested."""
    if contexts := getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", None):
        return ((context.original_route, context) for context in contexts(router.routes))
    return ((route, route) for route in router.routes)


def _candidate(position: int, original: Any, route: Any, prefix: str) -> Candidate | None:
    if isinstance(original, Host):
        return Candidate(position, (), host=original, inner=_inner_table(route, prefix))
    if not hasattr(route, "path_regex"):
        return None
    path = prefix + route.path
    if isinstance(original, Mount):
        inner = _inner_table(route, path)
        return Candidate(position, spellings(path + "/{path}"), route.path_regex, inner=inner)
    scope_type = "http" if hasattr(original, "methods") else "websocket"
    return Candidate(position, spellings(path), route.path_regex, getattr(route, "methods", None), scope_type)


def _inner_table(route: Any, prefix: str) -> Table | None:
    return Table(router, prefix) if (router := router_of(route.app)) else None


def _parents(directory: str) -> Iterator[str]:
    yield directory
    while directory:
        yield (directory := directory.rpartition("/")[0])
