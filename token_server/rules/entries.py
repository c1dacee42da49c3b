"""Turn one entry of a document, in the client's shape or the dashboard's, into a rule."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Annotated, Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from token_server.rules.enums import Kind, Threshold
from token_server.rules.fields import (
    MAX_WINDOW_MS,
    MAX_WINDOW_SEC,
    Conflict,
    Conflicts,
    Model,
    WindowSec,
    by_name,
    fold,
)
from token_server.rules.models import MODELS, CountingRule, Rule
from token_server.rules.normal_form import to_fields
from token_server.rules.parts import ClusterConfig, ParamException, ParamItem, PathPredicate, PredicateGroup
from token_server.rules.spelling import canonical_fields

_TEXT_FIELDS = ("resource", "apiName", "limitApp", "refResource", "fieldName", "pattern")
_PARTS: dict[str, type[Model]] = {"clusterConfig": ClusterConfig, "paramItem": ParamItem}
_PART_LISTS = ("paramFlowItemList", "predicateItems", "items")

_WORDING = {
    "missing": "is required; add it",
    "greater_than": "must be greater than {gt}",
    "greater_than_equal": "must be {ge} or more",
    "less_than_equal": "must be at most {le}",
    "finite_number": "must be a finite number",
    "float_": "must be a number, with no unit or thousands separator",
    "int_": "must be a whole number, with no unit or thousands separator",
    "bool_": "must be true or false",
    "string_pattern_mismatch": "must not be blank",
    "string_type": "must be text; put it in quotes",
    "string_unicode": "must be valid Unicode text",
    "tuple_type": "must be a list",
    "model_type": "must be an object",
}


class _Unit(IntEnum):
    SECOND = 0
    MINUTE = 1
    HOUR = 2
    DAY = 3


class _DashboardInterval(Model):
    """A gateway rule's window as the dashboard saves it."""

    interval: WindowSec = 1
    interval_unit: Annotated[_Unit, by_name(_Unit)] = _Unit.SECOND
    interval_sec: WindowSec | None = None

    @property
    def seconds(self) -> int:
        return self.interval * (1, 60, 3600, 86_400)[self.interval_unit]

    def _conflicts(self) -> Iterator[Conflict]:
        if self.interval_sec not in (None, self.seconds):
            yield "intervalSec", f"disagrees with interval and intervalUnit ({self.seconds} s); keep one"


def unwrap(entry: dict[str, Any]) -> dict[str, Any]:
    """Join the rule that a dashboard nests under "rule" with the fields beside it. The nested ones win."""
    inner = entry.get("rule") or entry.get("Rule")
    if not isinstance(inner, dict):
        return entry
    inner = {key: value for key, value in inner.items() if value is not None}
    names = set(map(fold, inner))
    return {key: value for key, value in entry.items() if fold(key) not in names} | inner


class Entry:
    """One rule as it was written. `rule` is None if, and only if, there are `conflicts`."""

    def __init__(
        self, kind: Kind, written: dict[str, Any], *, sentinel_defaults: bool, cluster: bool
    ) -> None:
        self.conflicts: list[Conflict] = []
        self._model = MODELS[kind]
        self._fields = self._canonical(self._model, written, "")
        if kind is Kind.GW_FLOW:
            self._join_interval()
        elif kind is Kind.SYSTEM:
            self._rename_load()
        if issubclass(self._model, CountingRule):
            self._set_scope(sentinel_defaults, cluster)
        rule = self._validate()
        self.rule = None if self.conflicts else rule

    @property
    def name(self) -> str | None:
        name = self._fields.get("resource") or self._fields.get("apiName")
        return name[:200].encode(errors="replace").decode() if isinstance(name, str) else None

    def _canonical(self, model: type[Model], written: dict[str, Any], path: str) -> dict[str, Any]:
        fields, conflicts = canonical_fields(model, written)
        if conflicts:
            self.conflicts += [(path + field, message) for field, message in conflicts]
        for field, value in fields.items():
            if type(value) is int:
                if field in _TEXT_FIELDS and value.bit_length() < 1000:
                    fields[field] = str(value)
            elif type(value) is dict and field in _PARTS:
                fields[field] = self._canonical(_PARTS[field], value, f"{path}{field}.")
            elif type(value) is list and field in _PART_LISTS:
                fields[field] = [
                    self._canonical(_item_model(field, item), item, f"{path}{field}[{index}].")
                    if isinstance(item, dict)
                    else item
                    for index, item in enumerate(value)
                ]
        return fields

    def _join_interval(self) -> None:
        fields = self._fields
        if "interval" in fields or "intervalUnit" in fields:
            written = {
                key: fields.pop(key) for key in ("interval", "intervalUnit", "intervalSec") if key in fields
            }
            try:
                fields["intervalSec"] = _DashboardInterval.model_validate(written).seconds
            except ValidationError as error:
                self.conflicts += _explain(error)

    def _rename_load(self) -> None:
        unset = (None, -1, "-1", "-1.0")
        old, new = self._fields.pop("avgLoad", None), self._fields.get("highestSystemLoad")
        if old in unset:
            return
        if new in unset:
            self._fields["highestSystemLoad"] = old
        elif new != old:
            self.conflicts.append(("avgLoad", "is the old name of highestSystemLoad, and differs; keep one"))

    def _set_scope(self, sentinel_defaults: bool, cluster: bool) -> None:
        fields = self._fields
        config = fields.get("clusterConfig")
        if cluster:
            fields["clusterMode"] = True
            if isinstance(config, ClusterConfig):
                config = fields["clusterConfig"] = to_fields(config)
        elif sentinel_defaults:
            fields.setdefault("clusterMode", False)
        if isinstance(config, dict):
            if cluster:
                config["thresholdType"] = Threshold.GLOBAL
            elif sentinel_defaults:
                config.setdefault("thresholdType", Threshold.PER_CLIENT)
            if config.get("strategy") in (0, "0"):
                del config["strategy"]

    def _validate(self) -> Rule | None:
        fields = self._fields
        try:
            return self._model.model_validate(fields)
        except ValidationError as error:
            conflicts = _explain(error)
        if all(field.startswith("clusterConfig.") for field, _ in conflicts):
            # Sentinel never looks at the clusterConfig of a per-process rule, so any is valid there.
            try:
                rule = self._model.model_validate(fields | {"clusterConfig": None})
            except ValidationError as error:
                conflicts += _explain(error)
            else:
                if isinstance(rule, CountingRule) and not rule.cluster_mode:
                    return rule
        # A misspelt field is also a missing one; saying so once is enough.
        said = " ".join(message for _, message in self.conflicts)
        self.conflicts += [each for each in conflicts if f"did you mean {each[0]}?" not in said]
        return None


def _item_model(field: str, item: dict[str, Any]) -> type[Model]:
    if field == "paramFlowItemList":
        return ParamException
    is_group = any(fold(key) == "items" and isinstance(value, list) for key, value in item.items())
    return PredicateGroup if is_group else PathPredicate


def _explain(error: ValidationError) -> list[Conflict]:
    conflicts = []
    for detail in error.errors(include_url=False):
        steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in detail["loc"])
        path = "".join(step for step in steps if not step.startswith(".<")).lstrip(".")
        cause = detail.get("ctx", {}).get("error")
        if isinstance(cause, Conflicts):
            conflicts += [(f"{path}.{field}".lstrip("."), message) for field, message in cause.conflicts]
        elif path == "clusterConfig.strategy":
            conflicts.append((path, "must be 0, the only one that Sentinel has; remove it"))
        elif detail["type"] == "missing":
            conflicts.append((path, _WORDING["missing"]))
        else:
            conflicts.append((path, f"{cause or _wording(detail)} (found {show(detail['input'])})"))
    return conflicts


def _wording(detail: ErrorDetails) -> str:
    bounds = {name: int(bound) for name, bound in detail.get("ctx", {}).items() if name in ("gt", "ge", "le")}
    if bounds.get("le") in (MAX_WINDOW_SEC, MAX_WINDOW_MS):
        return "must be at most ten years; check its unit"
    wording = _WORDING.get(detail["type"]) or _WORDING.get(detail["type"].partition("_")[0] + "_")
    return wording.format(**bounds) if wording else detail["msg"]


def show(value: object) -> str:
    """Name a value briefly, for a message."""
    if isinstance(value, str):
        return f'"{value[:60]}"' if len(value) <= 60 else f'"{value[:60]}..."'
    if isinstance(value, bool) or value is None:
        return {True: "true", False: "false", None: "null"}[value]
    if isinstance(value, float) or (isinstance(value, int) and value.bit_length() < 200):
        return str(value)
    names = {dict: "an object", list: "a list", int: "a huge number"}
    return names.get(type(value), f"a {type(value).__name__}")
