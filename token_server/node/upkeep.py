"""The background thread: it keeps the connections open, the rules current and the node counted."""

import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from token_server.node.reporter import Reporter
from token_server.rules.models import Rule, RuleSet
from token_server.store.disk_shelf import DiskShelf, shelf_directory
from token_server.store.errors import AccessDenied, StoreError
from token_server.store.replica import Replica
from token_server.store.versions import Shelf, Stored
lazy from token_server.node.node import Node
lazy from token_server.node.presence import Presence
lazy from token_server.store.redis_shelf import RedisShelf

log = logging.getLogger("token_server")

ROUND_SECONDS = 0.05
RETRY_SECONDS = 0.2
LEAVING_SECONDS = 0.5
REFILL_SECONDS = 1.5
REPAIR_SECONDS = 5.0
FAILURES_BEFORE_WARNING = 3  # By then an outage has shown itself as one.


class Upkeep:
    def __init__(
        self, node: Node, on_version: Callable[[Stored, RuleSet], None], parent: Upkeep | None
    ) -> None:
        self.node = node
        self.reached = threading.Event()  # The store has answered, or failed to.
        self.started = threading.Event()  # The first round is over.
        self.denied: AccessDenied | None = None
        self.has_rules: bool = parent.has_rules if parent else False  # From the store or the state directory.
        self._on_version = on_version
        self._loaded: dict[str, dict[bytes, Rule]] = {}
        self.after_round: Callable[[], None] = lambda: None
        self.syncing = threading.RLock()
        self._stopping = threading.Event()
        self._stopped = threading.Event()
        self._failures = 0
        self._repair_at = 0.0

        self._presence: Presence | None = None
        home = node.home
        assert node.state_dir is not None
        disk = DiskShelf(shelf_directory(node.state_dir, home.identity if home else None))
        self.replica = Replica(node.namespace, disk if home else None, self._adopt)
        self.shelf: Shelf
        if home:
            self.shelf = RedisShelf(home)
            self._presence = Presence(node, home, self.replica)
        else:
            self.shelf = disk
        self.reporter = Reporter(node)
        if parent:
            self.replica.held = parent.replica.held

    def wait_for_start(self, seconds: float) -> None:
        """Wait for the rules: `seconds` for the store to answer, then as long as they take to load."""
        if self.reached.wait(seconds):
            self.started.wait()
        else:
            self._start_from_disk()

    def is_in_touch(self) -> bool:
        return self._presence is None or self._presence.is_in_touch()

    def sync(self, *, thorough: bool = False) -> None:
        with self.syncing:
            self.replica.sync(self.shelf, thorough=thorough)
            self.has_rules = True

    def others_may_refill(self) -> bool:
        """Whether Redis came back so lately that a node with its rules may have yet to notice."""
        return self._presence is not None and self._presence.seconds_since_return() < REFILL_SECONDS

    def _repair_if_due(self) -> None:
        if time.monotonic() >= self._repair_at:
            self._repair_at = time.monotonic() + REPAIR_SECONDS
            with self.syncing:
                self.replica.repair(self.shelf)
            self.sync()

    def _adopt(self, stored: Stored) -> None:
        rules = stored.rules(self._loaded.setdefault(stored.version.namespace, {}))
        self.node.install(stored.version.namespace, stored=rules)
        self.has_rules = True
        self._on_version(stored, rules)

    def _start_from_disk(self) -> None:
        with self.syncing:
            if not self.has_rules:
                self.replica.load_mirror()
                if self._presence:
                    self._presence.recall()

    def run(self) -> None:
        if self.node.namespace is None:
            self._start_from_disk()  # A server's copy may also refill an emptied Redis.
        while not self._stopping.is_set():
            try:
                self._round()
                self.after_round()
                self._failures = 0
            except Exception as error:
                self._fail(error)
                self._stopping.wait(RETRY_SECONDS)
            try:
                self.reporter.report()
            except Exception:
                log.exception("Reporting this node's figures failed")
        if self._presence:
            with suppress(StoreError):
                self.reporter.leave()
                self._presence.leave()
        self._stopped.set()

    def _round(self) -> None:
        if self._presence is None:
            self.reached.set()
            self.sync()
            self._mark_started()
            self._stopping.wait(self._round_seconds())
            return
        try:
            try:
                news = self._presence.beat_if_due()
            except StoreError:
                if self._presence.answers:  # A full or read-only Redis takes no heartbeat, but has the rules.
                    self.reached.set()
                    with suppress(StoreError):
                        self.sync()
                raise
            self.reached.set()
            if news.rules_may_differ:
                self.sync(thorough=news.history_may_differ)
                self._presence.synced()
            self._repair_if_due()
        finally:
            # On a Redis Cluster the counters' shards can be up while the one with the rules is not.
            if self.reached.is_set():
                self._presence.open_links()
        self._mark_started()
        self._presence.listen(self._round_seconds())

    def _round_seconds(self) -> float:
        """A round ends with the second, so that each second's figures are cut on time."""
        return min(ROUND_SECONDS, 1.0005 - self.reporter.now() % 1)

    def _mark_started(self) -> None:
        self.reached.set()
        self.started.set()

    def _fail(self, error: Exception) -> None:
        self._failures += 1
        if not isinstance(error, StoreError):
            if self._failures == 1:
                log.exception("Upkeep failed, and will try again")
        elif isinstance(error, AccessDenied) and not self.started.is_set():
            self.denied = error
        elif self._presence and any(lane.alone for lane in self.node.engine.remotes):
            self.node.exchange.fault = str(error)  # The outage is logged with this cause.
        elif self._failures == FAILURES_BEFORE_WARNING:
            log.warning("Cannot follow the rules: %s", error)
        if self._presence:
            self._presence.lost_touch()
        self._start_from_disk()
        self._mark_started()

    def stop(self) -> None:
        self._stopping.set()
        if self.is_in_touch():
            self._stopped.wait(LEAVING_SECONDS)
