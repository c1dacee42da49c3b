"""Find the API groups of a path at a cost that hardly grows with their number."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote
from weakref import WeakKeyDictionary

lazy import re2

from token_server.gateway.paths import merge_slashes, normalise
from token_server.gateway.request import Uncountable
from token_server.rules.enums import PathMatch
from token_server.rules.index import RuleIndex
from token_server.rules.models import ApiGroup
from token_server.rules.pattern_set import PatternSet

MAX_PATH_LENGTH = 8192  # As in most web servers.

_WILDCARD = re.compile(r"(\*+|\?|\{[^{}]*(?:\{[^{}]*\}[^{}]*)*\})")


class GroupMatcher:
    def __init__(self, groups: Iterable[ApiGroup]) -> None:
        self.names: set[str] = set()
        self._exact: dict[str, list[str]] = {}
        by_regex: dict[str, list[str]] = {}
        for group in groups:
            self.names.add(group.name)
            for path in group.paths:
                if path.match_strategy is PathMatch.EXACT:
                    self._exact.setdefault(normalise(unquote(path.pattern)), []).append(group.name)
                else:
                    regex = ant_regex(path.pattern) if path.match_strategy is PathMatch.ANT else path.pattern
                    by_regex.setdefault(regex, []).append(group.name)
        self._patterns, self._pattern_groups = PatternSet(list(by_regex)), list(by_regex.values())

    def groups_of(self, readings: Sequence[str]) -> list[str]:
        found: list[str] = []
        for path in readings:
            if len(path) > MAX_PATH_LENGTH:
                raise Uncountable(f"the path is over {MAX_PATH_LENGTH} characters")
            found += self._exact.get(path, ())
            for number in self._patterns.matches(path):
                found += self._pattern_groups[number]
        return sorted(set(found)) if len(found) > 1 else found


def ant_regex(pattern: str) -> str:
    segments = merge_slashes(pattern).removeprefix("/").split("/")
    return "".join("(?:/.*)?" if segment == "**" else "/" + _segment_regex(segment) for segment in segments)


def _segment_regex(segment: str) -> str:
    pieces = _WILDCARD.split(segment)  # Text and wildcards, by turns.
    pieces[::2] = [re2.escape(unquote(text)) for text in pieces[::2]]
    pieces[1::2] = [{"*": "[^/]*", "?": "[^/]", "{": "[^/]+"}[wildcard[0]] for wildcard in pieces[1::2]]
    return "".join(pieces)


_matchers: WeakKeyDictionary[RuleIndex, GroupMatcher] = WeakKeyDictionary()


def group_matcher(index: RuleIndex) -> GroupMatcher:
    """Built on first use, which is best made before the rules come into force."""
    return _matchers.get(index) or _matchers.setdefault(index, GroupMatcher(index.groups))
