"""Write new rule versions, so that no writer overwrites another unnoticed."""

import random
import time
import zlib
from collections.abc import Callable
from typing import NamedTuple

from token_server.rules.errors import RuleError
from token_server.rules.models import RuleSet
from token_server.rules.normal_form import MAX_RULES
from token_server.rules.values import printable
from token_server.store.errors import Damaged, NoSuchVersion, StoreError, VersionConflict
from token_server.store.versions import (
    KEPT_VERSIONS,
    Heads,
    Packed,
    Shelf,
    Stored,
    Version,
    content_of,
    digest_of,
    digests_by_kind,
    flow_ids,
    newest_intact,
    pack_rules,
)

MAX_ATTEMPTS = 200
MAX_REMEMBERED_SOURCES = 64
MAX_NOTE_LENGTH = 1000


class Published(NamedTuple):
    before: Stored | None
    after: Stored

    @property
    def changed(self) -> bool:
        return self.after is not self.before


class SourceMark(NamedTuple):
    """What a source holds. Kind by kind, as a source may be read in parts."""

    source: str
    digests: dict[str, str]
    is_several: bool  # Then a change to one kind leaves the others, which other sources hold, alone.

    def kinds_to_replace(self, version: Version | None) -> set[str]:
        recorded = version.sources.get(self.source, {}) if version else {}
        changed = {kind for kind, digest in self.digests.items() if recorded.get(kind) != digest}
        return set(self.digests) if changed and not self.is_several else changed

    def added_to(self, sources: dict[str, dict[str, str]]) -> dict[str, dict[str, str]]:
        others = [item for item in sources.items() if item[0] != self.source]
        own = (self.source, sources.get(self.source, {}) | self.digests)
        return dict([*others, own][-MAX_REMEMBERED_SOURCES:])


def newest(shelf: Shelf, namespace: str) -> Stored | None:
    head = shelf.heads().by_namespace.get(namespace)
    return head and newest_intact(shelf, namespace, head)


def require(shelf: Shelf, namespace: str, number: int) -> Stored:
    if stored := shelf.get(namespace, number):
        return stored
    numbers = [version.number for version in shelf.history(namespace)]
    kept = "it has none"
    if numbers:
        kept = f"it has {numbers[-1]} to {numbers[0]} (the last {KEPT_VERSIONS} are kept)"
    raise NoSuchVersion(f"namespace {printable(namespace)} has no version {number}; {kept}")


def publish(
    shelf: Shelf,
    namespace: str,
    rules: RuleSet,
    *,
    author: str,
    message: str = "",
    if_version: int | None = None,
    source: str | None = None,
    several_sources: bool = False,
) -> Published:
    """Replace the kinds that `rules` holds.

    No version is added if nothing changes or, given a `source`, if this is what it last published.
    """
    packed = pack_rules(rules)
    mark = SourceMark(source, digests_by_kind(packed), several_sources) if source else None

    def merge(before: Stored | None) -> Packed:
        kinds = mark.kinds_to_replace(before.version if before else None) if mark else packed
        return (before.packed() if before else {}) | {kind: packed[kind] for kind in kinds}

    return _commit(shelf, namespace, merge, author, message, if_version, mark, merges=True)


def roll_back(
    shelf: Shelf,
    namespace: str,
    number: int,
    *,
    author: str,
    message: str = "",
    if_version: int | None = None,
) -> Published:
    """Publish an earlier version's content as a new version."""
    packed = require(shelf, namespace, number).packed()
    message = message or f"rollback to version {number}"
    return _commit(shelf, namespace, lambda _: packed, author, message, if_version, None, merges=False)


def _commit(
    shelf: Shelf,
    namespace: str,
    edit: Callable[[Stored | None], Packed],
    author: str,
    message: str,
    if_version: int | None,
    mark: SourceMark | None,
    *,
    merges: bool,
) -> Published:
    for attempt in range(MAX_ATTEMPTS):
        heads = shelf.heads()
        head = heads.by_namespace.get(namespace)
        number = head.number if head else 0
        if if_version not in (None, number):
            raise VersionConflict(
                f"namespace {printable(namespace)} is at version {number}, not {if_version}; "
                "see what changed with `token-server rules history`, then try again"
            )
        before = head and newest_intact(shelf, namespace, head)
        is_whole = before is not None and before.version.number == number
        if head and not is_whole and merges and if_version is None:
            raise Damaged(
                f"version {number} of namespace {printable(namespace)} is missing or damaged. A running node that "
                f"has it puts it back within seconds; to go on without it, give --if-version {number}"
            )
        if before and is_whole and mark and not mark.kinds_to_replace(before.version):
            return Published(before, before)
        packed = edit(before)
        _require_room(namespace, packed)
        content = content_of(packed)
        digest = digest_of(content)
        if before and is_whole and not mark and digest == before.version.digest:
            return Published(before, before)
        _require_free_flow_ids(shelf, heads, namespace, packed)
        sources = before.version.sources if before else {}
        version = Version(
            namespace,
            number + 1,
            digest,
            shelf.now(),
            _note(author),
            _note(message),
            source=mark.source if mark else None,
            sources=mark.added_to(sources) if mark else sources,
        )
        after = Stored(version, zlib.compress(content))
        if shelf.append(after, heads):
            return Published(before, after)
        time.sleep(random.uniform(0, min(0.1, 0.005 * attempt)))
    raise StoreError("other writers kept getting in first; nothing was published")


def _note(text: str) -> str:
    return text[:MAX_NOTE_LENGTH].encode(errors="replace").decode()


def _require_room(namespace: str, packed: Packed) -> None:
    if (count := sum(map(len, packed.values()))) > MAX_RULES:
        raise RuleError(
            f"would hold {count:,} rules, and the most is {MAX_RULES:,}", f"namespace {namespace}"
        )


def _require_free_flow_ids(shelf: Shelf, heads: Heads, namespace: str, packed: Packed) -> None:
    others = {other: head for other, head in heads.by_namespace.items() if other != namespace}
    if not (others and (wanted := flow_ids(packed))):
        return
    for other, head in others.items():
        stored = newest_intact(shelf, other, head)
        if stored and (taken := wanted & flow_ids(stored.packed())):
            kind, flow_id = min(taken)
            raise RuleError(
                f"flowId {flow_id} of a {kind} rule is in use in namespace {other!r}. Java clients name a rule "
                "by its flowId alone, so give this one another",
                f"namespace {namespace}",
            )
