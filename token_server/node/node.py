"""A node: the engine, the rules in force, and the threads that keep both current."""

import threading
from collections.abc import Callable
from pathlib import Path

from token_server.engine.engine import TICK, Engine
from token_server.engine.rulebook import Protections, Rulebook
from token_server.node.clock import Clock
from token_server.node.host import HostSampler
from token_server.node.outages import OutageLog
from token_server.rules.index import RuleIndex, overlay
from token_server.rules.models import RuleSet
from token_server.store.exchange import Exchange
lazy from token_server.gateway.groups import group_matcher
lazy from token_server.node.upkeep import Upkeep
lazy from token_server.store.home import RedisHome
lazy from token_server.store.link import Link
lazy from token_server.store.members import Members
lazy from token_server.store.publishing import newest
lazy from token_server.store.redis_shelf import RedisShelf
lazy from token_server.store.versions import Stored

# Seconds that upkeep waits for Redis. Decisions have their own timeout.
MIN_PATIENCE, MAX_PATIENCE = 0.75, 2.0
CLOSING_WAIT = 1.0


class Node:
    """Raises ValueError for a bad Redis URL. `lock` guards `books`, the engine and the exchange."""

    def __init__(
        self,
        redis_url: str | None,
        *,
        namespace: str | None,
        timeout: float,
        state_dir: Path | None,
        clock: Clock,
    ) -> None:
        """A node with a `namespace` is an embedded one, and a client in it. One without serves them all."""
        self.namespace = namespace
        self.state_dir = state_dir
        self.clock = clock
        self.home: RedisHome | None = None
        if redis_url is not None:
            self.home = RedisHome(redis_url, patience=min(max(timeout, MIN_PATIENCE), MAX_PATIENCE))
        self.on_install: Callable[[], None] = lambda: None  # Called under the lock.
        self.upkeep: Upkeep | None = None
        self.closed = False
        # Reentrant, as the collector may finish an abandoned call in the middle of another.
        self.lock = threading.RLock()
        self.own_rules: dict[str, RuleSet] = {}
        self._stored: dict[str, RuleSet] = {}
        self._assemble(Engine(self.home.lanes if self.home else 0, timeout, clock.wall_offset))

    def _assemble(self, engine: Engine) -> None:
        self.engine = engine
        self.exchange = Exchange(engine, self.clock.now, self.lock)
        self.books: dict[str, Rulebook] = {}
        self.outages = OutageLog(self.exchange, self.home.name if self.home else "")
        self._installing = threading.Lock()
        if self.namespace is not None:
            engine.namespace(self.namespace).own_clients = 1
            self._open_book(self.namespace, RuleIndex({}))

    def install(self, namespace: str, *, stored: RuleSet | None = None, own: RuleSet | None = None) -> None:
        """Put a namespace's stored rules, or this process's own, into force."""
        with self._installing:
            if stored is not None:
                self._stored[namespace] = stored
            if own is not None:
                self.own_rules[namespace] = own
            index = RuleIndex(overlay(self.own_rules.get(namespace, {}), self._stored.get(namespace, {})))
            if index.groups:
                group_matcher(index)  # Built now, rather than by the first request and under the lock.
            with self.lock:
                replaced = self.books.get(namespace)  # Freed after the lock is, as that can take a while.
                self._open_book(namespace, index)
            del replaced

    def _open_book(self, name: str, index: RuleIndex) -> None:
        namespace, replaced = self.engine.namespace(name), self.books.get(name)
        protections = replaced.protections if replaced else Protections(HostSampler())
        self.engine.end_leases(namespace)
        namespace.retire_tallies(index)
        self.books[name] = Rulebook(self.engine, namespace, index, protections)
        self.on_install()

    def start(self, on_version: Callable[[Stored, RuleSet], None] = lambda *_: None) -> Upkeep:
        """Start following the store. With Redis, an embedded node also gets a thread to take its idle steps."""
        self.upkeep = upkeep = Upkeep(self, on_version, self.upkeep)
        threading.Thread(target=upkeep.run, name="token-server upkeep", daemon=True).start()
        if self.namespace is not None:
            threading.Thread(target=self._tick_until_closed, name="token-server tick", daemon=True).start()
        return upkeep

    def visit(self, namespace: str) -> None:
        """Connect once, for a command: load the stored cluster-wide rules, and be counted nowhere."""
        assert self.home is not None
        stored = newest(RedisShelf(self.home), namespace)
        self.engine.others = Members(self.home, self.engine.node_id).beat({}, leaving=True).census.totals
        rules = stored.rules() if stored else {}
        shared = {
            kind: tuple(rule for rule in rules[kind] if getattr(rule, "cluster_mode", False))
            for kind in rules
        }
        self.install(namespace, stored=shared)
        self.connect()

    def connect(self) -> None:
        """Open every lane's connection, for a node that has no upkeep to do so."""
        assert self.home is not None
        with self.lock:
            for lane in self.engine.remotes:
                self.exchange.attach(lane, Link.open(self.home, lane.shard))

    def _tick_until_closed(self) -> None:
        while not self.closed:
            with self.lock:
                self.exchange.step()
            self.tick()
            self.clock.sleep(TICK)

    def tick(self) -> None:
        if self.upkeep and self.upkeep.started.is_set() and not self.closed:
            self.outages.update()

    def become_child(self) -> None:
        """After a fork: a new node, with the parent's rules and none of its leases, debts, slots or sockets."""
        parent, books = self.engine, self.books
        self.exchange.abandon()
        self._assemble(Engine(len(parent.remotes), parent.timeout, self.clock.wall_offset))
        self.engine.inherit(parent)
        for name, book in books.items():
            self._open_book(name, book.index)

    def return_leases(self) -> None:
        with self.lock:
            self.engine.end_leases()
            self.exchange.drain(CLOSING_WAIT)

    def close(self) -> None:
        """Return leases and debts, if Redis takes them promptly, and leave the cluster."""
        if self.closed:
            return
        self.closed = True
        with self.lock:
            self.on_install()
            self.return_leases()
            for lane in self.engine.remotes:
                self.exchange.detach(lane)
            self.exchange.step()
        if self.upkeep:
            self.upkeep.stop()
