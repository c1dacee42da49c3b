"""The blocking Redis client that the Redis source and the export share."""

from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from token_server.sources.location import Location
from token_server.sources.source import TIMEOUT

OPTIONS = ("key", "channel", "db", "password", "master", "sentinelPassword", "sslCaCerts")


def database_of(location: Location) -> int:
    database = location.text("db") or location.path.strip("/") or "0"
    if not (database.isascii() and database.isdecimal()):
        raise location.error("the database must be a number; the key goes in the option key=")
    return int(database)


def number_key_of(key: str) -> str:
    """Where an export keeps the number of the version that it wrote to `key`."""
    return f"{key}:token-server-version"


def redis_client(location: Location) -> redis.Redis:
    """Make a client, which connects when it is first used. With `master=`, the hosts are Sentinels."""
    connection: dict[str, Any] = {
        "socket_timeout": TIMEOUT,
        "socket_connect_timeout": TIMEOUT,
        "retry": Retry(NoBackoff(), 0),
        "protocol": 2,  # A dashboard's Redis may be older than 6.
    }
    if location.scheme == "rediss":
        connection |= {"ssl": True, "ssl_ca_certs": location.text("sslCaCerts") or None}
    login: dict[str, Any] = {
        "db": database_of(location),
        "username": location.user or None,
        "password": location.password or location.text("password") or None,
    }
    if master := location.text("master"):
        sentinels = redis.Sentinel(
            [(host.strip("[]"), port or 26379) for host, port in location.hosts],
            sentinel_kwargs={**connection, "password": location.text("sentinelPassword") or None},
        )
        client: redis.Redis = sentinels.master_for(master, **connection, **login)
        return client
    host, port = location.only_host(6379)
    return redis.Redis(host, port, **connection, **login)
