"""The seven kinds of rule. Attributes are snake_case; Sentinel's field names work as well.

Whatever stock Sentinel accepts is accepted, even a field that its rule leaves unused. Our own fields
are refused where they contradict another, since ignoring either one would change the limit.
"""

from collections.abc import Iterable, Iterator
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field

from token_server.rules.enums import (
    AuthorityStrategy,
    Behavior,
    BreakerGrade,
    Grade,
    Kind,
    OnRedisFailure,
    ParamSource,
    PathMatch,
    Period,
    ResourceMode,
    Strategy,
    Threshold,
    ValueMatch,
)
from token_server.rules.fields import (
    INTEGRAL,
    MAX_WINDOW_MS,
    MAX_WINDOW_SEC,
    Conflict,
    Count,
    Integer,
    Model,
    Name,
    Natural,
    Number,
    OptionalName,
    Origin,
    Positive,
    Timezone,
    WaitMs,
    WindowMs,
    WindowSec,
    by_name,
    pattern_conflicts,
)
from token_server.rules.parts import (
    ClusterConfig,
    ParamException,
    ParamItem,
    PathPredicate,
    Predicate,
    PredicateGroup,
)

__all__ = [
    "MODELS",
    "ApiGroup",
    "AuthorityRule",
    "AuthorityStrategy",
    "Behavior",
    "BreakerGrade",
    "ClusterConfig",
    "CountingRule",
    "DegradeRule",
    "FlowRule",
    "GatewayFlowRule",
    "Grade",
    "Kind",
    "OnRedisFailure",
    "ParamException",
    "ParamFlowRule",
    "ParamItem",
    "ParamSource",
    "PathMatch",
    "PathPredicate",
    "Period",
    "PredicateGroup",
    "ResourceMode",
    "Rule",
    "RuleSet",
    "Strategy",
    "SystemRule",
    "Threshold",
    "ValueMatch",
]


class _ResourceRule(Model):
    resource: Name

    @property
    def name(self) -> str:
        """What the rule applies to. Every kind has one."""
        return self.resource


class CountingRule(_ResourceRule):
    """What flow, hot-parameter and gateway rules share."""

    count: Count
    grade: Annotated[Grade, by_name(Grade)] = Grade.RATE
    control_behavior: Annotated[Behavior, by_name(Behavior)] = Behavior.REJECT
    cluster_mode: bool = True
    on_redis_failure: Annotated[OnRedisFailure, by_name(OnRedisFailure)] = OnRedisFailure.LOCAL
    shadow: bool = False

    @property
    def cluster_wide(self) -> bool:
        """Whether all nodes count together, which `cluster_mode` asks for but cannot always have."""
        return self.cluster_mode

    @property
    def paced(self) -> bool:
        """Whether calls are spaced evenly. As in Sentinel, a concurrency rule ignores its behaviour."""
        return self.grade is Grade.RATE and self.control_behavior is Behavior.PACE

    def _slowness_conflicts(self, seconds: int) -> Iterator[Conflict]:
        if self.grade is Grade.RATE and 0 < self.count < seconds / MAX_WINDOW_SEC:
            yield "count", "allows less than one call in ten years; raise it, or write 0 to refuse every call"


class _QuotaRule(CountingRule):
    """What flow and hot-parameter rules share."""

    limit_app: Origin = "default"
    regex: bool = False
    period: Annotated[Period, by_name(Period)] | None = None
    timezone: Timezone = "UTC"
    cluster_config: ClusterConfig | None = None

    @property
    def flow_id(self) -> int | None:
        """The id by which Java clients reach the rule, if they can."""
        return self.cluster_config.flow_id if self.cluster_mode and self.cluster_config else None

    @property
    def per_client(self) -> bool:
        """Whether the count is multiplied by the number of connected clients."""
        config = self.cluster_config
        return self.cluster_mode and config is not None and config.threshold_type is Threshold.PER_CLIENT

    @property
    def window_interval_ms(self) -> int:
        """The span over which a count per second is averaged."""
        return self.cluster_config.window_interval_ms if self.cluster_mode and self.cluster_config else 1000

    def _quota_conflicts(self, *, has_duration: bool, has_burst: bool = False) -> Iterator[Conflict]:
        if self.regex:
            yield from pattern_conflicts("resource", self.resource)
        if self.period is None:
            if self.timezone != "UTC":
                yield "timezone", "needs a period; add period (hour, day or month), or remove timezone"
            return
        rivals = {
            "durationInSec": has_duration,
            "burstCount": has_burst,
            "a concurrency grade": self.grade is Grade.CONCURRENCY,
            "warm-up or pacing (controlBehavior)": self.control_behavior is not Behavior.REJECT,
            "clusterConfig.windowIntervalMs": self.window_interval_ms != 1000,
        }
        for rival, present in rivals.items():
            if present:
                yield "period", f"a calendar quota cannot also have {rival}; remove one of the two"
        if 0 < self.count < 1:
            yield "count", f"is less than one call a {self.period}; raise it, or choose a longer period"


class FlowRule(_QuotaRule):
    """A limit on the calls to a resource: per second, per duration, per calendar period, or in flight."""

    kind: ClassVar[Kind] = Kind.FLOW

    duration_in_sec: WindowSec | None = None
    strategy: Annotated[Strategy, by_name(Strategy)] = Strategy.DIRECT
    ref_resource: OptionalName = None
    warm_up_period_sec: Annotated[int, Field(ge=-(2**31), le=MAX_WINDOW_SEC), INTEGRAL] = 10
    max_queueing_time_ms: Annotated[int, Field(ge=-(2**31), le=MAX_WINDOW_MS), INTEGRAL] = 500

    @property
    def cluster_wide(self) -> bool:
        return self.cluster_mode and self.strategy is not Strategy.RELATE

    @property
    def paced(self) -> bool:
        return self.grade is Grade.RATE and self.control_behavior in (Behavior.PACE, Behavior.WARM_UP_PACE)

    @property
    def warms_up(self) -> bool:
        return self.grade is Grade.RATE and self.control_behavior in (Behavior.WARM_UP, Behavior.WARM_UP_PACE)

    def _conflicts(self) -> Iterator[Conflict]:
        duration = self.duration_in_sec
        yield from self._quota_conflicts(has_duration=duration is not None)
        yield from self._slowness_conflicts(duration or 1)
        if self.grade is Grade.CONCURRENCY:
            if duration is not None:
                yield "durationInSec", "calls in flight have no window; remove it, or set grade to rate"
            return
        if self.strategy is not Strategy.DIRECT and not self.ref_resource:
            yield "refResource", f"is required by the {self.strategy.name.lower()} strategy; name a resource"
        if self.warms_up and self.warm_up_period_sec <= 0:
            yield "warmUpPeriodSec", "must be greater than 0 for a rule that warms up"
        if self.paced and self.max_queueing_time_ms <= 0:
            yield "maxQueueingTimeMs", "must be greater than 0 for a paced rule"
        if duration is not None and self.window_interval_ms not in (1000, duration * 1000):
            yield "durationInSec", "disagrees with clusterConfig.windowIntervalMs; remove one of the two"


def _no_fallback_unless_set(config: ClusterConfig | None) -> ClusterConfig | None:
    if config is None or "fallback_to_local_when_fail" in config.model_fields_set:
        return config
    return config.model_copy(update={"fallback_to_local_when_fail": False})


class ParamFlowRule(_QuotaRule):
    """A limit for each value of one of a call's arguments."""

    kind: ClassVar[Kind] = Kind.PARAM_FLOW

    param_idx: Integer
    duration_in_sec: WindowSec = 1
    burst_count: Natural = 0
    max_queueing_time_ms: WaitMs = 0
    param_flow_item_list: tuple[ParamException, ...] = ()
    show_values: bool = False
    # Sentinel's default for the fallback differs between the two kinds.
    cluster_config: Annotated[ClusterConfig | None, AfterValidator(_no_fallback_unless_set)] = None

    def _conflicts(self) -> Iterator[Conflict]:
        has_duration, has_burst = self.duration_in_sec != 1, self.burst_count > 0
        yield from self._quota_conflicts(has_duration=has_duration, has_burst=has_burst)
        yield from self._slowness_conflicts(self.duration_in_sec)


class GatewayFlowRule(CountingRule):
    """A limit on the requests to a route or an API group, in total or for each value of one part."""

    kind: ClassVar[Kind] = Kind.GW_FLOW

    resource_mode: Annotated[ResourceMode, by_name(ResourceMode)] = ResourceMode.ROUTE
    interval_sec: WindowSec = 1
    burst: Natural = 0
    max_queueing_timeout_ms: WaitMs = 500
    param_item: ParamItem | None = None
    show_values: bool = False

    def _conflicts(self) -> Iterator[Conflict]:
        return self._slowness_conflicts(self.interval_sec)


class DegradeRule(_ResourceRule):
    """A circuit breaker. `count` is milliseconds, a ratio or a number of errors, as `grade` says."""

    kind: ClassVar[Kind] = Kind.DEGRADE

    grade: Annotated[BreakerGrade, by_name(BreakerGrade)] = BreakerGrade.SLOW_RATIO
    count: Count
    time_window: WindowSec
    min_request_amount: Positive = 5
    stat_interval_ms: WindowMs = 1000
    slow_ratio_threshold: Number = 1.0
    regex: bool = False
    shadow: bool = False

    def _conflicts(self) -> Iterator[Conflict]:
        if self.regex:
            yield from pattern_conflicts("resource", self.resource)
        if self.grade is BreakerGrade.ERROR_RATIO and self.count > 1:
            yield "count", "is an error ratio, so it must be from 0 to 1; write 0.5 for 50%"
        if self.grade is BreakerGrade.SLOW_RATIO and not 0 <= self.slow_ratio_threshold <= 1:
            yield "slowRatioThreshold", "must be from 0 to 1; write 0.5 for 50%"


def _join_origins(value: object) -> object:
    if isinstance(value, list | tuple) and all(isinstance(each, str) and "," not in each for each in value):
        return ",".join(value)
    return value


class AuthorityRule(_ResourceRule):
    """The callers that may, or may not, use a resource. Their names are separated by commas."""

    kind: ClassVar[Kind] = Kind.AUTHORITY

    limit_app: Annotated[Name, BeforeValidator(_join_origins)]
    strategy: Annotated[AuthorityStrategy, by_name(AuthorityStrategy)] = AuthorityStrategy.ALLOW
    regex: bool = False
    shadow: bool = False

    @property
    def origins(self) -> frozenset[str]:
        return frozenset(map(str.strip, self.limit_app.split(","))) - {""}

    def _conflicts(self) -> Iterator[Conflict]:
        if self.regex:
            yield from pattern_conflicts("resource", self.resource)


class SystemRule(Model):
    """Limits on all of a process's inbound calls together. A negative threshold is not set."""

    kind: ClassVar[Kind] = Kind.SYSTEM

    qps: Number = -1.0
    max_thread: Integer = -1
    avg_rt: Integer = -1
    highest_system_load: Number = -1.0
    highest_cpu_usage: Number = -1.0
    shadow: bool = False

    @property
    def name(self) -> str:
        return "system"

    def _conflicts(self) -> Iterator[Conflict]:
        if self.highest_cpu_usage > 1:
            yield "highestCpuUsage", "must be from 0 to 1; write 0.8 for 80%"


class ApiGroup(Model):
    """A name for a set of paths, which rules can then use as their resource."""

    kind: ClassVar[Kind] = Kind.GW_API_GROUP

    api_name: Name
    predicate_items: tuple[Predicate, ...]

    @property
    def name(self) -> str:
        return self.api_name

    @property
    def paths(self) -> tuple[PathPredicate, ...]:
        """Every predicate that can match, with nested groups flattened."""
        return tuple(_flatten(self.predicate_items))


def _flatten(predicates: Iterable[PathPredicate | PredicateGroup]) -> Iterator[PathPredicate]:
    for predicate in predicates:
        if isinstance(predicate, PredicateGroup):
            yield from _flatten(predicate.items)
        elif predicate.pattern.strip():
            yield predicate


Rule = FlowRule | ParamFlowRule | DegradeRule | AuthorityRule | SystemRule | GatewayFlowRule | ApiGroup

# A kind that is absent is not held; an empty tuple says that there are no rules of that kind.
RuleSet = dict[Kind, tuple[Rule, ...]]

MODELS: dict[Kind, type[Rule]] = {
    Kind.FLOW: FlowRule,
    Kind.PARAM_FLOW: ParamFlowRule,
    Kind.DEGRADE: DegradeRule,
    Kind.AUTHORITY: AuthorityRule,
    Kind.SYSTEM: SystemRule,
    Kind.GW_FLOW: GatewayFlowRule,
    Kind.GW_API_GROUP: ApiGroup,
}
