"""Point out valid rules that will not do what they seem to say."""

import unicodedata
from collections import Counter
from collections.abc import Iterator

from token_server.rules.errors import Fault
from token_server.rules.models import (
    ApiGroup,
    AuthorityRule,
    Behavior,
    CountingRule,
    FlowRule,
    GatewayFlowRule,
    Grade,
    Kind,
    OnRedisFailure,
    ParamFlowRule,
    PathMatch,
    ResourceMode,
    Rule,
    RuleSet,
    Strategy,
    SystemRule,
)


def warnings_for(rules: RuleSet) -> list[str]:
    """Return one printable line for each thing worth a second look."""
    groups = {group.name for group in rules[Kind.GW_API_GROUP]} if Kind.GW_API_GROUP in rules else None
    warnings = []
    for kind, of_kind in rules.items():
        outdone = _outdone(of_kind)
        for index, rule in enumerate(of_kind):
            messages = list(_doubts(rule, groups))
            if index in outdone:
                messages.append(f"never acts, as rule {outdone[index] + 1} is the same limit, no looser")
            warnings += [str(Fault(message, kind, index, rule.name)) for message in messages]
    return warnings


def _outdone(rules: tuple[Rule, ...]) -> dict[int, int]:
    """Map each rule that differs from a stricter one only in its count to that one, by position."""
    alike: dict[object, list[tuple[float, int]]] = {}
    namesakes = Counter(rule.name for rule in rules)
    for index, rule in enumerate(rules):
        if namesakes[rule.name] > 1 and isinstance(rule, CountingRule):
            others = tuple(value for field, value in vars(rule).items() if field != "count")
            alike.setdefault(others, []).append((rule.count, index))
    outdone = {}
    for counts in alike.values():
        _, strictest = min(counts)
        outdone.update({index: strictest for _, index in counts if index != strictest})
    return outdone


def _doubts(rule: Rule, groups: set[str] | None) -> Iterator[str]:
    yield from _name_doubts(rule.name, is_regex=vars(rule).get("regex"))
    if isinstance(rule, CountingRule):
        yield from _counting_doubts(rule)
    if isinstance(rule, FlowRule | ParamFlowRule):
        yield from _caller_doubts(rule)
    match rule:
        case FlowRule() if rule.strategy is not Strategy.DIRECT and not rule.ref_resource:
            yield "never acts, as its strategy needs a refResource; name one"
        case FlowRule(strategy=Strategy.RELATE, cluster_mode=True):
            yield "the relate strategy counts in each process, whatever clusterMode says; set it to false"
        case ParamFlowRule(param_flow_item_list=items) if len({item.text for item in items}) < len(items):
            yield "two exceptions name one value, and only the last applies; remove the other"
        case GatewayFlowRule(resource_mode=ResourceMode.API_GROUP) if groups is not None:
            if rule.name not in groups:
                yield "no API group has this name; add the group, or correct the resource"
        case AuthorityRule() if not rule.origins:
            yield "limitApp lists no caller; name some"
        case AuthorityRule() if "default" in rule.origins or "*" in rule.limit_app:
            yield 'limitApp is matched exactly, so "default" and * are no wildcards; list each caller'
        case SystemRule() if (
            max(rule.qps, rule.max_thread, rule.avg_rt, rule.highest_system_load, rule.highest_cpu_usage) < 0
        ):
            yield "never acts, as it sets no threshold; set one, or remove the rule"
        case ApiGroup():
            yield from _group_doubts(rule)


def _name_doubts(name: str, is_regex: bool | None) -> Iterator[str]:
    """`is_regex` is None for a kind that has no such field."""
    if name != name.strip():
        yield "the name starts or ends with a space, which a caller must send too; remove it"
    elif not name.isprintable():
        yield "the name holds an invisible character or a special space, which a caller must send too; retype it"
    if not unicodedata.is_normalized("NFC", name):
        yield "the name holds an accent as a character of its own, which a caller must send too; retype it"
    if is_regex is False and ".*" in name:
        yield "the resource looks like a pattern, but is matched exactly; set regex to true"


def _counting_doubts(rule: CountingRule) -> Iterator[str]:
    burst = vars(rule).get("burst") or vars(rule).get("burst_count")
    if rule.grade is Grade.CONCURRENCY:
        if rule.control_behavior is not Behavior.REJECT or burst:
            yield "limits calls in flight, so warm-up, pacing and bursts have no effect; remove them"
        if 0 < rule.count < 1:
            yield "refuses every call, as less than one may be in flight; raise count"
    elif rule.paced:
        if burst:
            yield "is paced, so its burst has no effect; remove one of the two"
    elif rule.control_behavior is not Behavior.REJECT and not isinstance(rule, FlowRule):
        yield "only flow rules warm up, so this one simply refuses; set controlBehavior to reject or pace"
    if not rule.cluster_mode and rule.on_redis_failure is not OnRedisFailure.LOCAL:
        yield "counts in each process, so onRedisFailure has no effect; set clusterMode to true"


def _caller_doubts(rule: FlowRule | ParamFlowRule) -> Iterator[str]:
    if "," in rule.limit_app:
        yield "limitApp names one caller, commas included; write a rule for each caller"
    keyword = unicodedata.normalize("NFKC", rule.limit_app).strip().rstrip(".").lower()
    if keyword in ("default", "other") and keyword != rule.limit_app:
        yield f'limitApp "{rule.limit_app}" is taken for the name of one caller; write "{keyword}"'
    if rule.flow_id is None:
        return
    has_strategy = isinstance(rule, FlowRule) and rule.strategy is not Strategy.DIRECT
    needs = {
        "release a slot": rule.grade is Grade.CONCURRENCY,
        "send the caller's name": rule.limit_app != "default",
        "send the resource's name": rule.regex,
        "send related calls or the call chain": has_strategy,
    }
    if missing := [need for need, needed in needs.items() if needed]:
        yield (
            f"flowId {rule.flow_id} cannot be served, as a Java client does not {' or '.join(missing)}; "
            "it will check the rule in its own process"
        )


def _group_doubts(group: ApiGroup) -> Iterator[str]:
    if not group.paths:
        yield "matches no request, as it has no pattern; add one"
    for path in group.paths:
        if path.match_strategy is PathMatch.EXACT and "*" in path.pattern:
            yield f"{path.pattern} is matched exactly, so * is no wildcard; set matchStrategy to ant (1)"
        elif path.match_strategy is not PathMatch.REGEX and not path.pattern.startswith(("/", "*")):
            yield f"{path.pattern} matches no request, as every path starts with /; add it"
