"""Keep a Redis key and channel supplied with one kind of rule, as `sentinel-datasource-redis` reads them."""

import json
import logging
import threading
from collections.abc import Sequence
from typing import Any

from token_server.rules.models import Kind, Rule, RuleSet
from token_server.rules.values import printable
from token_server.sources.errors import SourceError
from token_server.sources.location import Location
from token_server.sources.redis_client import OPTIONS, database_of, number_key_of, redis_client
from token_server.sources.stock import LeftOut, translate

log = logging.getLogger("token_server")

CHECK_INTERVAL = 2.0
# How long the exported version's number outlasts the last server that has that version. It must end some
# time, or a store that counts from 1 again could never export.
NUMBER_TTL = 60
MAX_REPORTED = 100


def open_exports(urls: Sequence[str], sources: Sequence[str], namespace: str) -> list[Export]:
    """Refuse a key that has another use: the export would replace it, and its translation be read as rules."""
    taken = {place: "a source of rules" for source in sources for place in _places(Location(source))}
    for location in map(Location, urls):
        places = _places(location)
        if use := next((taken[place] for place in places if place in taken), None):
            raise SourceError(
                f"The Redis key {location.text('key')!r} is also {use}, which the export would overwrite. "
                "Give the export a key of its own."
            )
        taken |= dict.fromkeys(places, "another export's")
    return [Export(url, namespace) for url in urls]


def _places(location: Location) -> list[tuple[object, ...]]:
    if location.scheme not in ("redis", "rediss") or not location.text("key"):
        return []
    master = location.text("master")
    addresses = location.addresses(26379 if master else 6379)
    within = (master, database_of(location), location.text("key"))
    return [(address.lower().replace("localhost:", "127.0.0.1:"), *within) for address in addresses]


class Export:
    def __init__(self, url: str, namespace: str) -> None:
        self._location = location = Location(url)
        if location.scheme not in ("redis", "rediss"):
            raise SourceError("Rules can be exported only to a URL such as redis://host?key=…&channel=…")
        location.accept((*OPTIONS, "kind", "namespace"))
        self.name = location.name
        self.namespace = location.text("namespace", namespace)
        self.kind = location.kind() or Kind.FLOW
        self.left_out: list[LeftOut] = []
        self.problem: str | None = None
        self._key = location.required("key", "the key that Java clients read at their start")
        self._channel = location.required("channel", "the channel on which Java clients hear of changes")
        self._client = redis_client(location)
        self._offered: tuple[int, tuple[Rule, ...]] | None = None
        self._wake = threading.Event()
        self._closed = False
        threading.Thread(target=self._run, name=f"token-server export {self.name}", daemon=True).start()

    def offer(self, namespace: str, number: int, rules: RuleSet) -> None:
        if namespace == self.namespace:
            self._offered = (number, rules.get(self.kind, ()))
            self._wake.set()

    def close(self) -> None:
        self._closed = True
        self._wake.set()

    def _run(self) -> None:
        current, document, is_new = None, b"", False
        while not self._closed:
            self._wake.wait(CHECK_INTERVAL)
            self._wake.clear()
            if (offered := self._offered) is None:
                continue
            try:
                if offered is not current:
                    current, document, is_new = offered, self._translate(offered[1]), True
                self._write(offered[0], document, is_new=is_new)
            except Exception as error:
                self._client.connection_pool.disconnect()
                problem = self._location.redact(str(error))
                if self.problem is None:
                    log.warning("The export to %s fails, and will be tried again: %s", self.name, problem)
                self.problem = problem
            else:
                if self.problem is not None:
                    log.info("The export to %s works again", self.name)
                self.problem, is_new = None, False
        self._client.connection_pool.disconnect()

    def _translate(self, rules: tuple[Rule, ...]) -> bytes:
        exported, left_out = translate(rules)
        known = set(self.left_out)
        news = [each for each in left_out if each not in known]
        for rule, reason in news[:MAX_REPORTED]:
            log.warning("The export to %s leaves out the rule for %s: %s", self.name, printable(rule), reason)
        if len(news) > MAX_REPORTED:
            log.warning("The export to %s leaves out %d more rules", self.name, len(news) - MAX_REPORTED)
        self.left_out = left_out
        # Rule by rule, as one long call would keep the interpreter from deciding requests.
        return f"[{','.join(map(_compact, exported))}]".encode()

    def _write(self, number: int, document: bytes, *, is_new: bool) -> None:
        """Write unless a later version is there. Repeating it refills a Redis that was emptied."""
        number_key = number_key_of(self._key)

        def write(transaction: Any) -> None:
            there = int(transaction.get(number_key) or 0)
            if there > number:
                return
            if is_new or there < number:
                is_stale = transaction.get(self._key) != document
            else:
                is_stale = not transaction.exists(self._key)
            transaction.multi()
            transaction.set(number_key, number, ex=NUMBER_TTL)
            if is_stale:
                transaction.set(self._key, document)
                transaction.publish(self._channel, document)

        self._client.transaction(write, number_key)


def _compact(fields: dict[str, Any]) -> str:
    return json.dumps(fields, separators=(",", ":"))
