"""Find the API groups of a path in one pass over it, however many groups there are."""

import re
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from token_server.gateway.paths import merge_slashes, normalise
from token_server.rules.enums import PathMatch
from token_server.rules.index import RuleIndex
from token_server.rules.models import ApiGroup

MAX_AUTOMATON_BYTES = 64 * 2**20  # A ceiling: states are made as paths need them.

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
        self._automata = _automata(list(by_regex.items())) if by_regex else []

    def groups_of(self, readings: Sequence[str]) -> list[str]:
        found: list[str] = []
        for path in readings:
            found += self._exact.get(path, ())
            for automaton, names in self._automata:
                for number in automaton.Match(path.encode(errors="replace")) or ():
                    found += names[number]
        return sorted(set(found)) if len(found) > 1 else found


def _automata(patterns: list[tuple[str, list[str]]]) -> list[tuple[Any, list[list[str]]]]:
    """Compile regexes together, each with its groups' names. Only a huge set takes more than one."""
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = options.dot_nl = True  # Or `%0A` would lead out of `/pool/.*`.
    options.max_mem = MAX_AUTOMATON_BYTES
    automaton = re2.Set.FullMatchSet(options)
    for regex, _ in patterns:
        automaton.Add(regex)
    try:
        automaton.Compile()
    except re2.error:
        if not (half := len(patterns) // 2):
            raise
        return _automata(patterns[:half]) + _automata(patterns[half:])
    return [(automaton, [names for _, names in patterns])]


def ant_regex(pattern: str) -> str:
    segments = merge_slashes(pattern).removeprefix("/").split("/")
    return "".join("(?:/.*)?" if segment == "**" else "/" + _segment_regex(segment) for segment in segments)


def _segment_regex(segment: str) -> str:
    import re2

    pieces = _WILDCARD.split(segment)  # Text and wildcards, by turns.
    pieces[::2] = [re2.escape(unquote(text)) for text in pieces[::2]]
    pieces[1::2] = [{"*": "[^/]*", "?": "[^/]", "{": "[^/]+"}[wildcard[0]] for wildcard in pieces[1::2]]
    return "".join(pieces)


_matchers: WeakKeyDictionary[RuleIndex, GroupMatcher] = WeakKeyDictionary()


def group_matcher(index: RuleIndex) -> GroupMatcher:
    """Built on first use, which is best made before the rules come into force."""
    return _matchers.get(index) or _matchers.setdefault(index, GroupMatcher(index.groups))
