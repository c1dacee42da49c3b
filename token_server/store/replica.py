"""A node's copy of the rule versions: it follows the store, and refills it when it has lost them."""

import json
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from token_server.rules.values import printable
from token_server.store.disk_shelf import DiskShelf
from token_server.store.errors import Damaged, StoreError
from token_server.store.versions import KEPT_VERSIONS, Head, Heads, Shelf, Stored, intact, newest_intact

log = logging.getLogger("token_server")

MAX_HISTORY_BYTES = 8 * 2**20  # In memory, for each namespace. The state directory has the rest.


class Replica:
    def __init__(
        self, namespace: str | None, mirror: DiskShelf | None, adopt: Callable[[Stored], None]
    ) -> None:
        """With no `namespace` it follows them all, with their whole history."""
        self.mirror = mirror
        self.held: dict[str, dict[int, Stored]] = {}
        self._namespace = namespace
        self._adopt = adopt
        self._mirror_fails = False
        self._unreadable: dict[str, Head] = {}

    def newest(self, namespace: str) -> Stored | None:
        held = self.held.get(namespace)
        return held[max(held)] if held else None

    def load_mirror(self) -> None:
        with self.using_mirror() as mirror:
            if mirror is None:
                return
            for namespace, head in mirror.heads().by_namespace.items():
                if self._follows(namespace) and (stored := mirror.get(namespace, head.number)):
                    if self._namespace is None:  # A limiter's copy may be ancient, and refills nothing.
                        self._hold(stored)
                    self._adopt(stored)

    def sync(self, shelf: Shelf, *, thorough: bool) -> None:
        """`thorough` compares the history too, as is needed when the store may have lost some."""
        heads = shelf.heads()
        for namespace in [*self.held, *(name for name in heads.by_namespace if name not in self.held)]:
            if not self._follows(namespace):
                continue
            mine, theirs = self.newest(namespace), heads.by_namespace.get(namespace)
            if mine and self._is_behind(shelf, theirs, mine):
                heads = self._refill(shelf, mine, heads)
                theirs, compare = heads.by_namespace.get(namespace), True
            else:
                compare = thorough
            if theirs and (not mine or theirs != mine.version.head):
                self._follow(shelf, namespace, theirs)
            elif mine and compare:
                self._compare_history(shelf, mine, is_new=False)

    def _follows(self, namespace: str) -> bool:
        return self._namespace in (None, namespace)

    def _is_behind(self, shelf: Shelf, theirs: Head | None, mine: Stored) -> bool:
        """Whether the store is empty or at an earlier moment, rather than rewritten since it lost data."""
        if theirs is None:
            return True
        if theirs.number >= mine.version.number:
            return False
        found = intact(shelf, mine.version.namespace, theirs.number)
        if own := self._recall(mine.version.namespace, theirs.number):
            return not found or found.version == own.version
        return not found or found.version.time <= mine.version.time

    def _refill(self, shelf: Shelf, mine: Stored, heads: Heads) -> Heads:
        namespace = mine.version.namespace
        while not shelf.append(mine, heads):
            heads = shelf.heads()
            if not self._is_behind(shelf, heads.by_namespace.get(namespace), mine):
                return heads
        log.warning(
            "The rules of %s were lost; version %d is put back", printable(namespace), mine.version.number
        )
        return shelf.heads()

    def _follow(self, shelf: Shelf, namespace: str, head: Head) -> None:
        if stored := intact(shelf, namespace, head.number):
            self._compare_history(shelf, stored, is_new=True)
            return
        if self._unreadable.get(namespace) != head:
            self._unreadable[namespace] = head
            log.error(
                "Version %d of the rules of %s is missing from the store, or damaged. Earlier rules stay in force "
                "until a node that has it puts it back, or the rules are pushed again",
                head.number,
                printable(namespace),
            )
        if namespace not in self.held and (stored := newest_intact(shelf, namespace, head)):
            self._adopt(stored)
            self._hold(stored)

    def repair(self, shelf: Shelf) -> None:
        """Put back the versions in force if the store has lost them but not its index, as eviction does."""
        for namespace, head in shelf.heads().by_namespace.items():
            mine = self.newest(namespace)
            if mine and mine.version.head == head and not _has(shelf, mine):
                log.warning(
                    "Version %d of the rules of %s was lost, and is put back",
                    head.number,
                    printable(namespace),
                )
                shelf.restore(mine)
                self._compare_history(shelf, mine, is_new=False)

    def _compare_history(self, shelf: Shelf, head: Stored, *, is_new: bool) -> None:
        """Set aside what the store has replaced, take up `head` if it is new, then fill each other's gaps."""
        namespace, newest = head.version.namespace, head.version.number
        mine = {number: stored.version for number, stored in self.held.get(namespace, {}).items()}
        with self.using_mirror() as mirror:
            # Before the store is read: another process may share the mirror, and be a version ahead.
            if mirror and not (is_new and newest - 1 == max(mine, default=-1)):
                mine = {version.number: version for version in mirror.history(namespace)} | mine
        theirs = {version.number: version for version in shelf.history(namespace)} | {newest: head.version}

        clashes = [
            n for n in mine if (mine[n].digest != theirs[n].digest if n in theirs else n > max(theirs))
        ]
        for number in sorted(mine):
            is_replaced = number in clashes or (clashes and number > min(clashes) and number not in theirs)
            if is_replaced and (stored := self._recall(namespace, number)):
                self._set_aside(stored)
                del mine[number]
        if is_new:
            self._adopt(head)  # First, or a child forked in between would think that it had the rules.
            self._keep(head)

        for number in sorted(mine.keys() - theirs.keys(), reverse=True):
            if number > max(theirs) - KEPT_VERSIONS and (stored := self._recall(namespace, number)):
                shelf.restore(stored)
        if self._namespace is None:
            for number in sorted(theirs.keys() - mine.keys(), reverse=True):
                if number < newest and (stored := intact(shelf, namespace, number)):
                    self._keep(stored)

    def _recall(self, namespace: str, number: int) -> Stored | None:
        if stored := self.held.get(namespace, {}).get(number):
            return stored
        with self.using_mirror() as mirror:
            return mirror.get(namespace, number) if mirror else None
        return None

    def _hold(self, stored: Stored) -> None:
        held = self.held.setdefault(stored.version.namespace, {})
        held[stored.version.number] = stored
        while len(held) > 1 and (
            len(held) > KEPT_VERSIONS or sum(len(each.body) for each in held.values()) > MAX_HISTORY_BYTES
        ):
            del held[min(held)]

    def _keep(self, stored: Stored) -> None:
        self._hold(stored)
        with self.using_mirror() as mirror:
            if mirror:
                mirror.put(stored)
                self._mirror_fails = False

    def _set_aside(self, stored: Stored) -> None:
        version, place = stored.version, None
        self.held.get(version.namespace, {}).pop(version.number, None)
        with self.using_mirror() as mirror:
            place = mirror and f"in {printable(str(mirror.set_aside(stored)))}"
        log.error(
            "The rules of %s were published anew after the store lost version %d. The store's rules are in force; "
            "that version is kept %s",
            printable(version.namespace),
            version.number,
            place or f"here, for want of a state directory: {json.dumps(stored.normal_form())}",
        )

    @contextmanager
    def using_mirror(self) -> Iterator[DiskShelf | None]:
        """A fault of the mirror is reported once, and stops nothing else."""
        try:
            yield self.mirror
        except StoreError as error:
            if not self._mirror_fails:
                level = logging.WARNING if self._namespace is None else logging.INFO
                log.log(level, "%s; a start while Redis is away may lack the newest rules", error)
            self._mirror_fails = True


def _has(shelf: Shelf, stored: Stored) -> bool:
    try:
        found = shelf.get(stored.version.namespace, stored.version.number)
    except Damaged:
        return False
    return found is not None and found.body == stored.body
