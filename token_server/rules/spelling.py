"""Decide what each key of an object means: a field, a misspelt field, a misplaced one, or nothing."""

from collections.abc import Collection, Iterable
from functools import cache, lru_cache
from typing import Any, NamedTuple
lazy from difflib import get_close_matches

from token_server.rules.fields import Conflict, Model, fold, java_name
from token_server.rules.models import (
    MODELS,
    ApiGroup,
    AuthorityRule,
    ClusterConfig,
    DegradeRule,
    FlowRule,
    GatewayFlowRule,
    ParamException,
    ParamFlowRule,
    ParamItem,
    PathPredicate,
    PredicateGroup,
    SystemRule,
)

# What dashboards, databases and old Sentinel releases write beside a rule, and common notes that
# merely look like a field.
BOOKKEEPING = frozenset(
    fold(name)
    for name in """
        id app appId appName ip port gmtCreate gmtModified createAt createTime updateTime createUserId
        updateUserId changeStatus enabled deleted resourceType resourceId resourceName clusterName source
        cut passCount rtSlowRequestAmount index resourceTimeout resourceTimeoutStrategy
        acquireRefuseStrategy clientOfflineTime
    """.split()  # noqa: SIM905
)

# Fields that the reader turns into a model's own, or checks and drops.
_DIALECT: dict[type[Model], tuple[str, ...]] = {
    GatewayFlowRule: ("interval", "intervalUnit"),
    SystemRule: ("avgLoad",),
    ClusterConfig: ("strategy",),
}

# Fields that would change a limit, each with the value, if any, at which it changes nothing.
_WINDOW_BURST_OR_PARAMETER: dict[str, object] = {
    "durationInSec": 1,
    "intervalSec": 1,
    "interval": 1,
    "intervalUnit": 0,
    "timeWindow": 0,
    "statIntervalMs": 1000,
    "windowIntervalMs": 1000,
    "period": None,
    "burst": 0,
    "burstCount": 0,
    "paramIdx": None,
    "paramItem": None,
    "paramFlowItemList": None,
}
_COUNTING = _WINDOW_BURST_OR_PARAMETER | {
    "limitApp": "default",
    "regex": "false",
    "strategy": 0,
    "maxQueueingTimeMs": 500,
    "maxQueueingTimeoutMs": 500,
    "clusterConfig": None,
    "flowId": None,
    "thresholdType": None,
    "sampleCount": 10,
    "parseStrategy": None,
    "fieldName": None,
    "pattern": None,
    "qps": -1,
    "maxThread": -1,
}
_NOT_COUNTING = _WINDOW_BURST_OR_PARAMETER | {"count": 0}
_LIMIT_CHANGING: dict[type[Model], dict[str, object]] = {
    FlowRule: _COUNTING,
    ParamFlowRule: _COUNTING | {"maxQueueingTimeoutMs": 0},
    GatewayFlowRule: _COUNTING,
    DegradeRule: _WINDOW_BURST_OR_PARAMETER | {"clusterMode": "false"},
    AuthorityRule: _NOT_COUNTING,
    SystemRule: _NOT_COUNTING | {"resource": None, "clusterMode": "false"},
    ApiGroup: _NOT_COUNTING | {"matchStrategy": 0},
    ClusterConfig: _NOT_COUNTING | {"clusterMode": None, "onRedisFailure": None, "shadow": "false"},
    ParamItem: _NOT_COUNTING,
    ParamException: _WINDOW_BURST_OR_PARAMETER,
    PathPredicate: {},
    PredicateGroup: {"pattern": None, "matchStrategy": 0},
}
_NESTED_IN = {ClusterConfig: "clusterConfig", ParamItem: "paramItem", PathPredicate: "predicateItems"}
_SAME_PURPOSE = (
    ("durationInSec", "intervalSec", "statIntervalMs", "interval", "intervalUnit", "timeWindow", "period"),
    ("burstCount", "burst"),
    ("maxQueueingTimeMs", "maxQueueingTimeoutMs"),
    ("paramIdx", "paramItem"),
    ("count", "qps", "maxThread"),
)
# Elsewhere a blank, as forms and databases write for "not set", means the default.
_MAY_BE_BLANK = frozenset({"resource", "apiName", "object", "pattern"})


class _Meaning(NamedTuple):
    field: str | None = None  # None for a key that is ignored.
    complaint: str | None = None
    harmless_at: object = None


def canonical_fields(model: type[Model], written: dict[str, Any]) -> tuple[dict[str, Any], list[Conflict]]:
    """Return the fields of `model` that are set, by document name, and what is wrong with other keys."""
    fields: dict[str, Any] = {}
    conflicts = []
    for key, value in written.items():
        if value is None or len(key) > 64:
            continue
        field, complaint, harmless_at = _meaning(model, key)
        if field is None or (type(value) is str and not value.strip() and field not in _MAY_BE_BLANK):
            continue
        if complaint:
            if not _is_harmless(value, harmless_at):
                conflicts.append((key, complaint))
        elif field not in fields:
            fields[field] = value
        elif fields[field] != value:
            conflicts.append((field, f"is set twice, once as {key}; keep one"))
    return fields, conflicts


def intended_field(key: str) -> str | None:
    """Return the field, of any kind of rule, that `key` spells or nearly spells."""
    return None if fold(key) in BOOKKEEPING else closest(key, _all_fields())


def closest(word: str, names: Collection[str]) -> str | None:
    """Return the one of `names` that `word` spells, misspells or abbreviates."""
    spellings = {fold(name): name for name in names}
    word = fold(word[:64])
    if word in spellings:
        return spellings[word]

    # Short names are inside too many ordinary words ("account", "country") to allow more than one letter.
    candidates = [name for name in spellings if len(name) > 6 or abs(len(name) - len(word)) <= 1]
    matches = get_close_matches(word, candidates, 1, 0.8) or [
        name
        for name in candidates
        if sorted(name) == sorted(word) or (len(word) >= 6 and name.startswith(word))
    ]
    return spellings[matches[0]] if matches else None


@cache
def _fields(model: type[Model]) -> tuple[str, ...]:
    return (*map(java_name, model.model_fields), *_DIALECT.get(model, ()))


@cache
def _all_fields() -> tuple[str, ...]:
    return tuple(dict.fromkeys(field for model in MODELS.values() for field in _fields(model)))


@lru_cache(maxsize=4096)
def _meaning(model: type[Model], key: str) -> _Meaning:
    if fold(key) in BOOKKEEPING:
        return _Meaning()
    own, foreign = _fields(model), _LIMIT_CHANGING[model]
    if any(fold(key) == fold(field) for field in _all_fields() if field not in own and field not in foreign):
        return _Meaning()
    field = closest(key, (*own, *foreign))
    if field is None:
        return _Meaning()
    if field not in own:
        return _Meaning(field, _misplaced(model, field), foreign[field])
    return _Meaning(field, None if fold(key) == fold(field) else f"is not a field; did you mean {field}?")


def _misplaced(model: type[Model], field: str) -> str:
    own = _fields(model)
    fixes = []
    for part, parent in _NESTED_IN.items():
        if parent in own and field in _fields(part):
            return f"would be ignored here; move it inside {parent}"
    for group in _SAME_PURPOSE:
        if field in group:
            fixes += [f"use {name}" for name in group if name in own][:1]
    if model not in MODELS.values():
        fixes.append("move it out to the rule itself")
    elif kinds := [kind for kind, other in MODELS.items() if field in _fields(other)]:
        fixes.append(f"make this a {_either(kinds)} rule")
    return f"would be ignored here, which changes the limit; {_either([*fixes, 'remove it'])}"


def _either(options: Iterable[str]) -> str:
    *others, last = options
    return f"{', '.join(others)} or {last}" if others else last


def _is_harmless(value: object, harmless_at: object) -> bool:
    if isinstance(value, list | dict):
        return not value
    if harmless_at is None or not isinstance(value, str | int | float):
        return False
    if isinstance(value, str):
        return value.strip().lower().removesuffix(".0") == str(harmless_at)
    return value == (False if harmless_at == "false" else harmless_at)
