"""The named choices in a rule. The numbers are Sentinel's."""

from enum import IntEnum, StrEnum


class Kind(StrEnum):
    FLOW = "flow"
    PARAM_FLOW = "param-flow"
    DEGRADE = "degrade"
    AUTHORITY = "authority"
    SYSTEM = "system"
    GW_FLOW = "gw-flow"
    GW_API_GROUP = "gw-api-group"


class Grade(IntEnum):
    """What is limited: calls in flight, or calls over time."""

    CONCURRENCY = 0
    RATE = 1


class Strategy(IntEnum):
    """Whose calls a flow rule counts."""

    DIRECT = 0
    RELATE = 1
    CHAIN = 2


class Behavior(IntEnum):
    """How a rate is enforced."""

    REJECT = 0
    WARM_UP = 1
    PACE = 2
    WARM_UP_PACE = 3


class Threshold(IntEnum):
    """Whether a cluster-wide count is for each connected client or for all together."""

    PER_CLIENT = 0
    GLOBAL = 1


class BreakerGrade(IntEnum):
    """What opens a circuit breaker."""

    SLOW_RATIO = 0
    ERROR_RATIO = 1
    ERROR_COUNT = 2


class AuthorityStrategy(IntEnum):
    """Whether the listed callers are the only ones allowed, or the ones refused."""

    ALLOW = 0
    DENY = 1


class ResourceMode(IntEnum):
    """What a gateway rule's resource names, when a route and a group share the name."""

    ROUTE = 0
    API_GROUP = 1


class ParamSource(IntEnum):
    """The part of a request that a gateway rule counts by."""

    CLIENT_IP = 0
    HOST = 1
    HEADER = 2
    URL_PARAM = 3
    COOKIE = 4


class ValueMatch(IntEnum):
    """How a request's value is compared with a pattern."""

    EXACT = 0
    PREFIX = 1
    REGEX = 2
    CONTAINS = 3


class PathMatch(IntEnum):
    """How a request's path is compared with a pattern."""

    EXACT = 0
    ANT = 1
    REGEX = 2


class Period(StrEnum):
    """The calendar unit of a quota."""

    HOUR = "hour"
    DAY = "day"
    MONTH = "month"


class OnRedisFailure(StrEnum):
    """What a cluster-wide rule does while Redis is away."""

    LOCAL = "local"
    ALLOW = "allow"
    DENY = "deny"
