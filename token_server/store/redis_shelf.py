"""Rule versions in Redis: an index of each namespace's newest, and a hash of versions for each."""

from contextlib import suppress
from typing import Any

from token_server.engine.scripts import script
from token_server.store.errors import Damaged
from token_server.store.home import RedisHome
from token_server.store.keys import FORMAT
from token_server.store.versions import KEPT_VERSIONS, Head, Heads, Stored, Version, intact, require_format

_HEAD = "head:"


class RedisShelf:
    def __init__(self, home: RedisHome) -> None:
        self._home = home
        self._keys = home.keys

    def _call(self, *command: object) -> Any:
        with self._home.errors():
            return self._home.client(self._keys.index).execute_command(*command)  # type: ignore[no-untyped-call]

    def now(self) -> float:
        seconds, microseconds = self._call("TIME")
        return float(seconds + microseconds / 1e6)

    def heads(self) -> Heads:
        fields = self._call("HGETALL", self._keys.index)
        index = {field.decode(): value.decode() for field, value in fields.items()}
        require_format(int(index.get("format", FORMAT)))
        heads = {}
        for field, value in index.items():
            if field.startswith(_HEAD):
                number, digest = value.split(":")
                heads[field.removeprefix(_HEAD)] = Head(int(number), digest)
        return Heads(index.get("revision", "0"), heads)

    def history(self, namespace: str) -> list[Version]:
        key, versions = self._keys.versions(namespace), []
        numbers = sorted((int(field) for field in self._call("HKEYS", key) if field.isdigit()), reverse=True)
        for record in self._call("HMGET", key, *numbers) if numbers else ():
            with suppress(Damaged):
                versions += [Version.unpack(record)] if record else []
        return versions

    def get(self, namespace: str, number: int) -> Stored | None:
        record, body = self._call("HMGET", self._keys.versions(namespace), number, f"{number}:body")
        return Stored(Version.unpack(record), body) if record and body else None

    def append(self, stored: Stored, expected: Heads) -> bool:
        version, namespace = stored.version, stored.version.namespace
        keys = (self._keys.index, self._keys.versions(namespace))
        before = (expected.revision, namespace, _head_text(expected.by_namespace.get(namespace)))
        after = (_head_text(version.head), version.number, version.pack(), stored.body)
        arguments = (FORMAT, *before, *after, KEPT_VERSIONS, self._keys.channel)
        return bool(self._call("EVAL", script("publish"), len(keys), *keys, *arguments))

    def restore(self, stored: Stored) -> None:
        namespace, number = stored.version.namespace, stored.version.number
        if not intact(self, namespace, number):
            fields = (number, stored.version.pack(), f"{number}:body", stored.body)
            self._call("HSET", self._keys.versions(namespace), *fields)


def _head_text(head: Head | None) -> str:
    return f"{head.number}:{head.digest}" if head else ""
