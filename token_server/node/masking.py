"""Hide parameter values before they leave a node, those written into its own rules too."""

import re
from collections.abc import Callable
from hashlib import blake2s

from token_server.engine.meter import MAX_CACHED_VALUE_BYTES
from token_server.rules.compile import value_bytes
from token_server.rules.enums import ValueMatch
from token_server.rules.models import GatewayFlowRule, ParamFlowRule, Rule
from token_server.rules.parts import ParamException

_MASK = re.compile("#[0-9a-f]{8}")


def mask(value: bytes) -> str:
    """Tells values apart, and shows no part of them."""
    return "#" + blake2s(value[:MAX_CACHED_VALUE_BYTES]).hexdigest()[:8]


def mask_of(value: str) -> str:
    return mask(value_bytes(value))


def with_masks(rule: Rule) -> Rule:
    return _with_values(rule, mask_of)


def has_masks(rule: Rule) -> bool:
    return any(map(_MASK.fullmatch, _hidden_values(rule)))


def has_masked_pattern(rule: Rule) -> bool:
    """Then its counter cannot be told from the rule, as the pattern is part of that counter's identity."""
    return isinstance(rule, GatewayFlowRule) and has_masks(rule)


def revealing(rule: Rule, value: str) -> Rule:
    """Put `value` back wherever its mask stands."""
    masked = mask_of(value)
    if masked not in _hidden_values(rule):
        return rule
    return _with_values(rule, lambda text: value if text == masked else text)


def _hidden_values(rule: Rule) -> list[str]:
    """Exceptions, or the one value that a gateway rule is for."""
    if isinstance(rule, ParamFlowRule) and not rule.show_values:
        return [each.text for each in rule.param_flow_item_list]
    if isinstance(rule, GatewayFlowRule) and not rule.show_values and (item := rule.param_item):
        return [item.pattern] if item.pattern and item.match_strategy is ValueMatch.EXACT else []
    return []


def _with_values(rule: Rule, rewrite: Callable[[str], str]) -> Rule:
    if not (values := list(map(rewrite, _hidden_values(rule)))):
        return rule
    if isinstance(rule, ParamFlowRule):
        pairs = zip(values, rule.param_flow_item_list, strict=True)
        items = tuple(ParamException(object=value, count=each.count) for value, each in pairs)
        return rule.model_copy(update={"param_flow_item_list": items})
    assert isinstance(rule, GatewayFlowRule)
    assert rule.param_item is not None
    return rule.model_copy(update={"param_item": rule.param_item.model_copy(update={"pattern": values[0]})})
