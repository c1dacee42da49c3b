"""Find a namespace's rules by resource or by flowId."""

from token_server.rules.enums import Kind, Strategy
from token_server.rules.models import (
    ApiGroup,
    FlowRule,
    GatewayFlowRule,
    ParamFlowRule,
    Rule,
    RuleSet,
    SystemRule,
)
from token_server.rules.pattern_set import PatternSet


class RuleIndex:
    """Never changed once built, so it can be built away from the lock that guards decisions."""

    def __init__(self, rules: RuleSet) -> None:
        self.rules = rules
        self.by_name: dict[str, list[Rule]] = {}
        self.by_pattern: list[Rule] = []
        self.by_flow_id: dict[Kind, dict[int, FlowRule | ParamFlowRule]] = {
            Kind.FLOW: {},
            Kind.PARAM_FLOW: {},
        }
        self.watchers: dict[str, list[FlowRule]] = {}  # Relate rules, by the resource that they read.
        self.system: list[SystemRule] = []
        self.groups: list[ApiGroup] = []
        for of_kind in rules.values():
            for rule in of_kind:
                self._add(rule)
        self._patterns = PatternSet([rule.name for rule in self.by_pattern])

    def _add(self, rule: Rule) -> None:
        if isinstance(rule, SystemRule):
            self.system.append(rule)
        elif isinstance(rule, ApiGroup):
            self.groups.append(rule)
        elif not isinstance(rule, GatewayFlowRule) and rule.regex:
            self.by_pattern.append(rule)
        else:
            self.by_name.setdefault(rule.resource, []).append(rule)
        if isinstance(rule, FlowRule | ParamFlowRule) and (flow_id := rule.flow_id) is not None:
            self.by_flow_id[rule.kind][flow_id] = rule
        if isinstance(rule, FlowRule) and rule.strategy is Strategy.RELATE and rule.ref_resource:
            self.watchers.setdefault(rule.ref_resource, []).append(rule)

    def matching(self, resource: str) -> list[Rule]:
        """The rules that name `resource`, then those whose pattern matches it."""
        rules = self.by_name.get(resource, [])
        if not self.by_pattern:
            return rules
        return rules + [self.by_pattern[number] for number in sorted(self._patterns.matches(resource))]


def overlay(own: RuleSet, stored: RuleSet) -> RuleSet:
    """A process's own rules, except where stored ones of the same kind name the same resource."""
    if not own:
        return stored
    joined = dict(stored)
    for kind, rules in own.items():
        overridden = {rule.name for rule in stored.get(kind, ())}
        joined[kind] = stored.get(kind, ()) + tuple(rule for rule in rules if rule.name not in overridden)
    return joined
