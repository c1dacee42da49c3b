"""The base of every rule model, and the types of its fields."""

from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from typing import Annotated, Self
lazy from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from token_server.rules.patterns import compile_pattern

MAX_WINDOW_SEC = 3653 * 86_400  # Ten years.
MAX_WINDOW_MS = MAX_WINDOW_SEC * 1000
MAX_INT64 = 2**63 - 1
MAX_EXACT_FLOAT = 2**53
MAX_PATTERN_LENGTH = 8192

Conflict = tuple[str, str]  # A field's name in documents, and what is wrong with it.


class Conflicts(ValueError):
    """Fields that are valid one by one, but not together."""

    def __init__(self, conflicts: list[Conflict]) -> None:
        super().__init__(conflicts)
        self.conflicts = conflicts

    def __str__(self) -> str:
        return " ".join(f"{field}: {message}." for field, message in self.conflicts)


def java_name(attribute: str) -> str:
    first, *rest = attribute.split("_")
    return first + "".join(map(str.capitalize, rest))


def fold(name: str) -> str:
    """Reduce a name to what its spellings share: `limit_app`, `limit-app` and `LimitApp` are one."""
    return name.lower().replace("_", "").replace("-", "").replace(" ", "")


class Model(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=java_name,
        populate_by_name=True,
        allow_inf_nan=False,
        defer_build=True,
    )

    def _conflicts(self) -> Iterator[Conflict]:
        return iter(())

    @model_validator(mode="after")
    def _refuse_conflicts(self) -> Self:
        if conflicts := list(self._conflicts()):
            raise Conflicts(conflicts)
        return self


def choice_name(member: Enum) -> str:
    return member.name.lower().replace("_", "-")


def by_name(choices: type[Enum]) -> BeforeValidator:
    """Accept a member of `choices` by its value or by its name, however that is spelt."""
    by_value = {member.value: member for member in choices}
    by_text = {fold(member.name): member for member in choices}

    def choose(value: object) -> Enum:
        member = None
        if isinstance(value, Enum):  # Another enum's member may have a valid number, but not this meaning.
            member = value if isinstance(value, choices) else None
        elif isinstance(value, str):
            number = value.strip().removesuffix(".0")
            is_digit = len(number) == 1 and number.isdecimal()
            member = by_value.get(int(number)) if is_digit else by_text.get(fold(value))
        elif isinstance(value, int | float) and not isinstance(value, bool):
            member = by_value.get(value)
        if member is None:
            names = (
                f"{choice_name(each)} ({each.value})" if isinstance(each, int) else each.value
                for each in choices
            )
            raise ValueError(f"must be one of {', '.join(names)}")
        return member

    return BeforeValidator(choose)


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _exact_integer(value: object) -> object:
    if isinstance(value, str) and "e" in value.lower():
        with suppress(ValueError):
            value = float(value)
    if isinstance(value, float) and abs(value) >= MAX_EXACT_FLOAT:
        raise ValueError("must be written out in digits, as a number this large is otherwise rounded")
    return _not_boolean(value)


def _known_timezone(name: str) -> str:
    if name != "UTC":
        try:
            # "localtime" is a file beside the real zones, and differs from node to node.
            ZoneInfo("" if name == "localtime" else name)
        except KeyError, ValueError, OSError, TypeError, ImportError, RecursionError:
            raise ValueError("must be an IANA time zone, such as UTC or Europe/Paris") from None
    return name


def pattern_conflicts(field: str, text: str, *, is_regex: bool = True) -> Iterator[Conflict]:
    if len(text) > MAX_PATTERN_LENGTH:
        yield field, f"is longer than {MAX_PATTERN_LENGTH:,} characters; split it between several patterns"
    elif is_regex:
        try:
            compile_pattern(text)
        except ValueError as error:
            yield field, str(error)


# Constraints come before validators, so that they reach the JSON Schema.
NUMERIC = BeforeValidator(_not_boolean)
INTEGRAL = BeforeValidator(_exact_integer)

# Any constraint makes pydantic check that a string is valid Unicode, which storing it needs.
Text = Annotated[str, Field(min_length=0)]
Name = Annotated[str, Field(pattern=r"\S")]
OptionalName = Annotated[Text | None, AfterValidator(lambda name: name if name and name.strip() else None)]
Origin = Annotated[Text, AfterValidator(lambda name: name if name.strip() else "default")]
Timezone = Annotated[str, Field(max_length=100), AfterValidator(_known_timezone)]
Number = Annotated[float, NUMERIC]
Count = Annotated[float, Field(ge=0), NUMERIC]
Integer = Annotated[int, Field(ge=-MAX_INT64, le=MAX_INT64), INTEGRAL]
Natural = Annotated[int, Field(ge=0, le=MAX_INT64), INTEGRAL]
Positive = Annotated[int, Field(gt=0, le=MAX_INT64), INTEGRAL]
WindowSec = Annotated[int, Field(gt=0, le=MAX_WINDOW_SEC), INTEGRAL]
WindowMs = Annotated[int, Field(gt=0, le=MAX_WINDOW_MS), INTEGRAL]
WaitMs = Annotated[int, Field(ge=0, le=MAX_WINDOW_MS), INTEGRAL]
