"""Name a request's route before the framework has routed it."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from token_server.gateway.checks import Route
from token_server.gateway.paths import normalise
from token_server.integrations.templates import spellings

MAX_WRAPPERS = 32

# The attributes under which middleware, by custom, keeps what it wraps.
_INNER = ("__self__", "app", "application", "wsgi_app", "__wrapped__")

# Raw is an ASGI scope or a WSGI environ. The path comes too, decoded and without its root.
type RouteFinder[Raw] = Callable[[Raw, str], Route]


def unwrap(app: object, module: str, class_name: str) -> Any:
    """The instance of a framework's class beneath `app`'s middleware, or None. This imports nothing."""
    if (wanted := getattr(sys.modules.get(module), class_name, None)) is not None:
        return next((layer for layer in _layers(app) if isinstance(layer, wanted)), None)
    return None


def _layers(app: object) -> Iterator[object]:
    for _ in range(MAX_WRAPPERS):
        yield app
        if (app := next((getattr(app, name) for name in _INNER if hasattr(app, name)), None)) is None:
            return


def by_function[Raw](function: Callable[[Raw], str | None]) -> RouteFinder[Raw]:
    def find(raw: Raw, _: str) -> Route:
        name = checked_name("route", function(raw))
        return (name,) if name else ()

    return find


def checked_name(option: str, name: object) -> str | None:
    """Anything else, such as a header's bytes, would match no rule and so pass them all."""
    if not isinstance(name, str | None):
        raise TypeError(f"{option} must return text or None, and returned a {type(name).__name__}")
    return name


def by_path(_: object, path: str) -> Route:
    return (normalise(path),)


def by_flask(wrapped: object) -> RouteFinder[Any] | None:
    if (app := unwrap(wrapped, "flask", "Flask")) is None:
        return None
    from werkzeug.exceptions import HTTPException

    def find(environ: Any, _: str) -> Route:
        try:
            adapter = app.create_url_adapter(app.request_class(environ, populate_request=False, shallow=True))
            return spellings(adapter.match(return_rule=True)[0].rule)
        except HTTPException:
            return ()
        except RuntimeError:  # A converter needs the application or the session, as to load a record.
            with app.request_context(dict(environ)) as context:
                rule = context.request.url_rule
            return spellings(rule.rule) if rule else ()

    return find


def by_django(app: object) -> RouteFinder[object] | None:
    if unwrap(app, "django.core.handlers.base", "BaseHandler") is None:
        return None
    from token_server.integrations.django_routes import find_route

    return find_route
