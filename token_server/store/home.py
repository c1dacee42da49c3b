"""Where Redis is, and blocking connections to it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from token_server.rules.values import printable
from token_server.store.errors import AccessDenied, StoreError
from token_server.store.keys import Keys

DEFAULT_PREFIX = "token-server"

Address = tuple[str, int] | None  # None where there is only one.


class RedisHome:
    """Raises ValueError for a bad URL. Connects to nothing until asked."""

    def __init__(self, url: str, patience: float) -> None:
        try:
            self._options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
            prefix = self._options.pop("prefix", DEFAULT_PREFIX)
            if "{" in prefix or "}" in prefix:
                raise ValueError("a prefix cannot hold braces")
            parts = urlsplit(url)
            if parts.scheme != "unix" and parts.path.strip("/") and "db" not in self._options:
                raise ValueError("its path must be a database number")
            self._options |= {
                # redis-py would retry by default, and so might write twice.
                "retry": Retry(NoBackoff(), 0),
                "socket_timeout": patience,
                "socket_connect_timeout": patience,
                "protocol": 2,
                "decode_responses": False,
            }
            redis.ConnectionPool(**self._options).make_connection()
        except (ValueError, TypeError, redis.RedisError) as error:
            # What Python says of a bad port quotes it, and in a mistyped URL that can be the password.
            cause = "its port is not a number from 0 to 65535" if "ort " in str(error) else str(error)
            raise ValueError(f"bad Redis URL: {printable(cause)}; write it as redis://host:6379/0") from None
        database = self._options.get("db", 0)
        place = self._options.get("path") or f"{self._options.get('host', 'localhost')}:{parts.port or 6379}"
        self.name = printable(f"{parts.scheme}://{place}" + (f"/{database}" if database else ""))
        self.identity = f"{place}/{database}/{prefix}"  # The same however one logs in.
        self.keys = Keys(prefix, database)
        self.lanes = 1
        self._clients: dict[Address, redis.Redis] = {}

    def refresh(self) -> None:
        """Look again for where the keys are served."""

    def address_of(self, key: str) -> Address:
        return None

    def client(self, key: str) -> redis.Redis:
        """A client of the server that holds `key`."""
        address = self.address_of(key)
        if address not in self._clients:
            options = (self._options | {"host": address[0], "port": address[1]}) if address else self._options
            self._clients[address] = redis.Redis.from_pool(redis.ConnectionPool(**options))
        return self._clients[address]

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turn the client library's errors into ours."""
        try:
            yield
        except (redis.AuthenticationError, redis.exceptions.NoPermissionError) as error:
            raise AccessDenied(
                f"Redis at {self.name} refused access ({error}); check the user and password in the URL"
            ) from None
        except (redis.RedisError, OSError) as error:
            raise StoreError(f"Redis at {self.name}: {error}") from None

    def close(self) -> None:
        for client in self._clients.values():
            client.close()
        self._clients = {}
