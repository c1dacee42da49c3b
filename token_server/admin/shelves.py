"""Stand-ins for the store: one for while Redis is away, and one for dry runs."""

import time

from token_server.store.errors import StoreError
from token_server.store.replica import Replica
from token_server.store.versions import Heads, Shelf, Stored, Version

AWAY = "Redis is away, so rules cannot be changed; nothing was saved"


class HeldVersions:
    """What this server holds, in memory and in its state directory."""

    def __init__(self, replica: Replica) -> None:
        self._mirror = replica.mirror
        self._held = {name: versions.copy() for name, versions in replica.held.copy().items()}

    def now(self) -> float:
        return time.time()

    def heads(self) -> Heads:
        return Heads("", {name: each[max(each)].version.head for name, each in self._held.items() if each})

    def history(self, namespace: str) -> list[Version]:
        versions = {number: stored.version for number, stored in self._held.get(namespace, {}).items()}
        if self._mirror and 1 not in versions:
            versions = {version.number: version for version in self._mirror.history(namespace)} | versions
        return [versions[number] for number in sorted(versions, reverse=True)]

    def get(self, namespace: str, number: int) -> Stored | None:
        if stored := self._held.get(namespace, {}).get(number):
            return stored
        return self._mirror.get(namespace, number) if self._mirror else None

    def append(self, stored: Stored, expected: Heads) -> bool:
        raise StoreError(AWAY)

    def restore(self, stored: Stored) -> None:
        raise StoreError(AWAY)


class Rehearsal:
    """Reads another shelf and writes nowhere, so that a dry run meets every check of a real one."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf

    def now(self) -> float:
        return self._shelf.now()

    def heads(self) -> Heads:
        return self._shelf.heads()

    def history(self, namespace: str) -> list[Version]:
        return self._shelf.history(namespace)

    def get(self, namespace: str, number: int) -> Stored | None:
        return self._shelf.get(namespace, number)

    def append(self, stored: Stored, expected: Heads) -> bool:
        return True

    def restore(self, stored: Stored) -> None:
        pass
