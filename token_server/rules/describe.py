"""Say what a rule does, in plain words."""

from token_server.rules.models import (
    ApiGroup,
    AuthorityRule,
    AuthorityStrategy,
    BreakerGrade,
    CountingRule,
    DegradeRule,
    FlowRule,
    GatewayFlowRule,
    Grade,
    OnRedisFailure,
    ParamFlowRule,
    ParamItem,
    ParamSource,
    PathMatch,
    Rule,
    Strategy,
    SystemRule,
    ValueMatch,
)
from token_server.rules.values import printable

_UNITS = ((86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))
_MAX_LISTED = 5
_SOURCES = {
    ParamSource.CLIENT_IP: "client IP",
    ParamSource.HOST: "host",
    ParamSource.HEADER: "value of header {}",
    ParamSource.URL_PARAM: "value of URL parameter {}",
    ParamSource.COOKIE: "value of cookie {}",
}
_MATCHES = {
    ValueMatch.EXACT: "equal to",
    ValueMatch.PREFIX: "starting with",
    ValueMatch.REGEX: "matching",
    ValueMatch.CONTAINS: "containing",
}


def describe(rule: Rule) -> str:
    """Return one line that is safe to print, such as "orders: 100 a minute across the cluster, flowId 7".

    It never holds the value of an exception, which may be an API key.
    """
    match rule:
        case FlowRule():
            clauses = _flow(rule)
        case ParamFlowRule():
            clauses = _param_flow(rule)
        case GatewayFlowRule():
            clauses = _gateway(rule)
        case DegradeRule():
            clauses = [_breaker(rule)]
        case AuthorityRule():
            verb = "allows only" if rule.strategy is AuthorityStrategy.ALLOW else "refuses"
            clauses = [f"{verb} {_listed(sorted(rule.origins)) or 'nobody'}"]
        case SystemRule():
            clauses = [_system(rule)]
        case ApiGroup():
            clauses = [_group(rule)]
    if getattr(rule, "shadow", False):
        clauses.append("shadow (refuses nothing)")
    subject = f"resources matching {rule.name}" if getattr(rule, "regex", False) else rule.name
    return printable(f"{subject}: {', '.join(clauses)}")


def _flow(rule: FlowRule) -> list[str]:
    clauses = [f"{_amount(rule, rule.duration_in_sec or 1)}{_callers(rule.limit_app)} {_scope(rule)}"]
    if rule.strategy is Strategy.RELATE:
        clauses.append(f"counting calls to {rule.ref_resource or 'no resource'}")
    elif rule.strategy is Strategy.CHAIN:
        clauses.append(f"when entered through {rule.ref_resource or 'no resource'}")
    if rule.grade is Grade.RATE and rule.duration_in_sec is None and rule.window_interval_ms != 1000:
        clauses.append(f"averaged over {_span_ms(rule.window_interval_ms)}")
    if rule.warms_up:
        clauses.append(f"warming up over {_span(rule.warm_up_period_sec)}")
    return clauses + _pacing(rule, rule.max_queueing_time_ms) + _cluster(rule)


def _param_flow(rule: ParamFlowRule) -> list[str]:
    amount = _amount(rule, rule.duration_in_sec)
    each = f"for each value of argument {rule.param_idx}"
    clauses = [f"{amount} {each}{_callers(rule.limit_app)} {_scope(rule)}"]
    clauses += _burst(rule, rule.burst_count) + _pacing(rule, rule.max_queueing_time_ms)
    if rule.param_flow_item_list:
        clauses.append(_plural(len(rule.param_flow_item_list), "exception"))
    return clauses + _cluster(rule)


def _gateway(rule: GatewayFlowRule) -> list[str]:
    clauses = [f"{_amount(rule, rule.interval_sec)}{_each_value(rule.param_item)} {_scope(rule)}"]
    return clauses + _burst(rule, rule.burst) + _pacing(rule, rule.max_queueing_timeout_ms) + _cluster(rule)


def _each_value(item: ParamItem | None) -> str:
    if item is None:
        return ""
    which = f' {_MATCHES[item.match_strategy]} "{item.pattern}"' if item.pattern else ""
    return f" for each {_SOURCES[item.parse_strategy].format(item.field_name)}{which}"


def _amount(rule: CountingRule, seconds: int) -> str:
    count = _number(rule.count)
    if rule.grade is Grade.CONCURRENCY:
        return f"{count} at a time"
    if isinstance(rule, FlowRule | ParamFlowRule) and rule.period:
        return f"{count} a calendar {rule.period} ({rule.timezone})"
    span = _span(seconds)
    if span.startswith("1 "):
        return f"{count} {'an' if span == '1 hour' else 'a'} {span[2:]}"
    return f"{count} every {span}"


def _callers(limit_app: str) -> str:
    return {"default": "", "other": " from each other caller"}.get(limit_app, f" from {limit_app}")


def _scope(rule: CountingRule) -> str:
    if not rule.cluster_wide:
        return "in each process"
    if isinstance(rule, FlowRule | ParamFlowRule) and rule.per_client:
        return "per connected client, pooled across the cluster"
    return "across the cluster"


def _burst(rule: CountingRule, burst: int) -> list[str]:
    has_effect = burst and rule.grade is Grade.RATE and not rule.paced
    return [f"with a burst of {burst:,} more"] if has_effect else []


def _pacing(rule: CountingRule, wait_ms: int) -> list[str]:
    if not rule.paced:
        return []
    return [f"evenly paced, waiting up to {_span_ms(wait_ms)}" if wait_ms else "evenly paced, never waiting"]


def _cluster(rule: CountingRule) -> list[str]:
    clauses = []
    if isinstance(rule, FlowRule | ParamFlowRule) and rule.flow_id is not None:
        clauses.append(f"flowId {rule.flow_id}")
    if rule.cluster_wide and rule.on_redis_failure is not OnRedisFailure.LOCAL:
        verb = "allows" if rule.on_redis_failure is OnRedisFailure.ALLOW else "refuses"
        clauses.append(f"{verb} everything while Redis is away")
    return clauses


def _breaker(rule: DegradeRule) -> str:
    if rule.grade is BreakerGrade.ERROR_COUNT:
        cause = f"more than {_plural(rule.count, 'call')} {'fails' if rule.count == 1 else 'fail'}"
    elif rule.grade is BreakerGrade.ERROR_RATIO:
        cause = f"{_share(rule.count)} fail"
    else:
        cause = f"{_share(rule.slow_ratio_threshold)} take over {_number(rule.count)} ms"
    return (
        f"opens for {_span(rule.time_window)} when {cause}, "
        f"given at least {_plural(rule.min_request_amount, 'call')} in {_span_ms(rule.stat_interval_ms)}"
    )


def _share(ratio: float) -> str:
    return "all calls" if ratio >= 1 else f"more than {ratio * 100:g}% of calls"


def _system(rule: SystemRule) -> str:
    thresholds = (
        (rule.qps, "{} a second"),
        (rule.max_thread, "{} at a time"),
        (rule.avg_rt, "a mean response time of {} ms"),
        (rule.highest_system_load, "a load average of {}"),
        (round(max(rule.highest_cpu_usage, -1) * 100, 6), "{}% CPU"),
    )
    limits = [wording.format(_number(value)) for value, wording in thresholds if value >= 0]
    return f"refuses a process's inbound calls above {' or '.join(limits)}" if limits else "sets no threshold"


def _group(group: ApiGroup) -> str:
    styles = {PathMatch.EXACT: "{}", PathMatch.ANT: "{} (Ant)", PathMatch.REGEX: "{} (regex)"}
    paths = [styles[path.match_strategy].format(path.pattern) for path in group.paths]
    return f"the {'path' if len(paths) == 1 else 'paths'} {_listed(paths)}" if paths else "no paths"


def _listed(names: list[str]) -> str:
    rest = len(names) - _MAX_LISTED
    return ", ".join(names[:_MAX_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def _number(value: float) -> str:
    return f"{int(value):,}" if value == int(value) and value < 1e21 else f"{value:,}"


def _plural(count: float, noun: str) -> str:
    return f"{_number(count)} {noun}{'' if count == 1 else 's'}"


def _span(seconds: int) -> str:
    size, unit = next((size, unit) for size, unit in _UNITS if seconds % size == 0)
    return _plural(seconds // size, unit)


def _span_ms(milliseconds: int) -> str:
    return f"{milliseconds:,} ms" if milliseconds % 1000 else _span(milliseconds // 1000)
