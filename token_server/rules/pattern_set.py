"""Find which of many regexes match the whole of a text, at a cost that hardly grows with their number."""

import logging
import re
from collections.abc import Sequence
from typing import Any

lazy import re2

from token_server.rules.patterns import re2_options
from token_server.rules.values import printable

log = logging.getLogger("token_server")

MAX_PATTERN_BYTES = 16 * 2**20  # Above what the rule reader allows a regex.

_ESCAPE = re.compile(r"\\Q.*?(?:\\E|\Z)|\\.", re.DOTALL)


class PatternSet:
    def __init__(self, regexes: Sequence[str]) -> None:
        self._filters = _filters(regexes, 0) if regexes else []

    def matches(self, text: str) -> list[int]:
        """The positions of the regexes that match, in no order."""
        found = []
        for together, first in self._filters:
            for number in together.Match(text.encode(errors="replace")) or ():
                found.append(first + number)
        return found


def _filters(regexes: Sequence[str], first: int) -> list[tuple[Any, int]]:
    """Compile regexes together. Only a huge set takes more than one filter.

    A filter finds the patterns' literal parts in a text, and runs only the patterns that have theirs. One
    automaton for all would be simpler, but its states multiply with each `.*`, until a text takes seconds.
    """
    options = re2_options()
    options.dot_nl = True  # Or a line break would lead out of `/pool/.*`.
    options.max_mem = MAX_PATTERN_BYTES
    together = re2.Filter()
    try:
        for regex in regexes:
            together.Add(_anchored(regex), options)
        together.Compile()
    except re2.error:
        if half := len(regexes) // 2:
            return _filters(regexes[:half], first) + _filters(regexes[half:], first + half)
        log.error("The pattern that starts %s is too large, and matches nothing", printable(regexes[0][:60]))
        return []
    return [(together, first)]


def _anchored(regex: str) -> str:
    is_open_quote = any(not escape.endswith(r"\E") for escape in _ESCAPE.findall(regex) if escape[1] == "Q")
    return rf"\A(?:{regex}\E)\z" if is_open_quote else rf"\A(?:{regex})\z"
