"""A key in etcd, read and watched through its v3 JSON gateway."""

import base64
import contextlib
import json

import httpx

from token_server.sources.errors import SourceError
from token_server.sources.http import HttpSource, Reply
from token_server.sources.location import Location

HOLD = 50  # A quiet watch sends nothing, so only a new one shows that the server is still there.
AUTH_IS_OFF = b"authentication is not enabled"


class EtcdSource(HttpSource):
    options = ("key",)
    default_port = 2379

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        key = location.required("key", "the key that holds the rules")
        self._key = base64.b64encode(key.encode()).decode()
        self._revision = 0
        self._token: dict[str, str] = {}

    def read(self) -> bytes | None:
        reply = self._range()
        if reply.status != 200 and self.location.user:  # No token yet, or one that has expired.
            self._log_in()
            reply = self._range()
        found = _explained(reply).json()
        self._revision = int(found["header"]["revision"])
        return base64.b64decode(found["kvs"][0].get("value", "")) if found.get("kvs") else None

    def wait(self) -> None:
        watch = {"create_request": {"key": self._key, "start_revision": self._revision + 1}}
        with (
            contextlib.suppress(httpx.ReadTimeout),
            self.stream("POST", "/v3/watch", hold=HOLD, json=watch, headers=self._token) as response,
        ):
            for line in response.raise_for_status().iter_lines():
                result = json.loads(line)["result"]
                # A watch is cancelled, yet left open, after a compaction or with an expired token.
                if result.get("events") or result.get("canceled"):
                    return

    def _range(self) -> Reply:
        return self.request("POST", "/v3/kv/range", json={"key": self._key}, headers=self._token)

    def _log_in(self) -> None:
        self._token = {}
        login = {"name": self.location.user, "password": self.location.password}
        reply = self.request("POST", "/v3/auth/authenticate", json=login)
        if AUTH_IS_OFF not in reply.body:
            self._token = {"Authorization": _explained(reply).json()["token"]}


def _explained(reply: Reply) -> Reply:
    """etcd answers a wrong or missing login with 400, so only its own words name the cause."""
    if 400 <= reply.status < 500 and b"etcdserver: " in reply.body:
        message = json.loads(reply.body)["message"]
        raise SourceError(message + ("; put a login in the URL" if "user name is empty" in message else ""))
    return reply
