"""A namespace's rules in force on this node. Each resource is compiled when it is first called."""

from collections import deque
from collections.abc import Callable, Iterable
from functools import cached_property

from token_server.engine.breaker import Breaker, BreakerChange
from token_server.engine.engine import Engine
from token_server.engine.gate import Gate
from token_server.engine.namespace import Namespace, Tally
from token_server.engine.system import HostLoad, InboundTraffic
from token_server.rules.compile import LimitRule, compile_rule, compile_rules, compile_system_rule, count_only
from token_server.rules.enums import Kind, ResourceMode
from token_server.rules.index import RuleIndex
from token_server.rules.limits import Limit, Role
from token_server.rules.models import (
    AuthorityRule,
    DegradeRule,
    FlowRule,
    GatewayFlowRule,
    ParamFlowRule,
    Rule,
)

MAX_UNNAMED_PLANS = 4096  # For resources that no rule names, of which callers can invent any number.
MAX_BREAKERS_PER_RULE = 10_000
MAX_UNHEARD_CHANGES = 1024


class Plan:
    """Everything that applies to one resource."""

    def __init__(self, resource: str) -> None:
        self.resource = resource
        self.authorities: list[tuple[AuthorityRule, frozenset[str], Tally]] = []
        self.breakers: list[Breaker] = []
        self.gates: list[Gate] = []
        self.common_gates: list[Gate] = []  # Those that may apply whatever the origin.
        self.gates_by_origin: dict[str | None, list[Gate]] = {}  # Those, and the ones that name it.
        self.named_origins: dict[Kind, set[str]] = {}  # Those that a limitApp of "other" leaves out.
        self.only_gate: Gate | None = (
            None  # Set if it alone decides every call, with nothing to hold or wait for.
        )


class Protections:
    """The per-process state that outlives a change of rules."""

    def __init__(self, sample_host: Callable[[], HostLoad]) -> None:
        self.breakers: dict[DegradeRule, dict[str, Breaker]] = {}
        self.breaker_changes: deque[BreakerChange] = deque(maxlen=MAX_UNHEARD_CHANGES)
        self.inbound = InboundTraffic(sample_host)


class Rulebook:
    def __init__(
        self, engine: Engine, namespace: Namespace, index: RuleIndex, protections: Protections
    ) -> None:
        self.engine = engine
        self.namespace = namespace
        self.index = index
        self.protections = protections
        self.plans: dict[str, Plan] = {}  # Of the resources that a rule names.
        self._other_plans: dict[tuple[str, ResourceMode | None], Plan] = {}
        self._gates: dict[tuple[int, str, Role], Gate] = {}
        self._compiled: dict[tuple[int, ...], list[Gate]] = {}
        if protections.breakers:
            kept = set(index.rules.get(Kind.DEGRADE, ()))
            protections.breakers = {rule: each for rule, each in protections.breakers.items() if rule in kept}

    def plan(self, resource: str, now: float, mode: ResourceMode | None = None) -> Plan:
        """With a `mode`, gateway rules that have the other one are left out."""
        plan = self.plans.get(resource) if mode is None else None
        if plan is None and (plan := self._other_plans.get((resource, mode))) is None:
            plan = self._make_plan(resource, mode, now)
            if mode is None and resource in self.index.by_name:
                self.plans[resource] = plan
            else:
                if len(self._other_plans) >= MAX_UNNAMED_PLANS:
                    self._other_plans.clear()
                if len(resource) <= 1024:
                    self._other_plans[resource, mode] = plan
        return plan

    @cached_property
    def system_plan(self) -> Plan:
        plan = Plan("system")
        limits = [limit for rule in self.index.system for limit in compile_system_rule(rule)]
        strictest = {limit.identity: limit for limit in sorted(limits, key=lambda limit: -limit.count)}
        plan.gates = plan.common_gates = [self.gate(limit) for limit in strictest.values()]
        return plan

    def tally_of(self, rule: Rule) -> Tally:
        """The figures for a rule that has no counter."""
        return self.namespace.tally(f"{rule.kind}:{getattr(rule, 'shadow', False)}:{rule.name}", rule)

    def gate(self, limit: Limit) -> Gate:
        # A regex rule is in many plans, and its counters must not be.
        key = (id(limit.rule), limit.identity, limit.role)
        return self._gates.get(key) or self._gates.setdefault(key, Gate(self.engine, self.namespace, limit))

    def _make_plan(self, resource: str, mode: ResourceMode | None, now: float) -> Plan:
        plan = Plan(resource)
        counting: list[LimitRule] = []
        for rule in dict.fromkeys(self.index.matching(resource)):
            if isinstance(rule, AuthorityRule):
                plan.authorities.append((rule, rule.origins, self.tally_of(rule)))
            elif isinstance(rule, DegradeRule):
                plan.breakers.append(self._breaker(rule, resource, now))
            elif isinstance(rule, FlowRule | ParamFlowRule):
                counting.append(rule)
                if not rule.shadow and rule.limit_app not in ("default", "other"):
                    plan.named_origins.setdefault(rule.kind, set()).add(rule.limit_app)
            elif isinstance(rule, GatewayFlowRule) and mode in (None, rule.resource_mode):
                counting.append(rule)
        plan.gates = [*self._gates_of(counting), *map(self.gate, self._onlookers(resource))]
        named: dict[str, list[Gate]] = {}
        for gate in plan.gates:
            is_common = gate.limit.limit_app in ("default", "other") or gate.onlooker is not None
            (plan.common_gates if is_common else named.setdefault(gate.limit.limit_app, [])).append(gate)
        plan.gates_by_origin = {origin: gates + plan.common_gates for origin, gates in named.items()}

        if len(plan.gates) == 1 and not plan.breakers and not plan.authorities:
            gate = plan.gates[0]
            if (
                gate.meter.folds
                and gate.limit.role is Role.CHARGE
                and not (gate.conditional or gate.limit.shadow)
            ):
                plan.only_gate = gate
        return plan

    def _gates_of(self, rules: list[LimitRule]) -> list[Gate]:
        """Remembered, as the names that callers invent match the same few regex rules."""
        key = tuple(map(id, rules))
        if key not in self._compiled:
            if len(self._compiled) >= MAX_UNNAMED_PLANS:
                self._compiled.clear()
            self._compiled[key] = [self.gate(limit) for limit in compile_rules(rules)]
        return self._compiled[key]

    def _onlookers(self, resource: str) -> Iterable[Limit]:
        """Limits that count the resource's calls without limiting them."""
        related = map(compile_rule, self.index.watchers.get(resource, ()))
        return {
            limit.identity: count_only(limit) for limit in related if limit.role is Role.CHECK_ONLY
        }.values()

    def _breaker(self, rule: DegradeRule, resource: str, now: float) -> Breaker:
        breakers = self.protections.breakers.setdefault(rule, {})
        if resource not in breakers and len(breakers) >= MAX_BREAKERS_PER_RULE:
            resource = self._make_room(breakers, resource, rule, self.engine.local.store_ms(now))
        if resource not in breakers:
            breakers[resource] = Breaker(
                rule, resource, self.tally_of(rule), self.protections.breaker_changes
            )
        breakers[resource].tally = self.tally_of(rule)
        return breakers[resource]

    @staticmethod
    def _make_room(breakers: dict[str, Breaker], resource: str, rule: DegradeRule, now_ms: float) -> str:
        """Drop the oldest breaker if it is idle. If not, `resource` shares the one named after the pattern."""
        name = next(iter(breakers))
        oldest = breakers.pop(name)
        if oldest.is_idle(now_ms):
            return resource
        breakers[name] = oldest
        return rule.resource
