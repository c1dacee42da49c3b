"""What this server can see of the cluster: every node's status, own rules and figures."""

import threading
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import msgpack

from token_server.admin.statuses import Status
from token_server.admin.window import Window
from token_server.engine.rulebook import Rulebook
from token_server.rules.index import RuleIndex
from token_server.rules.models import Rule
from token_server.rules.normal_form import from_normal_form
from token_server.server.service import Service
from token_server.store.errors import StoreError
from token_server.store.reports import Reports
from token_server.store.versions import Version

LATE_SECONDS = 0.4  # How long after a second's end all nodes are taken to have reported it.
MAX_CACHED_OWN_RULES = 64
CLOCK_STEP_SECONDS = 5
SILENT_SECONDS = 5


class Lookout:
    """It blocks, and reads Redis only when asked, so a server that nobody watches pays nothing."""

    def __init__(self, service: Service) -> None:
        self.node = service.node
        self.reporter = service.upkeep.reporter
        self.default_namespace = service.settings.namespace
        self._upkeep = service.upkeep
        self._lock = threading.Lock()
        self._window, self._position, self._end = Window(), "0", 0
        self._own_rules: dict[str, RuleIndex] = {}

    def reports(self) -> Reports | None:
        """None with no Redis, and while it is away."""
        return self.reporter.reports if self._upkeep.is_in_touch() else None

    def books(self) -> dict[str, Rulebook]:
        with self.node.lock:
            return self.node.books.copy()

    def version_held(self, namespace: str) -> Version | None:
        held = self._upkeep.replica.held.get(namespace, {}).copy()
        return held[max(held)].version if held else None

    def statuses(self) -> list[Status]:
        """Of the nodes that are reporting; this server's first."""
        return self.roll_call()[0]

    def roll_call(self) -> tuple[list[Status], list[Status]]:
        """`statuses`, and the last ones of nodes that have stopped reporting without leaving."""
        others = []
        if reports := self.reports():
            with suppress(StoreError):
                others = [status for status in reports.statuses() if status["id"] != self.reporter.id]
        others.sort(key=lambda status: (status["namespace"] or "", status["host"], status["pid"]))
        own = self.reporter.status()
        since = own["at"] - SILENT_SECONDS
        reporting = [each for each in others if each["at"] >= since]
        silent = [each for each in others if each["at"] < since]
        return [own, *reporting], silent

    @contextmanager
    def window(self) -> Iterator[Window]:
        with self._lock:
            end = int(self.reporter.now() - LATE_SECONDS) - 1
            if end < self._end - CLOCK_STEP_SECONDS:
                self._window, self._position = Window(), "0"
            self._end = end
            self._window.end_at(end)
            if reports := self.reports():
                with suppress(StoreError):
                    for position, sample in reports.samples_after(self._position):
                        self._window.add(sample)
                        self._position = position
            for sample in self.reporter.recent.copy():
                self._window.add(sample)
            yield self._window

    def own_rules(self, namespace: str, statuses: list[Status]) -> list[tuple[RuleIndex, int]]:
        """Each set of rules that embedded processes hold as their own, and how many hold it."""
        digests = Counter(each["own_digest"] for each in statuses if each["namespace"] == namespace)
        found = ((self._own_index(digest), nodes) for digest, nodes in digests.items() if digest)
        return [(index, nodes) for index, nodes in found if index]

    def _own_index(self, digest: str) -> RuleIndex | None:
        if (index := self._own_rules.get(digest)) is None and (reports := self.reports()):
            with suppress(StoreError):
                if body := reports.own_rules(digest):
                    index = RuleIndex(from_normal_form(msgpack.unpackb(zlib.decompress(body))))
                    if len(self._own_rules) >= MAX_CACHED_OWN_RULES:
                        self._own_rules = {}
                    self._own_rules[digest] = index
        return index

    def indexes(self, namespace: str, statuses: list[Status]) -> list[RuleIndex]:
        """The stored rules, then embedded processes' own."""
        book = self.books().get(namespace)
        own = [index for index, _ in self.own_rules(namespace, statuses)]
        return [book.index if book else RuleIndex({}), *own]


def rules_named(indexes: list[RuleIndex], name: str) -> list[Rule]:
    """The rules whose resource is written as `name`. Stored ones hide a process's own of their kind."""
    found: list[Rule] = []
    for index in indexes:
        kinds = {rule.kind for rule in found}
        rules = (*index.by_name.get(name, ()), *index.by_pattern, *index.system)
        found += [rule for rule in rules if rule.name == name and rule.kind not in kinds]
    return found
