"""An HTTP request as gateway rules see it, whichever server or proxy it came through."""

from collections.abc import Iterable, Sequence
from http.cookies import SimpleCookie
from urllib.parse import parse_qsl

from token_server.gateway.paths import readings
from token_server.gateway.proxies import TrustedProxies
from token_server.rules.enums import ParamSource, ValueMatch
from token_server.rules.parts import ParamItem
from token_server.rules.patterns import compile_pattern

Headers = Iterable[tuple[bytes, bytes]]

MAX_COPIES = 100  # Each takes a counter.
MAX_PARAMETERS = 1000

_MISSING = (b"",)  # Requests that lack a field share the counter of the empty value.
# Frameworks strip any Unicode space. To those that read Latin-1, so are two bytes that are not UTF-8.
_COOKIE_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\N{REPLACEMENT CHARACTER}"
_decode_cookie = SimpleCookie().value_decode


class Uncountable(ValueError):
    """The caller made a part of the request too large, or ambiguous."""


class Request:
    """`path` is percent-decoded, and follows the `root` at which the application is mounted.

    The rest is parsed only if a rule asks for it.
    """

    __slots__ = ("_headers", "_path", "_peer", "_proxies", "_query", "_root")

    def __init__(
        self, root: str, path: str, query: bytes, headers: Headers, peer: str, proxies: TrustedProxies
    ) -> None:
        self._root = root
        self._path = path
        self._query = query
        self._headers = headers
        self._peer = peer
        self._proxies = proxies

    def header(self, name: str) -> str | None:
        """The first value of a header, as UTF-8, whatever the letter case of its name."""
        values = self._header_values(name)
        return values[0].decode(errors="replace") if values else None

    def path_readings(self) -> Sequence[str]:
        own = readings(self._path)
        return own + readings(self._root + self._path) if self._root else own

    def values_of(self, item: ParamItem) -> Sequence[bytes]:
        """What a gateway rule counts this request under.

        Frameworks differ on which copy of a repeated field they read, so each one is counted.
        """
        source, name = item.parse_strategy, item.field_name or ""
        if source is ParamSource.CLIENT_IP:
            forwarded_for = self._header_values("x-forwarded-for") if self._proxies else ()
            values = [self._proxies.client_of(self._peer, forwarded_for).encode()]
        elif source is ParamSource.HOST or (source is ParamSource.HEADER and name.lower() == "host"):
            return self._hosts_for(item)
        elif source is ParamSource.HEADER:
            values = self._header_values(name)
        elif source is ParamSource.URL_PARAM:
            values = self._parameter_values(name)
        else:
            values = self._cookie_values(name)
        if len(values) > 1:
            values = _distinct(values, name)
        if item.pattern:
            return [value for value in values if _matches(item.match_strategy, item.pattern, value)]
        return values or _MISSING

    def _header_values(self, name: str) -> list[bytes]:
        wanted = name.lower().encode()
        return [value.strip() for key, value in self._headers if key.lower() == wanted]

    def _parameter_values(self, name: str) -> list[bytes]:
        if self._query.count(b"&") >= MAX_PARAMETERS:
            raise Uncountable(f"the query has over {MAX_PARAMETERS} parameters")
        fields = parse_qsl(self._query.decode(errors="replace"), keep_blank_values=True)
        return [value.encode() for key, value in fields if key == name]

    def _cookie_values(self, name: str) -> list[bytes]:
        cookies = b";".join(self._header_values("cookie")).decode(errors="replace").split(";")
        fields = (cookie.partition("=") for cookie in cookies)
        return [
            _decode_cookie(value.strip(_COOKIE_PADDING))[0].encode()
            for key, _, value in fields
            if key.strip(_COOKIE_PADDING) == name
        ]

    def _host_values(self) -> list[bytes]:
        return self._header_values("host")

    def _hosts_for(self, item: ParamItem) -> Sequence[bytes]:
        """A caller can write any port in `Host`, so a pattern may name one, but it makes no new counter."""
        names = {host.lower(): _host_name(host.lower()) for host in _distinct(self._host_values(), "Host")}
        if not item.pattern:
            return list(dict.fromkeys(names.values())) or _MISSING
        how = item.match_strategy
        pattern = f"(?i){item.pattern}" if how is ValueMatch.REGEX else item.pattern.lower()
        matching = (
            name
            for host, name in names.items()
            if _matches(how, pattern, name) or _matches(how, pattern, host)
        )
        return list(dict.fromkeys(matching))


def _distinct(values: list[bytes], field: str) -> list[bytes]:
    if len(values := list(dict.fromkeys(values))) > MAX_COPIES:
        raise Uncountable(f"{field} has {len(values)} different values; the most is {MAX_COPIES}")
    return values


def _host_name(host: bytes) -> bytes:
    name = host.partition(b"]")[0] + b"]" if host.startswith(b"[") else host.partition(b":")[0]
    return name.rstrip(b".")


def _matches(how: ValueMatch, pattern: str, value: bytes) -> bool:
    text = value.decode(errors="replace")
    if how is ValueMatch.EXACT:
        return text == pattern
    if how is ValueMatch.PREFIX:
        return text.startswith(pattern)
    if how is ValueMatch.CONTAINS:
        return pattern in text
    return compile_pattern(f"(?s){pattern}").fullmatch(text) is not None
