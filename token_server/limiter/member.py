"""This process as a node of the cluster: its start, its forks and its end."""

import atexit
import os
import sys
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from weakref import WeakSet
lazy from multiprocessing.util import Finalize

from token_server.node.clock import Clock
from token_server.node.node import Node
from token_server.rules.models import Rule, RuleSet
lazy from token_server.rules.errors import RuleError
lazy from token_server.rules.reader import read_data
lazy from token_server.sources.feed import Feed, Update
lazy from token_server.store.disk_shelf import default_state_dir

Location = str | os.PathLike[str]
Rules = Location | Rule | Mapping[Any, Any] | Iterable[Location | Rule | Mapping[str, Any]]

START_SECONDS = 1.0  # The least that a new limiter gives Redis to answer.


class Member:
    def __init__(
        self,
        redis: str | None,
        namespace: str,
        rules: Rules | None,
        timeout: float,
        state_dir: Location | None,
        clock: Clock,
    ) -> None:
        self.namespace = namespace
        self.unsettled = False  # Whether a call must first see to `wake`, or to the lack of stored rules.
        self._in_code: RuleSet = {}
        self._from_sources: RuleSet = {}
        self._feed: Feed | None = None
        self._dormant = False
        self._awake_by = 0.0
        directory = _state_directory(state_dir) if redis is not None else None
        self.node = Node(redis, namespace=namespace, timeout=timeout, state_dir=directory, clock=clock)
        try:
            self._load(rules)
            if redis is not None:
                upkeep = self.node.start()
                upkeep.wait_for_start(max(START_SECONDS, timeout))
                if upkeep.denied:
                    raise upkeep.denied
                self.unsettled = not upkeep.has_rules
        except BaseException:
            self.close()
            raise
        _members.add(self)
        self._close_with_worker()

    def _close_with_worker(self) -> None:
        """A multiprocessing worker drops the atexit handlers that it inherits, and would end with its leases."""
        multiprocessing = sys.modules.get("multiprocessing")
        if multiprocessing and multiprocessing.parent_process() and self.node.home:
            Finalize(None, _end_worker, exitpriority=0)

    def _load(self, rules: Rules | None) -> None:
        if rules is None:
            return

        data: object = rules
        locations: list[Location] = []
        if isinstance(rules, str | os.PathLike):
            locations, data = [rules], None
        elif isinstance(rules, Rule):
            data = [rules]
        elif isinstance(rules, Iterable) and not isinstance(rules, Mapping):
            items = list(rules)
            locations = [item for item in items if isinstance(item, str | os.PathLike)]
            data = [item for item in items if not isinstance(item, str | os.PathLike)] or None
        if data is not None:
            self._in_code = read_data(data, source="rules")
            self.node.install(self.namespace, own=self._in_code)
        if locations:
            self._feed = Feed(locations, self.namespace, self._on_update, partial=True)
            self._feed.start()

    def _on_update(self, update: Update) -> None:
        if update.namespace != self.namespace:
            raise RuleError(f"is for namespace {update.namespace!r}, not this limiter's", update.source)
        self._from_sources |= update.rules
        kinds = {*self._in_code, *self._from_sources}
        own = {kind: self._in_code.get(kind, ()) + self._from_sources.get(kind, ()) for kind in kinds}
        self.node.install(self.namespace, own=own)

    def wake(self) -> float:
        """Start a forked child's threads. Return how much longer a call should wait for them to reach Redis."""
        node = self.node
        with node.lock:
            if self._dormant and not node.closed:
                self._dormant, self._awake_by = False, node.clock.now() + node.engine.timeout
                if self._feed:
                    self._feed.after_fork()
                if node.home:
                    node.start()
                    self._close_with_worker()
        if node.upkeep is None or node.upkeep.started.is_set() or node.closed:
            self.unsettled = self.lacks_stored_rules()
            return 0.0
        return max(0.0, self._awake_by - node.clock.now())

    def lacks_stored_rules(self) -> bool:
        return self.node.upkeep is not None and not self.node.upkeep.has_rules

    def become_child(self) -> None:
        # Many children never decide anything, and must not be counted as clients.
        self._dormant = self.unsettled = True
        self.node.become_child()

    def close(self) -> None:
        _members.discard(self)
        if self._feed and not self._dormant:
            self._feed.close()
        if self._dormant:
            self.node.upkeep = None  # It is the parent's.
        self.node.close()

    def orphan(self) -> None:
        """The limiter was collected, at a moment when it may not be safe to take the lock."""
        if not self.node.closed and not self._dormant and (self.node.upkeep or self._feed):
            # Not a daemon, or an exit right afterwards would leave the node listed and its leases spent.
            threading.Thread(target=self.close, name="token-server close", daemon=False).start()


def _state_directory(state_dir: Location | None) -> Path:
    chosen = state_dir or os.environ.get("TOKEN_SERVER_STATE_DIR")
    return (Path(chosen) if chosen else default_state_dir()) / "embedded"


_members: WeakSet[Member] = WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    # In one order, as two threads may fork at once.
    _forking.members = sorted(_members, key=id)
    for member in _forking.members:
        member.node.lock.acquire()


def _after_fork(in_child: bool) -> None:
    for member in _forking.members:
        if in_child:
            member.become_child()
        member.node.lock.release()
    _forking.members = []


def _end_worker() -> None:
    # This runs before the worker's threads are joined, and they may still need their limiter.
    if all(thread.daemon or thread is threading.current_thread() for thread in threading.enumerate()):
        _close_all()
    for member in list(_members):
        member.node.return_leases()


def _close_all() -> None:
    for member in list(_members):
        member.close()


os.register_at_fork(
    before=_before_fork, after_in_parent=lambda: _after_fork(False), after_in_child=lambda: _after_fork(True)
)
atexit.register(_close_all)
