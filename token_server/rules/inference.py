"""Tell the kind of a bare list of rules from the fields that it uses."""

from collections.abc import Iterable
from typing import Any

from token_server.rules.enums import Kind
from token_server.rules.fields import fold
from token_server.rules.spelling import BOOKKEEPING, intended_field

_TELLING = {
    Kind.GW_API_GROUP: {"apiName", "predicateItems"},
    Kind.PARAM_FLOW: {"paramIdx", "paramFlowItemList"},
    Kind.DEGRADE: {"timeWindow", "minRequestAmount", "slowRatioThreshold"},
}
_SYSTEM = {"qps", "maxThread", "avgRt", "highestSystemLoad", "avgLoad", "highestCpuUsage"}
_GATEWAY = {"resourceMode", "intervalSec", "interval", "intervalUnit", "burst", "maxQueueingTimeoutMs"}
_NEVER_GATEWAY = {
    "limitApp",
    "strategy",
    "refResource",
    "warmUpPeriodSec",
    "maxQueueingTimeMs",
    "clusterConfig",
}
_AUTHORITY = {"resource", "limitApp", "strategy", "regex", "shadow"}
_COUNT_WORDS = ("limit", "max", "rate", "threshold", "qps", "count")
_MAX_KEYS = 1000  # Far more than any real list uses, and each costs a search for near misses.


def infer_kind(rules: Iterable[dict[str, Any]]) -> Kind:
    """Return the kind of `rules`. Where nothing tells, it is flow, whose checks then name what is missing."""
    samples: dict[str, Any] = {}
    for rule in rules:
        for key, value in rule.items():
            is_set = value not in (None, "") or key == "count"
            if is_set and key not in samples and len(samples) < _MAX_KEYS:
                samples[key] = value
    meanings = {key: intended_field(key) for key in samples}
    fields = set(filter(None, meanings.values()))
    for kind, telling in _TELLING.items():
        if fields & telling:
            return kind
    if fields & _SYSTEM and "resource" not in fields:
        return Kind.SYSTEM
    if "paramItem" in fields or (fields & _GATEWAY and not fields & _NEVER_GATEWAY):
        return Kind.GW_FLOW
    if "limitApp" in fields and fields <= _AUTHORITY:
        # A flow rule that lacks its count must not pass for an allow list, which would shut everyone out.
        lacks_count = any(
            (meanings[key] == "limitApp" and value == "default")
            or (meanings[key] is None and fold(key) not in BOOKKEEPING and _could_be_count(key, value))
            for key, value in samples.items()
        )
        if not lacks_count:
            return Kind.AUTHORITY
    return Kind.FLOW


def _could_be_count(key: str, value: object) -> bool:
    is_number = type(value) in (int, float) or (isinstance(value, str) and value.replace(".", "").isdigit())
    return is_number and any(word in fold(key) for word in _COUNT_WORDS)
