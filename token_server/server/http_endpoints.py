"""Read which decision a request's target asks for, and with what options."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from token_server.gateway.checks import Route
from token_server.gateway.forwarded import origin_form

_ENDPOINT = re.compile(
    rb"/v1/namespaces/(?P<namespace>[^/?]+)/"
    rb"(?:(?P<acquire>acquire)(?:\?.*)?|gateway(?:\?(?P<options>.*))?|gateway/routes/(?P<route>[^/?]+)(?P<rest>.*))"
)
_GATEWAY_OPTIONS = ("route", "deny_status", "origin_header")


class Endpoint(NamedTuple):
    namespace: str
    is_acquire: bool = False
    route: Route = ()
    deny_status: int | None = None  # None leaves each refusal its own.
    origin_header: str | None = None
    callers_target: bytes | None = None  # If the proxy appends it, as Envoy does.


def read_endpoint(target: bytes) -> Endpoint | None:
    """Raises ValueError for a wrong option."""
    if (parts := _ENDPOINT.fullmatch(origin_form(target))) is None:
        return None
    namespace = unquote(parts["namespace"])
    if parts["acquire"]:
        return Endpoint(namespace, is_acquire=True)
    if parts["route"]:
        return Endpoint(namespace, route=(unquote(parts["route"]),), callers_target=parts["rest"] or b"/")
    return _gateway_endpoint(namespace, (parts["options"] or b"").decode(errors="replace"))


def _gateway_endpoint(namespace: str, query: str) -> Endpoint:
    options: dict[str, str] = {}
    for name, value in parse_qsl(query, keep_blank_values=True):
        if name not in _GATEWAY_OPTIONS:
            raise ValueError(f"{name!r} is not an option; the options are {', '.join(_GATEWAY_OPTIONS)}")
        if name in options or not value:
            raise ValueError(f"{name} must have one value")
        options[name] = value
    if (status := options.get("deny_status", "429")) not in ("403", "429"):
        raise ValueError(f"deny_status must be 429 or 403, and is {status!r}")
    return Endpoint(
        namespace,
        route=(options["route"],) if "route" in options else (),
        deny_status=403 if status == "403" else None,
        origin_header=options.get("origin_header"),
    )
