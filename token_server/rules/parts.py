"""The objects nested inside rules."""

import re
from collections.abc import Iterator
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from token_server.rules.enums import ParamSource, PathMatch, Threshold, ValueMatch
from token_server.rules.fields import (
    INTEGRAL,
    Conflict,
    Model,
    Natural,
    OptionalName,
    Positive,
    Text,
    WindowMs,
    by_name,
    pattern_conflicts,
)
from token_server.rules.values import float32_text, value_text

MAX_SAMPLE_COUNT = 1000

_STRING = "java.lang.String"
_INTEGER_TYPES = {"int", "long", "short", "byte"} | {
    f"java.lang.{name}" for name in ("Integer", "Long", "Short", "Byte")
}
_FLOAT_TYPES = {
    "float": float32_text,
    "java.lang.Float": float32_text,
    "double": value_text,
    "java.lang.Double": value_text,
}


class ClusterConfig(Model):
    """How a cluster-wide rule is counted, and the id by which Java clients ask for it."""

    flow_id: Positive | None = None
    threshold_type: Annotated[Threshold, by_name(Threshold)] = Threshold.GLOBAL
    fallback_to_local_when_fail: bool = True
    window_interval_ms: WindowMs = 1000
    sample_count: Annotated[int, Field(gt=0, le=MAX_SAMPLE_COUNT), INTEGRAL] = 10

    def _conflicts(self) -> Iterator[Conflict]:
        if self.window_interval_ms % self.sample_count:
            yield "sampleCount", f"must divide windowIntervalMs ({self.window_interval_ms}) evenly"


def _scalar_text(value: object) -> object:
    return value if value is None or isinstance(value, dict | list | tuple | set) else value_text(value)


class ParamException(Model):
    """A count of its own for one value of a hot-parameter rule."""

    object: Annotated[Text, BeforeValidator(_scalar_text)]
    class_type: Annotated[Text, AfterValidator(lambda name: name.strip() or _STRING)] = _STRING
    count: Natural

    @property
    def text(self) -> str:
        """The value as `value_text` would write it, once parsed by its Java type."""
        if self.class_type in _INTEGER_TYPES:
            return str(int(self.object))
        if write := _FLOAT_TYPES.get(self.class_type):
            return write(float(re.sub(r"(?<=[\d.])[fFdD]$", "", self.object.strip())))
        if self.class_type in ("boolean", "java.lang.Boolean"):
            return value_text(self.object.lower() == "true")
        return self.object[:1] if self.class_type == "char" else self.object

    def _conflicts(self) -> Iterator[Conflict]:
        try:
            _ = self.text
        except ValueError:
            yield "object", f"is not a valid {self.class_type}; correct it, or remove classType to match text"


class ParamItem(Model):
    """The part of a request that a gateway rule counts by, and which of its values are limited."""

    parse_strategy: Annotated[ParamSource, by_name(ParamSource)] = ParamSource.CLIENT_IP
    field_name: OptionalName = None
    pattern: Text | None = None
    match_strategy: Annotated[ValueMatch, by_name(ValueMatch)] = ValueMatch.EXACT

    def _conflicts(self) -> Iterator[Conflict]:
        if self.parse_strategy >= ParamSource.HEADER and not self.field_name:
            yield "fieldName", "is required: name the header, URL parameter or cookie to count by"
        if self.pattern and self.match_strategy is ValueMatch.REGEX:
            yield from pattern_conflicts("pattern", self.pattern)


class PathPredicate(Model):
    """Paths that belong to an API group. A blank pattern matches none."""

    pattern: Text
    match_strategy: Annotated[PathMatch, by_name(PathMatch)] = PathMatch.EXACT

    def _conflicts(self) -> Iterator[Conflict]:
        return pattern_conflicts("pattern", self.pattern, is_regex=self.match_strategy is PathMatch.REGEX)


class PredicateGroup(Model):
    """Predicates of which any one may match."""

    items: tuple[Predicate, ...]


def _predicate_tag(value: object) -> str:
    is_group = isinstance(value, PredicateGroup) or (isinstance(value, dict) and "items" in value)
    return "<group>" if is_group else "<path>"


Predicate = Annotated[
    Annotated[PathPredicate, Tag("<path>")] | Annotated[PredicateGroup, Tag("<group>")],
    Discriminator(_predicate_tag),
]
