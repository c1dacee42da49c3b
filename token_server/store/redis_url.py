"""Read a Redis URL. No error quotes any of it, as in a mistyped URL any part can be the password."""

import enum
import os
from typing import Any, NamedTuple
from urllib.parse import SplitResult, unquote, urlsplit

import redis
from redis.connection import parse_url

DEFAULT_PREFIX = "token-server"
FILE_OPTIONS = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")

Host = tuple[str, int]


class Layout(enum.Enum):
    SINGLE = "redis://host:6379/0"
    SOCKET = "unix:///path/to/redis.sock"
    SENTINEL = "redis+sentinel://host:26379,host:26379/master"
    CLUSTER = "redis+cluster://host:6379,host:6379"


SCHEMES = {
    "redis": Layout.SINGLE,
    "rediss": Layout.SINGLE,
    "unix": Layout.SOCKET,
    "redis+sentinel": Layout.SENTINEL,
    "rediss+sentinel": Layout.SENTINEL,
    "redis+cluster": Layout.CLUSTER,
    "rediss+cluster": Layout.CLUSTER,
}


class RedisUrl(NamedTuple):
    scheme: str
    place: str  # The hosts and master, or the socket.
    hosts: list[Host]
    master: str
    database: int
    prefix: str
    options: dict[str, Any]  # Of a redis-py connection, but for its host and port.
    sentinel_login: dict[str, str | None]

    @property
    def layout(self) -> Layout:
        return SCHEMES[self.scheme]


class _Mistake(Exception):
    """Its text is ours, and so safe to show."""


def read_url(url: str) -> RedisUrl:
    scheme, separator, rest = url.strip().partition("://")
    layout = SCHEMES.get(scheme.lower()) if separator else None
    try:
        if layout is None:
            raise _Mistake(f"it must start with one of {', '.join(f'{each}://' for each in SCHEMES)}")
        return _read(scheme.lower(), layout, _split(rest, layout))
    except _Mistake as mistake:
        example = (layout or Layout.SINGLE).value
        raise ValueError(f"bad Redis URL: {mistake}; write it as {example}") from None


def host_text(host: Host) -> str:
    return f"[{host[0]}]:{host[1]}" if ":" in host[0] else f"{host[0]}:{host[1]}"


def _split(rest: str, layout: Layout) -> SplitResult:
    # Not `urlsplit`, which refuses a list of IPv6 hosts.
    before, _, query = rest.partition("?")
    authority, _, path = before.partition("/")
    if "#" in rest or "@" in query or ("@" in path and layout is not Layout.SOCKET):
        raise _Mistake("a password or option must have @ / ? # written as %40 %2F %3F %23")
    return SplitResult("", authority, path, query, "")


def _read(scheme: str, layout: Layout, parts: SplitResult) -> RedisUrl:
    login, _, host_list = parts.netloc.rpartition("@")
    options = _options(scheme, login, parts.query)
    prefix = options.pop("prefix", DEFAULT_PREFIX)
    if "{" in prefix or "}" in prefix:
        raise _Mistake("a prefix cannot hold braces")

    hosts, master, database = [], "", parts.path.strip("/")
    sentinel_login: dict[str, str | None] = {}
    if layout is Layout.SOCKET:
        if host_list or not database:
            raise _Mistake("it needs the socket's absolute path")
        place, database = unquote(f"/{parts.path}"), ""
        options["path"] = place
    else:
        hosts = [_host(text, 26379 if layout is Layout.SENTINEL else 6379) for text in host_list.split(",")]
        place = ",".join(sorted(map(host_text, hosts)))
    if layout is Layout.SINGLE and len(hosts) > 1:
        raise _Mistake("several hosts need redis+sentinel:// or redis+cluster://")
    if layout is Layout.SENTINEL:
        master, _, database = map(unquote, database.partition("/"))
        if not master:
            raise _Mistake("its path must name the master")
        place += f"/{master}"
        sentinel_login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}

    if database and not (database.isascii() and database.isdecimal() and len(database) < 10):
        raise _Mistake("its path must end in a database number")
    number = options.setdefault("db", int(database or 0))
    if number and layout is Layout.CLUSTER:
        raise _Mistake("a Redis Cluster has only database 0, so keep users apart with ?prefix=")
    _check(options)
    return RedisUrl(scheme, place, hosts, master, number, prefix, options, sentinel_login)


def _host(text: str, default_port: int) -> Host:
    try:
        parts = urlsplit(f"//{text}")
        host = unquote(parts.hostname or "localhost")
        host.encode("idna")
        return host, default_port if parts.port is None else parts.port
    except ValueError:
        raise _Mistake("a host is not a name or address, or its port is not from 0 to 65535") from None


def _options(scheme: str, login: str, query: str) -> dict[str, Any]:
    try:
        options: dict[str, Any] = parse_url(f"{scheme.partition('+')[0]}://?{query}")  # type: ignore[no-untyped-call]
    except ValueError:
        raise _Mistake("an option has a value of the wrong type") from None
    user, _, password = map(unquote, login.partition(":"))
    return options | {name: text for name, text in (("username", user), ("password", password)) if text}


def _check(options: dict[str, Any]) -> None:
    try:
        redis.ConnectionPool(**options).make_connection()
    except ValueError, TypeError, redis.RedisError:
        raise _Mistake(
            "an option is unknown, or has a wrong value (those that start with ssl_ need rediss, "
            "and those with sentinel_ need +sentinel)"
        ) from None
    for name in FILE_OPTIONS:
        if name in options and not os.access(options[name], os.R_OK):
            raise _Mistake(f"the file given as {name} cannot be read")
