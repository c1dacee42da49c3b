"""Compile rules to limits."""

from collections.abc import Iterable
from dataclasses import replace
from hashlib import blake2s

from token_server.rules.enums import Grade, Strategy
from token_server.rules.limits import Algorithm, Limit, Role
from token_server.rules.models import FlowRule, GatewayFlowRule, ParamFlowRule, SystemRule
from token_server.rules.values import value_text

LimitRule = FlowRule | ParamFlowRule | GatewayFlowRule

MAX_TOKENS = 10**15  # Lua's doubles count this many exactly.
JUST_UNDER_MS = 0.001


def value_bytes(value: object) -> bytes:
    """The bytes by which a parameter value is counted: for text, those that a Java client sends."""
    return (value if type(value) is str else value_text(value)).encode("utf-8", "surrogatepass")


def compile_rule(rule: LimitRule) -> Limit:
    limit = Limit(
        rule,
        identity="",
        algorithm=Algorithm.WINDOW,
        count=rule.count,
        cluster=rule.cluster_mode,
        on_redis_failure=rule.on_redis_failure,
        shadow=rule.shadow,
    )
    if isinstance(rule, GatewayFlowRule):
        subject = _apply_gateway_rule(limit, rule)
    else:
        limit.limit_app, limit.by_resource, limit.per_client = rule.limit_app, rule.regex, rule.per_client
        own = _apply_flow_rule(limit, rule) if isinstance(rule, FlowRule) else _apply_param_rule(limit, rule)
        limit.period, limit.timezone = rule.period, rule.timezone
        if rule.cluster_mode and rule.cluster_config:
            limit.buckets = rule.cluster_config.sample_count
        subject = (rule.flow_id,) if rule.flow_id else (rule.resource, rule.regex, rule.limit_app, *own)
    limit.count, limit.burst = min(limit.count, MAX_TOKENS), min(limit.burst, MAX_TOKENS)
    limit.algorithm, shape = _choose_algorithm(limit, rule)
    limit.identity = _identity(
        rule.kind.value, subject, limit.algorithm.value, shape, limit.by_value, limit.cluster, rule.shadow
    )
    return limit


def _apply_flow_rule(limit: Limit, rule: FlowRule) -> tuple[object, ...]:
    if rule.duration_in_sec is not None:
        limit.window_ms = rule.duration_in_sec * 1000
    elif rule.grade is Grade.RATE:
        limit.window_ms = rule.window_interval_ms
        limit.count = rule.count * limit.window_ms / 1000
    limit.max_wait_ms = rule.max_queueing_time_ms if rule.paced else 0
    limit.warm_up_sec = rule.warm_up_period_sec if rule.warms_up else 0
    if rule.strategy is Strategy.DIRECT:
        limit.by_origin = rule.limit_app == "other" and not rule.paced
        return ()
    if rule.strategy is Strategy.CHAIN:
        limit.entrance = rule.ref_resource or ""
    else:
        limit.cluster = limit.per_client = False
        if not rule.paced:
            limit.role, limit.by_resource = Role.CHECK_ONLY, False  # All that match read one counter.
    return rule.strategy.value, rule.ref_resource


def _apply_param_rule(limit: Limit, rule: ParamFlowRule) -> tuple[object, ...]:
    # A cluster window averages a count per second, as it does on flow rules.
    averaged = rule.duration_in_sec == 1 and rule.grade is Grade.RATE
    limit.window_ms = rule.window_interval_ms if averaged else rule.duration_in_sec * 1000
    scale = limit.window_ms / 1000 if averaged else 1
    limit.count = rule.count * scale
    limit.exceptions = {
        value_bytes(item.text): min(item.count * scale, MAX_TOKENS) for item in rule.param_flow_item_list
    }
    limit.burst, limit.param_idx = rule.burst_count, rule.param_idx
    limit.max_wait_ms = max(0, rule.max_queueing_time_ms - JUST_UNDER_MS)
    return (rule.param_idx,)


def _apply_gateway_rule(limit: Limit, rule: GatewayFlowRule) -> tuple[object, ...]:
    limit.window_ms, limit.burst, limit.param_item = rule.interval_sec * 1000, rule.burst, rule.param_item
    limit.max_wait_ms = max(0, rule.max_queueing_timeout_ms - JUST_UNDER_MS)
    if (item := rule.param_item) is None:
        return (rule.resource, rule.resource_mode.value)
    match = (item.match_strategy.value, item.pattern) if item.pattern else ()
    return (rule.resource, rule.resource_mode.value, item.parse_strategy.value, item.field_name, *match)


def _choose_algorithm(limit: Limit, rule: LimitRule) -> tuple[Algorithm, tuple[object, ...]]:
    """Return the algorithm, and whatever decides how its stored state is to be read."""
    if rule.grade is Grade.CONCURRENCY:
        return Algorithm.SLOTS, ()
    if limit.period:
        return Algorithm.CALENDAR, (limit.period.value, limit.timezone)
    if rule.paced:
        return Algorithm.PACING, (limit.window_ms, bool(limit.warm_up_sec))
    if limit.burst:
        return Algorithm.TOKEN_BUCKET, (limit.window_ms,)
    return Algorithm.WINDOW, (limit.window_ms, limit.buckets, bool(limit.warm_up_sec))


def _identity(*parts: object) -> str:
    # Part of the stored format. `ascii`, unlike `repr`, does not depend on Python's Unicode tables.
    return blake2s(ascii(parts).encode(), digest_size=10).hexdigest()


def compile_rules(rules: Iterable[LimitRule]) -> list[Limit]:
    """Compile the rules of one resource. Where they share a counter, it is charged once."""
    kept: dict[str, list[Limit]] = {}
    for limit in sorted(map(compile_rule, rules), key=lambda limit: limit.count):
        alike = kept.setdefault(limit.identity, [])
        if any(replace(limit, count=other.count) == other for other in alike):
            continue  # It is only looser.
        # It may still be the stricter for some value, or with some number of clients.
        if alike and _state_depends_on_rate(alike[0]):
            limit.identity = _identity(limit.identity, len(alike))
        elif alike:
            limit.role = Role.CHECK_ONLY
        alike.append(limit)
    return [limit for alike in kept.values() for limit in alike]


def _state_depends_on_rate(limit: Limit) -> bool:
    """Then a limit cannot check a counter that another one charges."""
    is_rate = limit.algorithm in (Algorithm.PACING, Algorithm.TOKEN_BUCKET) or limit.warm_up_sec > 0
    return limit.role is Role.CHARGE and (is_rate or 0 < limit.count < 1)


def count_only(limit: Limit) -> Limit:
    """The same counter, for calls that the limit must count but does not apply to."""
    return replace(limit, role=Role.COUNT_ONLY, limit_app="default")


def compile_system_rule(rule: SystemRule) -> list[Limit]:
    """Compile the two thresholds that are counts. The others are measurements."""
    thresholds = {Algorithm.WINDOW: rule.qps, Algorithm.SLOTS: rule.max_thread}
    return [
        Limit(rule, _identity("system", algorithm.value, rule.shadow), algorithm, count, shadow=rule.shadow)
        for algorithm, threshold in thresholds.items()
        if (count := min(threshold, MAX_TOKENS)) >= 0
    ]


def resets_usage(before: LimitRule, after: LimitRule) -> bool:
    """Whether an edit moves a rule to another counter."""
    return compile_rule(before).identity != compile_rule(after).identity
