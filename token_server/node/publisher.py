"""Publish what a server's sources hold, or hold it back in force until the store can take it."""

import logging
import socket
import time

from token_server.node.upkeep import Upkeep
from token_server.rules.errors import RuleError
from token_server.rules.values import printable
from token_server.sources.feed import Update
from token_server.store.errors import StoreError
from token_server.store.publishing import SourceMark, publish
from token_server.store.versions import digests_by_kind, pack_rules

log = logging.getLogger("token_server")

RETRY_SECONDS = 0.25


class Publisher:
    def __init__(self, upkeep: Upkeep) -> None:
        self._upkeep = upkeep
        self._held_back: dict[str, Update] = {}
        self._retry_at = 0.0
        upkeep.after_round = self._retry

    def offer(self, update: Update) -> None:
        """Raises RuleError if the store refuses the rules."""
        upkeep = self._upkeep
        with upkeep.syncing:
            if earlier := self._held_back.get(update.namespace):
                update = update._replace(rules=earlier.rules | update.rules)
            try:
                if not upkeep.is_in_touch():
                    raise StoreError("Redis is away")
                self._publish(update)
            except StoreError as error:
                self._hold_back(update, error)
                return
            if earlier:
                del self._held_back[update.namespace]
                self._install_newest(update.namespace)

    def _publish(self, update: Update) -> None:
        upkeep, source = self._upkeep, update.source
        upkeep.sync()  # An emptied store gets its versions back before it gets a new one.
        if upkeep.others_may_refill() and not upkeep.replica.newest(update.namespace):
            raise StoreError("other nodes may yet put back versions that Redis has lost")
        author, message = f"token-server on {socket.gethostname()}", f"read from {source}"
        published = publish(
            upkeep.shelf,
            update.namespace,
            update.rules,
            author=author,
            message=message,
            source=source,
            several_sources=update.is_joined,
        )
        upkeep.replica.sync(upkeep.shelf, thorough=False)
        version = published.after.version
        if dropped := version.sources.get(source, {}).keys() - update.rules.keys():
            in_force = published.after.packed()
            for kind in sorted(kind for kind in dropped if in_force.get(kind)):
                log.warning(
                    "%s says nothing now of %s rules, so they stay in force; give it an empty list to clear them",
                    printable(source),
                    kind,
                )
        if not published.changed and version.source != source:
            log.info(
                "%s has not changed since it was published, so the later version %d stays in force",
                printable(source),
                version.number,
            )

    def _hold_back(self, update: Update, error: StoreError) -> None:
        self._held_back[update.namespace] = update
        newest = self._upkeep.replica.newest(update.namespace)
        mark = SourceMark(update.source, digests_by_kind(pack_rules(update.rules)), update.is_joined)
        kinds = mark.kinds_to_replace(newest.version if newest else None)
        if not kinds:
            self._install_newest(update.namespace)
            return
        log.warning(
            "%s is in force on this server only, until it can be published (%s)",
            printable(update.source),
            error,
        )
        changed = {kind: rules for kind, rules in update.rules.items() if kind in kinds}
        self._upkeep.node.install(update.namespace, stored=(newest.rules() if newest else {}) | changed)

    def _retry(self) -> None:
        if not self._held_back or time.monotonic() < self._retry_at:
            return
        self._retry_at = time.monotonic() + RETRY_SECONDS
        with self._upkeep.syncing:
            for namespace, update in list(self._held_back.items()):
                try:
                    self._publish(update)
                except StoreError:
                    continue
                except RuleError as error:
                    log.error("%s cannot be published: %s", printable(update.source), error)
                del self._held_back[namespace]
                self._install_newest(namespace)

    def _install_newest(self, namespace: str) -> None:
        newest = self._upkeep.replica.newest(namespace)
        self._upkeep.node.install(namespace, stored=newest.rules() if newest else {})
