"""Parse YAML, leaving every scalar but null as the text that was written.

A field's type then decides what the text means, so a resource named 007, no, 1:30 or 2024-01-01 keeps
its name. Building from the parser's events is also five times as fast as `yaml.load`, and can stop
at the first limit that is passed.
"""

from collections.abc import Iterator
from typing import Any

import yaml

from token_server.rules.bounds import MAX_BYTES, MAX_DEPTH, TOO_BIG, TOO_DEEP
from token_server.rules.errors import RuleError
from token_server.rules.normal_form import MAX_RULES, TOO_MANY

_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_HINTS = {
    "```": "remove the ``` lines",
    "\t": "indent with spaces, not tabs",
    "\xa0": "replace the non-breaking space with a plain one",
}
_MAX_MERGED_FIELDS = MAX_BYTES // 8
_LOADER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader


def parse_yaml(text: str) -> Any:
    """Return the one document in `text`, or None if it holds none."""
    try:
        documents = [each for each in _Builder(yaml.parse(text, _LOADER)).documents() if each is not None]
    except yaml.MarkedYAMLError as error:
        raise _invalid(error.problem_mark, f"{error.problem}{_hint(text, error.problem_mark)}") from None
    except yaml.YAMLError, UnicodeError:
        raise RuleError("is neither JSON nor YAML: it holds control characters or broken text") from None
    if len(documents) > 1:
        raise RuleError("holds several YAML documents; remove the --- between them, and name each kind once")
    return documents[0] if documents else None


def _invalid(mark: Any, problem: str) -> RuleError:
    return RuleError(f"is not valid YAML at line {mark.line + 1}, column {mark.column + 1}: {problem}")


def _hint(text: str, mark: Any) -> str:
    """Name a hard-to-see cause on the line of `mark`, or on the one before, where YAML often goes astray."""
    lines = "".join(text.split("\n", mark.line + 1)[max(mark.line - 1, 0) : mark.line + 1])
    return next((f"; {hint}" for cause, hint in _HINTS.items() if cause in lines), "")


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, Any] = {}
        self._merged_fields = 0

    def documents(self) -> Iterator[Any]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                yield self._node(event, 0)

    def _node(self, event: Any, depth: int) -> Any:
        node: Any
        if type(event) is yaml.ScalarEvent:
            if event.tag and not event.tag.startswith("tag:yaml.org"):
                raise _invalid(
                    event.start_mark, f"the tag {event.tag[:50]} means nothing here; quote the value"
                )
            node = None if event.implicit[0] and event.value in _NULLS else event.value
        elif type(event) is yaml.AliasEvent:
            if event.anchor not in self._anchors:
                raise _invalid(event.start_mark, "this alias names no complete anchor above it")
            return self._anchors[event.anchor]
        elif depth >= MAX_DEPTH:
            raise RuleError(TOO_DEEP)
        elif type(event) is yaml.SequenceStartEvent:
            node = self._sequence(depth + 1)
        else:
            node = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _sequence(self, depth: int) -> list[Any]:
        items: list[Any] = []
        while type(event := next(self._events)) is not yaml.SequenceEndEvent:
            if depth <= 2 and len(items) == MAX_RULES:
                raise RuleError(TOO_MANY)
            items.append(self._node(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        while type(event := next(self._events)) is not yaml.MappingEndEvent:
            key = self._node(event, depth)
            if not isinstance(key, str):
                raise _invalid(
                    event.start_mark, "a key must be a name; quote a value that starts with { or ["
                )
            if key in fields:
                raise _invalid(event.start_mark, f"{key[:200]} appears twice; keep one, or join the two")
            value = self._node(next(self._events), depth)
            if key != "<<":
                fields[key] = value
                continue
            for parent in reversed(value) if isinstance(value, list) else [value]:
                if not isinstance(parent, dict):
                    raise _invalid(event.start_mark, "<< takes a mapping, or a list of mappings")
                self._merged_fields += len(parent) + 1
                if self._merged_fields > _MAX_MERGED_FIELDS:
                    raise RuleError(TOO_BIG)
                inherited.update(parent)
        return inherited | fields if inherited else fields
