"""The caller's request, as a proxy describes it in a forward-auth check."""

import re
from collections.abc import Sequence
from typing import Self
from urllib.parse import unquote_to_bytes

from token_server.gateway.paths import raw_readings
from token_server.gateway.proxies import TrustedProxies
from token_server.gateway.request import Headers, Request, Uncountable

_NO_URI = "X-Forwarded-Uri is missing; have the proxy set it to the caller's path and query"
_SCHEME_AND_HOST = re.compile(rb"\A[a-zA-Z][\w+.-]*://[^/?]*")


class ForwardedRequest(Request):
    """With no `target`, it raises ValueError once a rule needs the path or the query."""

    __slots__ = ("_hosts", "_raw_path")

    def __init__(self, target: bytes | None, headers: Headers, peer: str, proxies: TrustedProxies) -> None:
        path, _, query = origin_form(target or b"").partition(b"?")
        if target and b"#" in target:  # Some servers would end the target there, and others not.
            raise Uncountable("the caller's path and query must not hold a #")
        self._raw_path = path.decode(errors="replace") if target else None
        self._hosts: list[bytes] = []
        super().__init__("", "", query, headers, peer, proxies)

    @classmethod
    def from_headers(cls, headers: Headers, peer: str, proxies: TrustedProxies) -> Self:
        """For a proxy that asks at a fixed address, as nginx and Traefik do."""
        targets = [value.strip() for name, value in headers if name.lower() == b"x-forwarded-uri"]
        if len(targets) > 1:
            raise ValueError(
                "X-Forwarded-Uri is repeated; have the proxy replace the caller's, not add to it"
            )
        request = cls(targets[0] if targets else None, headers, peer, proxies)
        request._hosts = [
            host.strip() for hosts in request._header_values("x-forwarded-host") for host in hosts.split(b",")
        ]
        return request

    def path_readings(self) -> Sequence[str]:
        if self._raw_path is None:
            raise ValueError(_NO_URI)
        return raw_readings(self._raw_path)

    def _parameter_values(self, name: str) -> list[bytes]:
        if self._raw_path is None:
            raise ValueError(_NO_URI)
        return super()._parameter_values(name)

    def _cookie_values(self, name: str) -> list[bytes]:
        # Express, PHP and Rails percent-decode a cookie, so its spellings must share a counter.
        values = super()._cookie_values(name)
        return values + [unquote_to_bytes(value) for value in values if b"%" in value]

    def _host_values(self) -> list[bytes]:
        return self._hosts or super()._host_values()


def origin_form(target: bytes) -> bytes:
    """A request's target, without the scheme and host that it may begin with."""
    return target if target.startswith(b"/") else _SCHEME_AND_HOST.sub(b"", target)
