"""Translate rules for stock Sentinel clients: what keeps its meaning there, in the fields they know."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from token_server.rules.models import (
    ApiGroup,
    AuthorityRule,
    Behavior,
    FlowRule,
    GatewayFlowRule,
    Grade,
    ParamFlowRule,
    PathMatch,
    Rule,
    Strategy,
    SystemRule,
    ValueMatch,
)
from token_server.rules.normal_form import to_fields

Fields = dict[str, Any]

OUR_FIELDS = {"shadow", "onRedisFailure", "period", "timezone", "showValues"}
WIDER_THAN_INT = {"count", "flowId", "durationInSec", "intervalSec", "qps", "maxThread", "avgRt"}
MAX_JAVA_INT = 2**31 - 1
COLD_FACTOR = 3  # A stock client never warms up a count below this.
FASTEST_ROUNDED_PACE = 2000  # Above it, a cost in whole milliseconds is 0 and nothing is limited.


class LeftOut(NamedTuple):
    rule: str
    reason: str


class Translation(NamedTuple):
    rules: list[Fields]
    left_out: list[LeftOut]


class _MeaningLost(Exception):
    pass


def translate(rules: Sequence[Rule]) -> Translation:
    """Translate the rules of one kind."""
    kept: list[tuple[Rule, Fields]] = []
    left_out = []
    callers_lost: set[str] = set()
    for rule in rules:
        try:
            kept.append((rule, _translate(rule)))
        except _MeaningLost as reason:
            left_out.append(LeftOut(rule.name, str(reason)))
            if isinstance(rule, FlowRule) and rule.limit_app not in ("default", "other"):
                callers_lost.add(rule.name)
    exported, listed = [], set()
    for rule, fields in kept:
        if isinstance(rule, FlowRule) and rule.limit_app == "other" and rule.name in callers_lost:
            left_out.append(LeftOut(rule.name, '"other" would take in a caller whose own rule is left out'))
        elif isinstance(rule, AuthorityRule) and rule.name in listed:
            left_out.append(LeftOut(rule.name, "a client keeps only the first authority rule of a resource"))
        else:
            exported.append(fields)
            listed.add(rule.name)
    return Translation(exported, left_out)


def _translate(rule: Rule) -> Fields:
    fields = {
        name: value for name, value in to_fields(rule).items() if value is not None and name not in OUR_FIELDS
    }
    if isinstance(rule, FlowRule | ParamFlowRule):
        _flow_or_param(rule, fields)
    elif isinstance(rule, ApiGroup):
        fields["predicateItems"] = list(_paths(rule))
    elif rule.shadow:
        raise _MeaningLost("a client would enforce a shadow rule")
    elif isinstance(rule, GatewayFlowRule):
        _gateway(rule, fields)
    elif isinstance(rule, AuthorityRule):
        fields["limitApp"] = ",".join(sorted(rule.origins))  # A client does not trim the names.
    elif isinstance(rule, SystemRule) and all(value < 0 for value in fields.values()):
        raise _MeaningLost("it sets no threshold, which would switch off a client's other system rules")
    _require_java_ints(fields)
    return fields


def _flow_or_param(rule: FlowRule | ParamFlowRule, fields: Fields) -> None:
    if rule.grade is Grade.CONCURRENCY or (rule.count == 0 and isinstance(rule, FlowRule)):
        fields["controlBehavior"] = Behavior.REJECT.value  # The same meaning, with none of stock's faults.
    if isinstance(rule, FlowRule):
        fields.pop("durationInSec", None)
        if rule.paced and rule.duration_in_sec:
            fields["count"] = rule.count / rule.duration_in_sec
    elif rule.limit_app != "default":
        raise _MeaningLost("a client ignores limitApp on a hot-parameter rule")
    if rule.regex and fields["controlBehavior"] != Behavior.REJECT:
        raise _MeaningLost("a client drops a regex rule that warms up or paces")
    wrong_locally = _why_wrong_locally(rule)
    if rule.cluster_wide:
        _require_reachable(rule)
        if wrong_locally:
            fields["clusterConfig"]["fallbackToLocalWhenFail"] = False
            # It is never checked locally, but a slow pace would still make the client drop every rule.
            fields["controlBehavior"] = Behavior.REJECT.value
    elif wrong_locally:
        raise _MeaningLost(wrong_locally)
    else:
        fields["clusterMode"] = False
        fields.pop("clusterConfig", None)


def _require_reachable(rule: FlowRule | ParamFlowRule) -> None:
    """A token request carries a flowId and a count, and nothing else."""
    if rule.regex:
        raise _MeaningLost("a client drops a cluster-wide regex rule")
    if rule.grade is Grade.CONCURRENCY:
        raise _MeaningLost("a client never tells the server that a call has ended")
    if rule.limit_app != "default":
        raise _MeaningLost("a client ignores limitApp on a cluster-wide rule")
    if isinstance(rule, FlowRule) and rule.strategy is Strategy.CHAIN:
        raise _MeaningLost("a client ignores the chain strategy on a cluster-wide rule")
    if rule.flow_id is None:
        raise _MeaningLost("a client drops a cluster-wide rule with no flowId; add clusterConfig.flowId")


def _why_wrong_locally(rule: FlowRule | ParamFlowRule) -> str | None:
    if rule.shadow:
        return "a client would enforce a shadow rule"
    if rule.period:
        return f"a client would take a count per {rule.period} as one per second"
    if rule.grade is Grade.CONCURRENCY or rule.count == 0:
        return None
    if isinstance(rule, ParamFlowRule):
        return _why_wrong_per_value(rule.count, rule.duration_in_sec, paced=rule.paced)
    seconds = rule.duration_in_sec or 1
    if seconds > 1 and not rule.paced:
        return f"a client would take a count per {seconds} seconds as one per second"
    rate = rule.count / seconds
    if rate < (COLD_FACTOR if rule.warms_up else 0.5 if rule.paced else 1):
        return "a client cannot hold a rate this low"
    if rule.paced and rule.warms_up and rate > FASTEST_ROUNDED_PACE:
        return "a client cannot pace this fast"
    return None


def _why_wrong_per_value(count: float, seconds: int, *, paced: bool) -> str | None:
    if 0 < count < 1:
        return "a client would round the count down to 0"
    if paced and count / seconds > FASTEST_ROUNDED_PACE:
        return "a client cannot pace this fast"
    return None


def _gateway(rule: GatewayFlowRule, fields: Fields) -> None:
    if fields.pop("clusterMode"):
        raise _MeaningLost("a Java gateway would count it in each instance, not across the cluster")
    if reason := _why_wrong_per_value(rule.count, rule.interval_sec, paced=rule.paced):
        raise _MeaningLost(reason)
    if item := rule.param_item:
        fields["paramItem"] = {name: value for name, value in to_fields(item).items() if value is not None}
        if item.pattern and item.match_strategy is ValueMatch.PREFIX:  # Stock has no prefix match.
            as_regex = {"pattern": re.escape(item.pattern) + ".*", "matchStrategy": ValueMatch.REGEX.value}
            fields["paramItem"] |= as_regex


def _paths(group: ApiGroup) -> Iterable[Fields]:
    for path in group.paths:
        # In stock Sentinel an Ant pattern with no wildcard matches nothing.
        is_plain = path.match_strategy is PathMatch.ANT and not re.search(r"[*?{]", path.pattern)
        yield to_fields(path) | ({"matchStrategy": PathMatch.EXACT.value} if is_plain else {})


def _require_java_ints(fields: Fields) -> None:
    """One number that overflows makes a client's parser refuse the whole document."""
    named = [*fields.items(), *fields.get("clusterConfig", {}).items()]
    named += [("an exception's count", item["count"]) for item in fields.get("paramFlowItemList", ())]
    for name, value in named:
        if isinstance(value, int) and abs(value) > MAX_JAVA_INT and name not in WIDER_THAN_INT:
            raise _MeaningLost(f"{name} is too large for a client")
