"""Follow several sources, and hand over their joined rules, namespace by namespace."""

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from token_server.rules.errors import RuleError
from token_server.rules.models import Kind, RuleSet
from token_server.rules.normal_form import check_rule_set
from token_server.sources.errors import SourceError
from token_server.sources.follower import Follower, SourceHealth
from token_server.sources.location import Location
from token_server.store.versions import digests_by_kind, pack_rules

log = logging.getLogger("token_server")

START_WAIT = 3.0  # Seconds that all remote sources together may hold up a start.
RETRY_REFUSED = 2.0  # Seconds before refused rules are offered again: their obstacle may have gone.

Marks = Mapping[str, Mapping[str, str]]  # By source and kind, the digest of what it last published.
NO_MARKS: Marks = {}


class Update(NamedTuple):
    namespace: str
    rules: RuleSet  # Only the kinds that the sources hold. An empty tuple clears a kind.
    source: str
    is_joined: bool  # From several sources.


class Feed:
    """`on_update` is called by one thread at a time, and only when a namespace's rules change.

    A kind waits until every source that may hold it has been read, as a part of it would replace the stored
    whole. A process that stores nothing passes `partial=True`, since for it some rules beat none.
    """

    def __init__(
        self,
        locations: Sequence[str | os.PathLike[str]],
        namespace: str,
        on_update: Callable[[Update], None],
        *,
        partial: bool = False,
    ) -> None:
        self._followers = [Follower(Location(location), namespace) for location in locations]
        self._on_update = on_update
        self._partial = partial
        self._lock = threading.Lock()
        self._started = self._closed = False
        self._sent: dict[str, RuleSet] = {}
        self._published: dict[str, Mapping[str, str]] = {}
        self._refused: dict[Follower, tuple[RuleSet | None, float]] = {}
        self._groups: dict[str, list[Follower]] = {}
        # By name, so that servers which list the same sources in another order publish the same.
        for follower in sorted(self._followers, key=lambda follower: follower.name):
            self._groups.setdefault(follower.namespace, []).append(follower)
        for group in self._groups.values():
            _require_sole_writer(group)

    def start(self) -> None:
        try:
            for follower in self._followers:
                if follower.is_local:
                    follower.read_or_raise()
            deadline = time.monotonic() + START_WAIT
            for follower in self._followers:
                follower.start(self._on_read)
            for follower in self._followers:
                follower.wait_for_first_read(deadline)
            with self._lock:
                self._started = True
                for group in self._groups.values():
                    self._send_first(group)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._closed = True
        for follower in self._followers:
            follower.source.stop()

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        for follower in self._followers:
            follower.forget_parent()
        if self._started and not self._closed:
            for follower in self._followers:
                follower.start(self._on_read)

    def health(self) -> list[SourceHealth]:
        return [follower.health() for follower in self._followers]

    def write_back(self, namespace: str, rules: RuleSet, source: str | None, marks: Marks = NO_MARKS) -> None:
        """Hear of a version: its rules, the source that made it, and what each source had published by then."""
        group = self._groups.get(namespace, [])
        self._published[namespace] = published = marks.get(_name(group), {})
        for follower in (follower for follower in group if follower.source.writable):
            # One of several sources makes a version of its own kind, which may carry pushed flow rules along.
            flow, held = {Kind.FLOW: rules.get(Kind.FLOW, ())}, follower.latest
            from_here = source == _name(group) and (len(group) == 1 or _is_among(flow, published))
            known = held if held and not from_here and _is_among(held, published) else None
            follower.source.offer(rules, from_here=from_here, known=known)

    def _send_first(self, group: list[Follower]) -> None:
        try:
            self._send(group, fresh=group)
        except RuleError:
            if all(follower.is_local for follower in group):
                raise
            for follower in group:
                self._offer(follower)
        if self._partial:
            return
        for unread in (follower for follower in group if follower.latest is None):
            kind = unread.source.kind
            if any(kind is None or kind in other.latest for other in group if other.latest):
                log.warning(
                    "The other sources' %s wait until %s has been read, as it may hold some too.%s",
                    f"{kind.value} rules" if kind else "rules",
                    unread.name,
                    "" if kind else " With kind= on it, only that kind would wait.",
                )

    def _on_read(self, follower: Follower) -> None:
        with self._lock:
            if self._started and follower.latest is not follower.accepted:
                rules, retry_at = self._refused.get(follower, (None, 0.0))
                if rules is not follower.latest or time.monotonic() >= retry_at:
                    self._offer(follower)

    def _offer(self, follower: Follower) -> None:
        """Put a source's latest rules into force, with any that were refused before if they now fit."""
        group, rules = self._groups[follower.namespace], follower.latest
        waiting = [other for other in group if other.latest is not other.accepted]
        try:
            try:
                self._send(group, fresh=waiting)
            except RuleError:
                if waiting == [follower]:
                    raise
                self._send(group, fresh=[follower])
        except Exception as error:
            if not isinstance(error, RuleError) and follower not in self._refused:
                log.exception("%s: applying its rules failed", follower.name)
            self._refused[follower] = (rules, time.monotonic() + RETRY_REFUSED)
            follower.refuse(error)

    def _send(self, group: list[Follower], fresh: list[Follower]) -> None:
        held = {follower: follower.latest if follower in fresh else follower.accepted for follower in group}
        joined: RuleSet = {}
        for rules in held.values():
            for kind, of_kind in (rules or {}).items():
                joined[kind] = joined.get(kind, ()) + of_kind
        if len(group) > 1:
            check_rule_set(joined, source=_name(group))
        if nameless := [follower for follower, rules in held.items() if rules == {}]:
            if kind_left := self._kind_left_over(group, joined):
                joined[kind_left] = ()
            else:
                for follower in (follower for follower in nameless if follower in fresh):
                    log.warning(
                        "%s is an empty list of no known kind, so it clears nothing. Add kind=.",
                        follower.name,
                    )
        if not self._partial:
            unread = {follower.source.kind for follower, rules in held.items() if rules is None}
            joined = {kind: rules for kind, rules in joined.items() if not unread & {kind, None}}
        namespace = group[0].namespace
        if joined and joined != self._sent.get(namespace) and not self._closed:
            self._on_update(Update(namespace, joined, _name(group), is_joined=len(group) > 1))
            self._sent[namespace] = joined
        for follower in fresh:
            self._refused.pop(follower, None)
            follower.accept(held[follower])

    def _kind_left_over(self, group: list[Follower], joined: RuleSet) -> Kind | None:
        """What a source that is `[]` at the start held before: the one published kind that none holds now."""
        published = self._published.get(group[0].namespace, {})
        claimed = {*joined, *(follower.source.kind for follower in group)}
        left = [kind for kind in Kind if kind in published and kind not in claimed]
        return left[0] if len(left) == 1 else None


def _is_among(rules: RuleSet, published: Mapping[str, str]) -> bool:
    return digests_by_kind(pack_rules(rules)).items() <= published.items()


def _name(group: list[Follower]) -> str:
    return ", ".join(follower.name for follower in group)


def _require_sole_writer(group: list[Follower]) -> None:
    """A version does not say which source a rule came from, so a table would take in the others' too."""
    for writer in (follower for follower in group if follower.source.writable):
        for other in group:
            if other is not writer and other.source.kind in (None, Kind.FLOW):
                raise SourceError(
                    f"{writer.name}: with write=true it must be the only source of flow rules in its "
                    f"namespace. Give {other.name} another kind= or namespace=."
                )
