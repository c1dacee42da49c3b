"""A node's dealings with Redis other than deciding: its connections, its heartbeat and the news."""

import logging
import math
import time
from typing import NamedTuple

from token_server.engine.lane import Lane
from token_server.store.errors import AccessDenied, StoreError
from token_server.store.home import Address, RedisHome
from token_server.store.link import Link
from token_server.store.members import Beat, Census, Members, Parts
from token_server.store.replica import Replica
lazy from token_server.node.node import Node

log = logging.getLogger("token_server")

BEAT_SECONDS = 0.5
DECIDING_SECONDS = 60  # A node counts for shares this long after its last decision.
REGATHER_SECONDS = 3  # After an outage the other nodes need a moment to be counted again.
STUCK_SECONDS = 0.5  # A connection this long overdue is replaced, if a new one works.
REOPEN_SECONDS = 0.1


class Changes(NamedTuple):
    rules_may_differ: bool
    history_may_differ: bool


class Presence:
    def __init__(self, node: Node, home: RedisHome, replica: Replica) -> None:
        self.answers = False  # Whether Redis answered the last attempt to get in touch, if only in part.
        self._node = node
        self._home = home
        self._replica = replica
        self._members = Members(home, node.engine.node_id)
        self._beat: Beat | None = None
        self._parts: Parts = {}
        self._saved: Parts = {}
        self._changes = Changes(True, True)
        self._in_touch = self._was_away = False
        self._may_subscribe = True
        self._beat_at = self._returned_at = -math.inf
        self._reopen_at: dict[Address, float] = {}

    def is_in_touch(self) -> bool:
        return self._in_touch

    def seconds_since_return(self) -> float:
        """Since Redis came back from an outage or a loss of data, if it ever has."""
        return time.monotonic() - self._returned_at

    def lost_touch(self) -> None:
        self._was_away = True
        self._in_touch, self._beat_at, self._changes = False, -math.inf, Changes(True, True)
        self._members.unsubscribe()

    def synced(self) -> None:
        self._changes = Changes(False, False)

    def beat_if_due(self) -> Changes:
        now, parts = time.monotonic(), self._own_parts()
        if parts == self._parts and now < self._beat_at:
            return self._changes
        self.answers = False
        with self._home.errors():
            self._home.refresh()
            if not self._in_touch:
                self._home.client(self._home.keys.index).ping()
                self.answers = True
        before, beat = self._beat, self._members.beat(parts)
        self._beat, self._parts, self._beat_at = beat, parts, now + BEAT_SECONDS
        lost = before is not None and beat.shows_loss_since(before)
        if lost:
            log.warning(
                "Redis at %s has lost data: some usage is forgotten, and rules are put back", self._home.name
            )
        if lost or not self._in_touch:
            self._changes = Changes(True, True)
            self._returned_at = now if before or self._was_away else -math.inf
        elif before and beat.revision != before.revision:
            self._changes = self._changes._replace(rules_may_differ=True)
        if before is None or lost:
            self._check_eviction()
        self._in_touch = True
        self._count(beat.census)
        return self._changes

    def listen(self, seconds: float) -> None:
        if not self._may_subscribe:
            self._changes = self._changes._replace(rules_may_differ=True)
            time.sleep(seconds)
            return
        try:
            self._members.subscribe()
            news = self._members.listen(seconds)
        except AccessDenied as error:
            self._may_subscribe = False
            log.warning("%s. Without the channel %s, rules are polled", error, self._home.keys.channel)
            return
        if news.rules_changed:
            self._changes = self._changes._replace(rules_may_differ=True)
        if news.census and self._beat and news.census.beats > self._beat.census.beats:
            self._count(news.census)

    def _own_parts(self) -> Parts:
        since = self._node.clock.now() - DECIDING_SECONDS
        with self._node.lock:
            return {
                name: (int(namespace.decided_at > since), namespace.own_clients)
                for name, namespace in self._node.engine.namespaces.items()
                if namespace.decided_at > since or namespace.own_clients
            }

    def _count(self, census: Census) -> None:
        node = self._node
        others = {}
        for name, (nodes, clients) in census.totals.items():
            own_nodes, own_clients = self._parts.get(name, (0, 0))
            others[name] = (max(0, nodes - own_nodes), max(0, clients - own_clients))
        regathering = self.seconds_since_return() < REGATHER_SECONDS
        with node.lock:
            node.engine.others = others
            for name, namespace in node.engine.namespaces.items():
                nodes, clients = others.get(name, (0, 0))
                namespace.other_nodes = max(nodes, namespace.other_nodes) if regathering else nodes
                namespace.other_clients = clients
                namespace.announced = bool(self._parts.get(name, (0, 0))[0])
            to_save = {
                name: (book.namespace.other_nodes, book.namespace.other_clients)
                for name, book in node.books.items()
            }
        with self._replica.using_mirror() as mirror:
            for name, counts in to_save.items():
                if mirror and counts != self._saved.get(name):
                    self._saved[name] = counts
                    mirror.write_members(name, *counts)

    def recall(self) -> None:
        """Start from the counts saved by an earlier run."""
        if self._replica.mirror and self._beat is None:
            self._saved = self._replica.mirror.read_members()
            with self._node.lock:
                self._node.engine.others = dict(self._saved)
                for name, namespace in self._node.engine.namespaces.items():
                    namespace.other_nodes, namespace.other_clients = self._saved.get(name, (0, 0))

    def _check_eviction(self) -> None:
        try:
            with self._home.errors():
                policy = self._home.client(self._home.keys.index).info("memory").get("maxmemory_policy")
        except StoreError:
            return  # Not every user may ask.
        if policy not in (None, "noeviction"):
            log.warning(
                "Redis at %s may evict keys (maxmemory-policy %s), which would refill quotas; set it to noeviction",
                self._home.name,
                policy,
            )

    def open_links(self) -> None:
        node = self._node
        for lane in node.engine.remotes:
            address = None
            try:
                with self._home.errors():
                    address = self._home.address_of(self._home.keys.shard(lane.shard))
                if time.monotonic() < self._reopen_at.get(address, 0) or not self._needs_link(lane, address):
                    continue
                link = Link.open(self._home, lane.shard)
            except StoreError as error:
                node.exchange.fault, self._reopen_at[address] = str(error), time.monotonic() + REOPEN_SECONDS
                continue
            # A Redis that has just woken is about to answer on the old connection too.
            time.sleep(2 * REOPEN_SECONDS if lane.connected and lane.alone else 0)
            with node.lock:
                if not node.closed and self._needs_link(lane, address):
                    node.exchange.attach(lane, link)
                else:
                    link.socket.close()

    def _needs_link(self, lane: Lane, address: Address) -> bool:
        with self._node.lock:
            link = self._node.exchange.links.get(lane)
            stuck = bool(lane.flights) and self._node.clock.now() - lane.flights[0].due_at > STUCK_SECONDS
            return link is None or link.address != address or stuck

    def leave(self) -> None:
        try:
            self._members.unsubscribe()
            if self._in_touch:
                self._members.beat({}, leaving=True)
        finally:
            self._home.close()
