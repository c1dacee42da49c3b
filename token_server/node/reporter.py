"""Tell the console, once a second, what this node is and what it has decided."""

import logging
import os
import socket
import time
import zlib
from collections import Counter, deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple
lazy from importlib.metadata import PackageNotFoundError, version

from token_server.engine.breaker import BreakerState
from token_server.node.figures import Sampler
from token_server.node.masking import with_masks
from token_server.node.node import Node
from token_server.rules.models import RuleSet
from token_server.rules.normal_form import to_normal_form
from token_server.store.errors import AccessDenied, StoreError
from token_server.store.samples import KEPT_SECONDS, Sample
from token_server.store.versions import digest_of, pack_content
lazy from token_server.store.reports import Reports

log = logging.getLogger("token_server")

MAX_KEPT_BYTES = 8 * 2**20
MAX_BREAKERS = 200
MAX_BREAKER_NAME = 200  # Under a regex rule, callers choose it.
SAMPLES_PER_SEND = 30
CLOCK_SLACK = 0.02  # Redis's clock is followed only past this, so that seconds are not cut twice.

_SEVERITY = (BreakerState.CLOSED, BreakerState.HALF_OPEN, BreakerState.OPEN)


class _OwnRules(NamedTuple):
    rules: RuleSet | None = None
    digest: str = ""
    body: bytes = b""


class Reporter:
    """`report` and `leave` are for the upkeep thread. They never raise StoreError."""

    def __init__(self, node: Node) -> None:
        self.id = f"{node.engine.node_id:012x}"
        self.server_status: Callable[[], dict[str, Any]] = dict  # What a server adds to `status`.
        self.recent: deque[Sample] = deque()  # A server keeps them for its console; others until sent.
        self.reports = Reports(node.home) if node.home else None
        self._node = node
        self._sampler = Sampler(node)
        self._offset = 0.0
        self._started = time.time()
        self._release = release()
        self._second: int | None = None
        self._taken = self._sent = 0
        self._own = _OwnRules()
        self._was_denied = False

    def now(self) -> float:
        """Epoch seconds, by Redis's clock if there is one."""
        return time.time() + self._offset

    def report(self) -> None:
        """Call it often: it acts when a new second has begun, so all nodes' figures line up."""
        if (second := int(self.now())) == self._second:
            return
        self._take_sample(second)
        if self.reports and self._is_in_touch():
            try:
                self._send(self.reports)
            except AccessDenied as error:
                if not self._was_denied:
                    log.warning("This node is missing from other nodes' consoles: %s", error)
                self._was_denied = True
            except StoreError:
                pass  # The heartbeat notices an outage. The samples wait.

    def leave(self) -> None:
        self._take_sample(int(self.now()) + 1)
        if self.reports and self._is_in_touch():
            with suppress(StoreError):
                self.reports.leave(self.id, self._unsent())

    def _is_in_touch(self) -> bool:
        return self._node.upkeep is not None and self._node.upkeep.is_in_touch()

    def _take_sample(self, second: int) -> None:
        first, self._second = min(self._second or second, second - 1), second
        recent = self.recent
        if counts := self._sampler.take():
            self._taken += 1
            recent.append(Sample(self.id, self._taken, first, second - 1, Sample.body_of(counts)))
        size = sum(len(sample.body) for sample in recent)
        while recent and (
            size > MAX_KEPT_BYTES
            or recent[0].last_second < second - KEPT_SECONDS
            or (self._node.namespace is not None and recent[0].number <= self._sent)
        ):
            size -= len(recent.popleft().body)

    def _unsent(self) -> list[Sample]:
        return [sample for sample in self.recent if sample.number > self._sent]

    def _send(self, reports: Reports) -> None:
        self._follow_own_rules()
        samples, status = self._unsent()[:SAMPLES_PER_SEND], self.status()
        asked_at = time.time()
        receipt = reports.send(status, samples)
        answered_at = time.time()
        if samples:
            self._sent = samples[-1].number
        if not asked_at - CLOCK_SLACK < receipt.time - self._offset < answered_at + CLOCK_SLACK:
            self._offset, self._second = receipt.time - answered_at, None
        if self._own.digest and not receipt.has_own_rules:
            reports.put_own_rules(self._own.digest, self._own.body)

    def _follow_own_rules(self) -> None:
        rules = self._node.own_rules.get(self._node.namespace or "")
        if rules and rules is not self._own.rules:
            masked = {kind: tuple(map(with_masks, of_kind)) for kind, of_kind in rules.items()}
            content = pack_content(to_normal_form(masked))
            self._own = _OwnRules(rules, digest_of(content), zlib.compress(content))

    def status(self) -> dict[str, Any]:
        """For any thread."""
        node = self._node
        return {
            "id": self.id,
            "at": self.now(),
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "release": self._release,
            "started": self._started + self._offset,
            "namespace": node.namespace,
            "mode": "standalone" if not node.home else "fallback" if is_alone(node) else "global",
            "versions": versions_in_force(node),
            "own_digest": self._own.digest,
            "own_rules": sum(map(len, (self._own.rules or {}).values())),
            "breakers": _breakers(node),
            **self.server_status(),
        }


def is_alone(node: Node) -> bool:
    return node.outages.away or any(lane.alone for lane in node.engine.remotes)


def versions_in_force(node: Node) -> dict[str, int]:
    held = node.upkeep.replica.held.copy() if node.upkeep else {}
    return {name: max(versions.copy(), default=0) for name, versions in held.items()}


@cache
def release() -> str:
    try:
        return version("token-server")
    except PackageNotFoundError:  # Bundled into a program without its metadata.
        return "unknown"


def _breakers(node: Node) -> list[tuple[str, str, str, str]]:
    """Namespace, resource, the rule's resource and the worst state. Those that are not closed come first."""
    with node.lock:
        groups = [
            (name, list(breakers.values()))
            for name, book in node.books.items()
            for breakers in book.protections.breakers.values()
        ]
    states: Counter[tuple[str, str, str]] = Counter()
    for name, breakers in groups:
        for breaker in breakers:
            key = (name, breaker.resource, breaker.rule.resource)
            states[key] = max(states[key], _SEVERITY.index(breaker.state))
    return [
        (name, resource[:MAX_BREAKER_NAME], pattern, _SEVERITY[severity].value)
        for (name, resource, pattern), severity in states.most_common(MAX_BREAKERS)
    ]
