"""A limit: a rule compiled for counting."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum

from token_server.rules.enums import OnRedisFailure, Period
from token_server.rules.models import Rule
from token_server.rules.parts import ParamItem


class Algorithm(StrEnum):
    """The files in lua/algorithms."""

    WINDOW = "window"
    CALENDAR = "calendar"
    TOKEN_BUCKET = "token_bucket"
    PACING = "pacing"
    SLOTS = "slots"


class Role(IntEnum):
    """What a call does to a counter. The numbers are those of lua/decide.lua."""

    CHARGE = 0
    CHECK_ONLY = 1
    COUNT_ONLY = 2


@dataclass(slots=True)
class Limit:
    """An algorithm, its numbers, a counter's identity, and the calls that it applies to."""

    rule: Rule = field(compare=False)
    identity: str
    algorithm: Algorithm
    count: float  # Tokens in one window.
    window_ms: int = 1000
    buckets: int = 10
    burst: int = 0
    max_wait_ms: float = 0
    warm_up_sec: int = 0
    period: Period | None = None
    timezone: str = "UTC"
    exceptions: Mapping[bytes, float] = field(default_factory=dict)

    role: Role = Role.CHARGE
    cluster: bool = False
    per_client: bool = False
    on_redis_failure: OnRedisFailure = OnRedisFailure.LOCAL
    shadow: bool = False

    limit_app: str = "default"
    entrance: str | None = None

    # Each of these gives every value a counter of its own.
    by_resource: bool = False
    by_origin: bool = False
    param_idx: int | None = None
    param_item: ParamItem | None = None

    @property
    def by_value(self) -> bool:
        return self.by_resource or self.by_origin or self.param_idx is not None or self.param_item is not None

    @property
    def wire_obstacle(self) -> str | None:
        """What the limit needs that a Java client does not send, if anything."""
        if self.algorithm is Algorithm.SLOTS:
            return "the end of each call"
        if self.limit_app != "default":
            return "the caller's origin"
        if self.entrance is not None:
            return "the call chain"
        if self.by_resource:
            return "the resource's name"
        return None if self.cluster else "the calls to the related resource"
