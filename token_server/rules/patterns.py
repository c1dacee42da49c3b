"""Compile users' regular expressions with RE2, whose matching takes linear time."""

import re
from functools import lru_cache
from typing import Any, Protocol

lazy import re2

# Java constructs that RE2 leaves out, by how the fragment that RE2 complains of begins.
_UNSUPPORTED = {
    r"\(\?<?[=!]": "look-around",
    r"\\[1-9k]": "back-references",
    r"\(\?>|[*+?]\+|\{[\d,]+\}\+": "atomic groups and possessive quantifiers",
}


class Pattern(Protocol):
    def fullmatch(self, text: str, /) -> object | None: ...


@lru_cache(maxsize=1024)
def compile_pattern(text: str) -> Pattern:
    """Compile `text`, or raise a ValueError that says why it cannot be."""
    if "&&[" in text:  # RE2 would take Java's intersection for three more members of the class.
        raise ValueError("character classes cannot be intersected with &&; list the characters instead")
    try:
        pattern: Pattern = re2.compile(text, re2_options())
    except re2.error as error:
        raise ValueError(_explain(error.args[0])) from None
    return pattern


def re2_options() -> Any:
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    return options


def _explain(complaint: bytes | str) -> str:
    reason = complaint.decode(errors="replace") if isinstance(complaint, bytes) else complaint
    fragment = reason.partition(": ")[2]
    for start, feature in _UNSUPPORTED.items():
        if re.match(start, fragment):
            return f"patterns must run in linear time, which rules out {feature}; rewrite {fragment[:20]}"
    return f"not a valid regular expression ({reason[:200]})"
