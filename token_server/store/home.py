"""Where Redis is, and blocking connections to it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.exceptions import (
    ClusterCrossSlotError,
    MasterDownError,
    MovedError,
    NoPermissionError,
    ReadOnlyError,
)
from redis.retry import Retry

from token_server.engine.table import SHARDS
from token_server.rules.values import printable
from token_server.store.errors import AccessDenied, StoreError
from token_server.store.keys import Keys
from token_server.store.redis_url import DEFAULT_PREFIX, Host, Layout, read_url
from token_server.store.topology import Cluster, Sentinels, Topology

Address = Host | None  # None where there is only one.

# Longer than between heartbeats, and shorter than a wait for a hung master, which may since have been replaced.
FRESH_SECONDS = 0.6


class RedisHome:
    """Raises ValueError for a bad URL. Connects to nothing until asked."""

    def __init__(self, url: str, patience: float) -> None:
        self._url = parsed = read_url(url)
        has_topology = parsed.layout in (Layout.SENTINEL, Layout.CLUSTER)
        self._options: dict[str, Any] = parsed.options | {
            # redis-py would retry by default, and so might write twice.
            "retry": Retry(NoBackoff(), 0),
            "socket_timeout": patience,
            "socket_connect_timeout": patience,
            "protocol": 2,
            "decode_responses": False,
            "driver_info": None,  # Announcing it takes a right that a user need not have.
            "redis_connect_func": _log_in if has_topology else self._log_in_to_one,
        }
        self.name = printable(_name(parsed.scheme, parsed.place, parsed.database, parsed.prefix))
        self.identity = f"{parsed.place}/{parsed.database}/{parsed.prefix}"  # The same however one logs in.
        self.keys = Keys(parsed.prefix, parsed.database)
        self.lanes = SHARDS if parsed.layout is Layout.CLUSTER else 1
        self._clients: dict[Address, redis.Redis] = {}
        self._topology: Topology | None = None
        self._stale_at = -math.inf
        if parsed.layout is Layout.SENTINEL:
            self._topology = Sentinels(parsed.hosts, parsed.master, self._ask)
        elif parsed.layout is Layout.CLUSTER:
            self._topology = Cluster(parsed.hosts, self._ask)

    def _log_in_to_one(self, connection: Any) -> None:
        """A Cluster's keys are laid out in another way. One of a single shard shows itself only like this."""
        _log_in(connection)
        connection.send_command("MGET", self.keys.shard(0), self.keys.shard(1), check_health=False)
        connection.read_response()

    def refresh(self) -> None:
        """Look again for where the keys are served."""
        if self._topology:
            self._topology.refresh()
            self._stale_at = time.monotonic() + FRESH_SECONDS
            for gone in set(self._clients) - self._topology.hosts():
                self._clients.pop(gone, None)  # It closes once no thread is using it.

    def address_of(self, key: str) -> Address:
        if self._topology is None:
            return None
        if time.monotonic() > self._stale_at:
            self.refresh()
        return self._topology.address_of(key)

    def client(self, key: str) -> redis.Redis:
        """A client of the server that holds `key`."""
        return self._client_at(self.address_of(key))

    def _client_at(self, address: Address) -> redis.Redis:
        if (client := self._clients.get(address)) is None:
            url, options = self._url, self._options
            if url.layout is not Layout.SOCKET:
                options = options | dict(zip(("host", "port"), address or url.hosts[0], strict=True))
            if url.layout is Layout.SENTINEL and address in url.hosts:
                options = options | url.sentinel_login | {"db": 0}
            client = self._clients.setdefault(address, redis.Redis.from_pool(redis.ConnectionPool(**options)))
        return client

    def _ask(self, host: Host, *command: str) -> Any:
        try:
            return self._client_at(host).execute_command(*command)  # type: ignore[no-untyped-call]
        except redis.AuthenticationError as error:
            raise _SentinelRefused(error) if self._url.layout is Layout.SENTINEL else error from None

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn the client library's errors into ours."""
        try:
            yield
        except (redis.RedisError, OSError) as error:
            if _is_from_a_replica(error):
                # The same address may lead to the new master now, but only over a new connection.
                for client in list(self._clients.values()):
                    client.connection_pool.disconnect(inuse_connections=False)
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> StoreError:
        # Redis echoes the arguments of a command that it does not know, and AUTH can be one.
        redis_at, cause = f"Redis at {self.name}", str(error).partition(", with args beginning with")[0]
        if isinstance(error, _SentinelRefused):
            return AccessDenied(f"{redis_at}: a Sentinel refused access ({cause}); check ?sentinel_password=")
        if isinstance(error, redis.AuthenticationError | NoPermissionError):
            return AccessDenied(
                f"{redis_at} refused access ({cause}); check the user and password in the URL"
            )
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            return AccessDenied(f"{redis_at} is not trusted ({cause}); check its name, and ?ssl_ca_certs=")
        if isinstance(error, MovedError | ClusterCrossSlotError) and self._url.layout is not Layout.CLUSTER:
            return AccessDenied(f"{redis_at} is part of a Redis Cluster; start the URL with redis+cluster://")
        return StoreError(f"{redis_at}: {cause}")

    def close(self) -> None:
        clients, self._clients = self._clients, {}
        for client in list(clients.values()):
            client.close()


class _SentinelRefused(redis.AuthenticationError):
    """Sentinels have a login of their own."""


def _is_from_a_replica(error: Exception) -> bool:
    # Redis 6 wraps a script's error in one of its own.
    return isinstance(error, ReadOnlyError | MasterDownError) or "-READONLY" in str(error)


def _log_in(connection: Any) -> None:
    connection.on_connect()
    if not connection.password:
        # A Redis that wants a password says so to a short command, but hangs up on a long one. And until
        # a reply has been read, the pool takes TLS's session tickets for stray data and drops the connection.
        connection.send_command("PING", check_health=False)
        connection.read_response()


def _name(scheme: str, place: str, database: int, prefix: str) -> str:
    """The URL, less its login and TLS settings."""
    query = [f"db={database}"] if database and scheme == "unix" else []
    path = f"/{database}" if database and not query else ""
    query += [f"prefix={quote(prefix, safe=':')}"] if prefix != DEFAULT_PREFIX else []
    return f"{scheme}://{place}{path}" + (f"?{'&'.join(query)}" if query else "")
