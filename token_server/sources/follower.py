"""Keep reading one source: parse what changes, retry what fails, and report each fault once."""

import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from token_server.rules.errors import KindUnknown, RuleError
from token_server.rules.models import Kind, RuleSet
from token_server.rules.reader import read_data, read_document
from token_server.sources.errors import SourceError
from token_server.sources.location import Location
from token_server.sources.schemes import open_source
from token_server.sources.source import THREAD_PREFIX, Document, Source

log = logging.getLogger("token_server")

SHORTEST_PAUSE, LONGEST_PAUSE = 0.05, 2.0  # Seconds between reads that bring nothing new.


class SourceHealth(NamedTuple):
    name: str
    ok: bool
    last_error: str | None  # What is wrong now; None once it is mended.
    last_read: float | None  # Seconds since the epoch.
    kinds: tuple[Kind, ...]
    writable: bool
    namespace: str


class Follower:
    def __init__(self, location: Location, namespace: str) -> None:
        self.source = open_source(location)
        self.name = location.name
        self.namespace = location.text("namespace", namespace)
        self.is_local = location.scheme == "file"
        self.latest: RuleSet | None = None  # From the last valid document; None before there is one.
        self.accepted: RuleSet | None = None  # The last of those that went into force.
        self.tried = threading.Event()
        self._document: Document | None = None
        self._document_problem: str | None = None
        self._read_problem: str | None = None
        self._read_cause = ""
        self._refusal: str | None = None
        self._reported: str | None = None
        self._last_read: float | None = None
        self._parsing = threading.Lock()
        self._inherited: list[Source] = []

    def read_or_raise(self) -> None:
        try:
            document = self.source.read()
        except SourceError as error:
            raise SourceError(f"{self.name}: {error}") from None
        if document is None:
            raise SourceError(f"{self.name}: no such file")
        self.latest, self._document, self._last_read = self._parse(document), document, time.time()
        self.tried.set()

    def start(self, on_read: Callable[[Follower], None]) -> None:
        threading.Thread(
            target=self._run, args=(on_read,), name=THREAD_PREFIX + self.name, daemon=True
        ).start()

    def wait_for_first_read(self, deadline: float) -> None:
        if not self.tried.wait(max(0, deadline - time.monotonic())):
            with self._parsing:  # A long document that has arrived is not a slow source.
                if self._last_read is None and self._read_problem is None:
                    self._fail("gives no answer yet", cause="unreachable")

    def forget_parent(self) -> None:
        # The old source is kept, so that no finaliser says goodbye on a connection of the parent's.
        self._inherited.append(self.source)
        self.source = open_source(self.source.location)
        self.tried, self._parsing = threading.Event(), threading.Lock()

    def refuse(self, error: Exception) -> None:
        """Note that the latest rules, valid by themselves, could not go into force."""
        self._refusal = f"{self.name}: {error}".replace(f"{self.name}: {self.name}: ", f"{self.name}: ")
        self._report()

    def accept(self, rules: RuleSet | None) -> None:
        self.accepted, self._refusal = rules, None
        self._report()

    def health(self) -> SourceHealth:
        problem = self._problem() or self.source.write_problem
        ok = problem is None and self._last_read is not None
        kinds = tuple(self.accepted or ())
        return SourceHealth(
            self.name, ok, problem, self._last_read, kinds, self.source.writable, self.namespace
        )

    def _run(self, on_read: Callable[[Follower], None]) -> None:
        source, pause = self.source, SHORTEST_PAUSE
        if self.tried.is_set():
            self._wait()
        while not source.stopped.is_set():
            began, before = time.monotonic(), self.latest
            was_read = self._read()
            self.tried.set()
            on_read(self)
            if not (was_read and self._wait()):
                source.disconnect()
            # Neither a dead service nor one that never holds a watch may spin this loop.
            took = time.monotonic() - began
            busy = self.latest is not before or (was_read and took >= min(source.interval, 1))
            pause = SHORTEST_PAUSE if busy else min(pause * 2, LONGEST_PAUSE)
            source.stopped.wait(pause - took)
        source.disconnect()

    def _wait(self) -> bool:
        try:
            self.source.wait()
        except Exception as error:
            # The next read tells whether the service is down. If only watching fails, we poll.
            log.debug("%s: the watch ended: %s", self.name, self.source.location.redact(str(error)))
            return False
        return True

    def _read(self) -> bool:
        try:
            document = self.source.read()
        except SourceError as error:
            self._fail(str(error), cause=str(error))
            return False
        except Exception as error:
            # One outage takes many forms (reset, refused, timed out), and is still one fault.
            self._fail(f"cannot be read: {str(error) or type(error).__name__}", cause="unreachable")
            return False
        with self._parsing:
            if document is None:
                self._document_problem = f"{self.name}: there is no such document"
            elif document is not self._document and document != self._document:
                try:
                    self.latest, self._document_problem = self._parse(document), None
                except RuleError as error:
                    self._document_problem = str(error)
                except Exception:
                    log.exception("%s: reading the document failed", self.name)
                    self._document_problem = f"{self.name}: the document could not be understood"
            self._document = document
            self._read_problem, self._last_read = None, time.time()
        self._report()
        return True

    def _parse(self, document: Document) -> RuleSet:
        kind, cluster = self.source.kind, self.source.cluster
        try:
            if isinstance(document, bytes):
                return read_document(document, source=self.name, kind=kind, cluster=cluster)
            return read_data(document, source=self.name, kind=kind, cluster=cluster)
        except KindUnknown:
            return dict.fromkeys(self.latest or (), ())

    def _fail(self, problem: str, cause: str) -> None:
        self._read_problem = f"{self.name}: {self.source.location.redact(problem)}"
        self._read_cause = cause
        self._report()

    def _problem(self) -> str | None:
        return self._read_problem or self._document_problem or self._refusal

    def _report(self) -> None:
        problem = self._problem()
        cause = self._read_cause if self._read_problem else problem
        if cause == self._reported or self.source.stopped.is_set():
            return
        self._reported = cause
        if problem:
            log.warning("The rules in force stay as they are. %s", problem)
        else:
            log.info("%s gives good rules again", self.name)
