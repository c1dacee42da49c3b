"""Parse JSON as people and fastjson write it: with comments, trailing commas, bare keys and single quotes.

These are respelt for the standard parser. A JSON5 parser would read the pattern "\\d" as "d" and keep
the last of two equal keys, both in silence, and would hold the GIL for the whole document.
"""

import json
import re
from typing import Any

from token_server.rules.bounds import TOO_DEEP
from token_server.rules.errors import RuleError

_COMMENT = r"(?://|\#)[^\r\n]*+|/\*(?s:.*?)\*/"
_GAP = rf"(?:\s++|{_COMMENT})*+"
_OPENING = re.compile(rf"{_GAP}(.?)")
_TOKEN = re.compile(
    rf"""
    (?:                                      # A run of plain JSON, short enough to let other threads in.
        "(?:[^"\\\n]++|\\.)*+"? | [\d \t\r\n.:\]}}]++ | [,\[{{](?=[ \t\r\n]*+["{{])
    ){{1,1000}}
    | [\[{{]{_GAP},                          # Follows no item, so it is not a trailing comma.
    | (?P<blank>{_COMMENT}|,(?={_GAP}[\]}}])|[^\S \t\r\n])
    | /\*(?s:.*)                             # Never closed, and left for the parser to refuse.
    | '(?P<single>(?:[^'\\\n]++|\\.)*+)'
    | '.*
    | (?P<key>[A-Za-z_$][\w$-]*+)(?=\s*+:)
    | [A-Za-z_$][\w$-]*+
    """,
    re.VERBOSE,
)
_HINTS = {
    "Invalid \\escape": "write a backslash as two, as in \\\\d",
    "Invalid control character": "close the string on the line where it starts",
    "Unterminated string starting": "the text may have been cut short",
    "Extra data": "put all the rules in one list",
}


def opening_character(text: str) -> str:
    """Return the first character after any space and comments, or "" if there is none."""
    match = _OPENING.match(text)
    return match[1] if match else ""


def parse_json(text: str) -> Any:
    """Parse `text`. Numbers with a fraction stay text, so a resource written 1.10 keeps its name."""
    try:
        try:
            return _DECODER.decode(text)
        except json.JSONDecodeError:
            return _DECODER.decode(_TOKEN.sub(_respell, text))
    except json.JSONDecodeError as error:
        problem = error.msg.removesuffix(" at")
        at_end = not error.doc[error.pos :].strip()
        hint = "the text may have been cut short" if at_end else _HINTS.get(problem)
        message = f"is not valid JSON at line {error.lineno}, column {error.colno}: {problem}"
        raise RuleError(f"{message}; {hint}" if hint else message) from None
    except RecursionError:
        raise RuleError(TOO_DEEP) from None
    except RuleError:
        raise
    except ValueError:
        raise RuleError("holds a number with thousands of digits; shorten it") from None


def _respell(token: re.Match[str]) -> str:
    match token.lastgroup:
        case "blank":  # Keeps its size, so that errors name the right line and column.
            return re.sub(r"[^\n]", " ", token[0])
        case "key":
            return f'"{token[0]}"'
        case "single":
            quotes = {"\\'": "'", '"': '\\"'}
            return '"' + re.sub(r'\\.|"', lambda part: quotes.get(part[0], part[0]), token["single"]) + '"'
    return token[0]


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # Being Python, this hook also lets other threads run during a long parse.
    fields = dict(pairs)
    if len(fields) < len(pairs):
        seen = set()
        for key, _ in pairs:
            if key in seen:
                name = fields.get("resource")
                place = f"the rule for {name[:200]}" if isinstance(name, str) else "one object"
                raise RuleError(f'"{key[:200]}" appears twice in {place}; keep one, or join the two')
            seen.add(key)
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_float=str, parse_constant=str)
