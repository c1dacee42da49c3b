"""The answer to one call."""

import enum
from typing import NamedTuple

from token_server.rules.models import Rule


class Reason(enum.StrEnum):
    WITHIN_LIMIT = "within_limit"
    NO_RULE = "no_rule"
    OVER_LIMIT = "over_limit"
    STORE_DOWN = "store_down"  # Redis is away, and the rule's onRedisFailure allows or denies.
    BREAKER_OPEN = "breaker_open"
    NOT_AUTHORIZED = "not_authorized"
    SYSTEM_OVERLOAD = "system_overload"


class Decision(NamedTuple):
    """Truthy when allowed. Under several rules it describes the one that refused, or has least left."""

    allowed: bool
    reason: Reason
    rule: Rule | None = None
    degraded: bool = False  # Made without Redis, though the rule is cluster-wide.
    limit: int | None = None
    remaining: int | None = None
    retry_after: float | None = None  # Seconds; None when allowed, or when no wait is known to help.
    reset_after: float | None = None  # Seconds until the whole limit is free again.
    wait: float = 0.0  # Seconds that a paced or prioritized call is held back.

    def __bool__(self) -> bool:
        return self.allowed


# Takes all fields as one tuple, at a third of the cost of calling the class.
new_decision = tuple.__new__

NO_RULE = Decision(True, Reason.NO_RULE)
