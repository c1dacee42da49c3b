"""One exact limit across many machines."""

from token_server.engine.breaker import BreakerChange, BreakerState
from token_server.engine.decision import Decision, Reason
from token_server.limiter import Limiter
from token_server.limiter.blocked import Blocked
from token_server.limiter.chain import call_context
from token_server.limiter.entry import Entry
from token_server.node.clock import ManualClock
from token_server.node.quotas import Usage
from token_server.rules.errors import RuleError
from token_server.rules.models import (
    ApiGroup,
    AuthorityRule,
    AuthorityStrategy,
    Behavior,
    BreakerGrade,
    ClusterConfig,
    DegradeRule,
    FlowRule,
    GatewayFlowRule,
    Grade,
    Kind,
    OnRedisFailure,
    ParamException,
    ParamFlowRule,
    ParamItem,
    ParamSource,
    PathMatch,
    PathPredicate,
    Period,
    PredicateGroup,
    ResourceMode,
    Rule,
    Strategy,
    SystemRule,
    Threshold,
    ValueMatch,
)
from token_server.sources.errors import SourceError
from token_server.store.errors import StoreError

__all__ = [
    "ApiGroup",
    "AuthorityRule",
    "AuthorityStrategy",
    "Behavior",
    "Blocked",
    "BreakerChange",
    "BreakerGrade",
    "BreakerState",
    "ClusterConfig",
    "Decision",
    "DegradeRule",
    "Entry",
    "FlowRule",
    "GatewayFlowRule",
    "Grade",
    "Kind",
    "Limiter",
    "ManualClock",
    "OnRedisFailure",
    "ParamException",
    "ParamFlowRule",
    "ParamItem",
    "ParamSource",
    "PathMatch",
    "PathPredicate",
    "Period",
    "PredicateGroup",
    "Reason",
    "ResourceMode",
    "Rule",
    "RuleError",
    "SourceError",
    "StoreError",
    "Strategy",
    "SystemRule",
    "Threshold",
    "Usage",
    "ValueMatch",
    "call_context",
]
