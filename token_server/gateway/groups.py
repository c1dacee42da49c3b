"""Find the API groups of a path at a cost that hardly grows with their number."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from token_server.gateway.paths import merge_slashes, normalise
from token_server.gateway.request import Uncountable
from token_server.rules.enums import PathMatch
from token_server.rules.index import RuleIndex
from token_server.rules.models import ApiGroup
from token_server.rules.values import printable

log = logging.getLogger("token_server")

MAX_PATTERN_BYTES = 16 * 2**20  # Above what the rule reader allows a regex.
MAX_PATH_LENGTH = 8192  # As in most web servers.

_ESCAPE = re.compile(r"\\Q.*?(?:\\E|\Z)|\\.", re.DOTALL)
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
        self._filters = _filters(list(by_regex.items())) if by_regex else []

    def groups_of(self, readings: Sequence[str]) -> list[str]:
        found: list[str] = []
        for path in readings:
            if len(path) > MAX_PATH_LENGTH:
                raise Uncountable(f"the path is over {MAX_PATH_LENGTH} characters")
            found += self._exact.get(path, ())
            for together, names in self._filters:
                for number in together.Match(path.encode(errors="replace")) or ():
                    found += names[number]
        return sorted(set(found)) if len(found) > 1 else found


def _filters(patterns: list[tuple[str, list[str]]]) -> list[tuple[Any, list[list[str]]]]:
    """Compile regexes together, each with its groups' names. Only a huge set takes more than one filter.

    A filter finds the patterns' literal parts in a path, and runs only the patterns that have theirs. One
    automaton for all would be simpler, but its states multiply with each `**`, until a path takes seconds.
    """
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = options.dot_nl = True  # Or `%0A` would lead out of `/pool/.*`.
    options.max_mem = MAX_PATTERN_BYTES
    together = re2.Filter()
    try:
        for regex, _ in patterns:
            together.Add(_anchored(regex), options)
        together.Compile()
    except re2.error:
        if half := len(patterns) // 2:
            return _filters(patterns[:half]) + _filters(patterns[half:])
        log.error("A pattern of API group %s is too large, and matches nothing", printable(patterns[0][1][0]))
        return []
    return [(together, [names for _, names in patterns])]


def _anchored(regex: str) -> str:
    is_open_quote = any(not escape.endswith(r"\E") for escape in _ESCAPE.findall(regex) if escape[1] == "Q")
    return rf"\A(?:{regex}\E)\z" if is_open_quote else rf"\A(?:{regex})\z"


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
