"""Read and change the stored rules. Everything here blocks."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from token_server.admin.edits import apply_edits
from token_server.admin.entries import Edition, views_of
from token_server.admin.errors import Refusal
from token_server.admin.shapes import Diff, Edit, Outcome
from token_server.admin.shelves import AWAY, HeldVersions, Rehearsal
from token_server.node.upkeep import Upkeep
from token_server.rules.advice import warnings_for
from token_server.rules.diff import diff_rules
from token_server.rules.models import RuleSet
from token_server.store import publishing
from token_server.store.errors import Damaged, NoSuchVersion, StoreError, VersionConflict
from token_server.store.publishing import Published
from token_server.store.versions import Shelf, Stored, Version

MAX_WARNINGS = 100
CACHED_EDITIONS = 2
MAX_ATTEMPTS = 50


class Intent(NamedTuple):
    namespace: str
    if_version: int | None  # None accepts any.
    dry_run: bool
    author: str = ""
    message: str = ""


class Editor:
    def __init__(self, upkeep: Upkeep) -> None:
        self._upkeep = upkeep
        self._editions: dict[str, Edition] = {}
        self._assigning = threading.Lock()
        self._last_flow_id = 0

    def _read[Result](self, look: Callable[[Shelf], Result]) -> Result:
        """Look in the store, or if it is away, in this server's copy."""
        upkeep = self._upkeep
        if upkeep.is_in_touch():
            try:
                upkeep.sync()  # An emptied store gets its versions back first.
                return look(upkeep.shelf)
            except NoSuchVersion, VersionConflict, Damaged:
                raise
            except StoreError:
                pass
        if not upkeep.has_rules:
            raise StoreError("Redis is away, and this server has no copy of the rules")
        return look(HeldVersions(upkeep.replica))

    def newest(self, namespace: str) -> Stored | None:
        return self._read(lambda shelf: publishing.newest(shelf, namespace))

    def version(self, namespace: str, number: int) -> Stored:
        return self._read(lambda shelf: publishing.require(shelf, namespace, number))

    def history(self, namespace: str) -> list[Version]:
        return self._read(lambda shelf: shelf.history(namespace))

    def edition(self, stored: Stored | None) -> Edition:
        if stored is None:
            return Edition({})
        digest = stored.version.digest
        if (edition := self._editions.get(digest)) is None:
            edition = Edition(stored.rules())
            # Replaced and never changed, as several threads read it.
            self._editions = dict([*self._editions.items(), (digest, edition)][-CACHED_EDITIONS:])
        return edition

    def diff(self, namespace: str, old: int, new: int | None) -> Diff:
        """Version 0 is no rules, and None the newest."""

        def numbered(number: int) -> Stored | None:
            return self.version(namespace, number) if number else None

        before = numbered(old)
        after = self.newest(namespace) if new is None else numbered(new)
        changes = diff_rules(self.edition(before).rules, self.edition(after).rules)
        return {
            "from": old,
            "to": number_of(after),
            "changes": views_of(changes),
            "totalChanges": len(changes),
        }

    def replace(self, intent: Intent, rules: RuleSet, *, whole: bool) -> Outcome:
        if not whole:
            return self._publish(intent, rules)
        return self._derive(intent, lambda current: dict.fromkeys(current, ()) | rules)

    def edit(self, intent: Intent, edits: list[Edit]) -> Outcome:
        return self._derive(intent, lambda current: apply_edits(current, edits))

    def _derive(self, intent: Intent, make: Callable[[RuleSet], RuleSet]) -> Outcome:
        """Publish rules that are made from the current ones. If any version will do, start over on a race."""
        for attempt in count(1):
            current = self.newest(intent.namespace)
            if intent.if_version not in (None, number_of(current)):
                break
            rules = make(self.edition(current).rules)
            try:
                return self._publish(intent._replace(if_version=number_of(current)), rules)
            except Refusal:  # Another writer came between.
                if intent.if_version is not None or attempt == MAX_ATTEMPTS:
                    raise
        raise self._stale(intent)

    def _publish(self, intent: Intent, rules: RuleSet) -> Outcome:
        name, if_version, _, author, message = intent
        return self._commit(
            intent,
            lambda shelf: publishing.publish(
                shelf, name, rules, author=author, message=message, if_version=if_version
            ),
        )

    def roll_back(self, intent: Intent, number: int) -> Outcome:
        name, if_version, _, author, message = intent
        return self._commit(
            intent,
            lambda shelf: publishing.roll_back(
                shelf, name, number, author=author, message=message, if_version=if_version
            ),
        )

    def _commit(self, intent: Intent, write: Callable[[Shelf], Published]) -> Outcome:
        try:
            published = self._rehearse(write) if intent.dry_run else self._save(write)
        except VersionConflict:
            raise self._stale(intent) from None
        before, after = self.edition(published.before).rules, self.edition(published.after).rules
        changes = diff_rules(before, after)
        saved = published.changed and not intent.dry_run
        return {
            "version": number_of(published.after if saved else published.before),
            "previous": number_of(published.before),
            "changed": published.changed,
            "saved": saved,
            "changes": views_of(changes),
            "totalChanges": len(changes),
            "warnings": _new_warnings(before, after),
        }

    def _rehearse(self, write: Callable[[Shelf], Published]) -> Published:
        return self._read(lambda shelf: write(Rehearsal(shelf)))

    def _save(self, write: Callable[[Shelf], Published]) -> Published:
        upkeep = self._upkeep
        if not upkeep.is_in_touch():
            raise StoreError(AWAY)
        upkeep.sync()
        published = write(upkeep.shelf)
        with suppress(StoreError):
            upkeep.sync()  # So that the rules are in force here by the time of the reply.
        return published

    def _stale(self, intent: Intent) -> Refusal:
        number = number_of(self.newest(intent.namespace))
        message = (
            f"namespace {intent.namespace} is at version {number}, not {intent.if_version}; "
            "see what changed in its history, then try again"
        )
        return Refusal(412, message, version=number)

    def new_flow_id(self) -> int:
        """A moment in milliseconds: unlike a count, it is not given again after the store loses its data."""
        node, reports = self._upkeep.node, self._upkeep.reporter.reports
        if not self._upkeep.is_in_touch():
            raise StoreError("Redis is away, so no flowId can be assigned")
        with node.lock:
            taken = [ids for book in node.books.values() for ids in book.index.by_flow_id.values()]
        with self._assigning:
            while True:
                moment = reports.claim_millisecond() if reports else time.time_ns() // 10**6
                if moment != self._last_flow_id and not any(moment in ids for ids in taken):
                    self._last_flow_id = moment
                    return moment
                time.sleep(0.001)


def number_of(stored: Stored | None) -> int:
    return stored.version.number if stored else 0


def _new_warnings(before: RuleSet, after: RuleSet) -> list[str]:
    if not (warnings := warnings_for(after)):
        return []
    # A warning starts with its rule's position, which an edit elsewhere can shift.
    known = {warning.partition(" (")[2] for warning in warnings_for(before)}
    return [warning for warning in warnings if warning.partition(" (")[2] not in known][:MAX_WARNINGS]
