"""Read and reset the usage of quotas. Everything here blocks."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeGuard
from weakref import WeakKeyDictionary

from token_server.admin.errors import Refusal
from token_server.admin.figures import is_long_quota
from token_server.admin.lookout import Lookout, rules_named
from token_server.admin.shapes import LongQuotas, Quota, Target, UsageView
from token_server.node.clock import Clock
from token_server.node.masking import has_masked_pattern, mask_of, revealing
from token_server.node.node import Node
from token_server.node.quotas import Quotas, Usage
from token_server.rules.compile import LimitRule, compile_rule
from token_server.rules.describe import describe
from token_server.rules.errors import Fault
from token_server.rules.index import RuleIndex
from token_server.rules.models import Kind, Rule
from token_server.rules.normal_form import rule_set
from token_server.store.errors import StoreError

MAX_LONG_QUOTAS = 50
TIMEOUT = 2.0


class Accountant:
    """With Redis it sees cluster-wide rules, embedded processes' own among them; with none, all rules."""

    def __init__(self, lookout: Lookout, redis_url: str | None) -> None:
        self._lookout = lookout
        self._redis_url = redis_url
        self._names: WeakKeyDictionary[RuleIndex, list[str]] = WeakKeyDictionary()  # Of long quotas.

    def long_quotas(self, namespace: str) -> LongQuotas:
        indexes = self._lookout.indexes(namespace, self._lookout.statuses())
        names = {name: None for index in indexes for name in self._names_in(index)}
        admitted = self._admitted(namespace)
        chosen = sorted(names, key=lambda name: -admitted[name])[:MAX_LONG_QUOTAS]
        rules = [rule for name in chosen for rule in rules_named(indexes, name) if self._is_listed(rule)]
        if not rules:
            return {"total": 0, "quotas": []}
        with self._quotas(namespace, rules) as quotas:
            usages = [usage for name in chosen for usage in quotas.usage(name) if usage.rule in rules]
        return {"total": len(names), "quotas": list(map(_view, usages))}

    def _admitted(self, namespace: str) -> Counter[str]:
        """The last minutes' calls, by resource."""
        admitted: Counter[str] = Counter()
        with self._lookout.window() as window:
            if traffic := window.namespaces.get(namespace):
                for label, track in traffic.tracks.items():
                    admitted[label.resource] += track.admitted.held
        return admitted

    def _names_in(self, index: RuleIndex) -> list[str]:
        if index not in self._names:
            rules = (rule for kind in (Kind.FLOW, Kind.GW_FLOW) for rule in index.rules.get(kind, ()))
            self._names[index] = [rule.name for rule in rules if self._is_listed(rule)]
        return self._names[index]

    def _is_visible(self, rule: Rule) -> TypeGuard[LimitRule]:
        return isinstance(rule, LimitRule) and (self._redis_url is None or compile_rule(rule).cluster)

    def _is_listed(self, rule: Rule) -> bool:
        if not self._is_visible(rule):
            return False
        limit = compile_rule(rule)
        return is_long_quota(limit) and not limit.by_value

    def usage(self, namespace: str, target: Target, *, reset: bool) -> UsageView:
        indexes = self._lookout.indexes(namespace, self._lookout.statuses())
        rules: list[Rule] = list(filter(self._is_visible, _matching(indexes, target.resource)))
        if not rules:
            which = "cluster-wide limit" if self._redis_url else "limit"
            raise Refusal(404, [Fault(f"has no {which} in namespace {namespace}", field="resource")])
        if target.value is not None:
            rules = [revealing(rule, target.value) for rule in rules]
        elif reset and any(map(has_masked_pattern, rules)):
            message = "must be given, as an embedded process limits one value that it keeps masked"
            raise Refusal(400, [Fault(message, field="value")])
        with self._quotas(namespace, rules) as quotas:
            if reset:
                try:
                    quotas.reset(target.resource, target.value, target.origin)
                except ValueError as error:
                    raise Refusal(400, [Fault(str(error), field="value")]) from None
            usages = quotas.usage(target.resource, target.value, target.origin)
        masked = None if target.value is None else mask_of(target.value)
        return {"quotas": list(map(_view, usages)), "mask": masked}

    @contextmanager
    def _quotas(self, namespace: str, rules: list[Rule]) -> Iterator[Quotas]:
        server = self._lookout.node
        if self._redis_url is None:
            yield Quotas(server, namespace)
            return
        if not self._lookout.reports():
            raise StoreError("Redis is away, so usage can be neither read nor reset")
        # A node of its own, as waiting on the server's connection would take replies from under the pump.
        node = Node(self._redis_url, namespace=None, timeout=TIMEOUT, state_dir=None, clock=Clock())
        assert node.home is not None
        try:
            with server.lock:
                known = server.engine.namespaces.get(namespace)
                counts = (0, known.clients) if known else server.engine.others.get(namespace, (0, 0))
            node.engine.others = {namespace: counts}
            node.install(namespace, stored=rule_set(rules))
            with node.home.errors():
                node.home.refresh()
            node.connect()
            yield Quotas(node, namespace)
        finally:
            node.close()
            node.exchange.abandon()
            node.home.close()


def _matching(indexes: list[RuleIndex], resource: str) -> Iterable[Rule]:
    names = {rule.name: None for index in indexes for rule in index.matching(resource)}
    return (rule for name in names for rule in rules_named(indexes, name))


def _view(usage: Usage) -> Quota:
    return {
        "resource": usage.rule.name,
        "kind": usage.rule.kind.value,
        "text": describe(usage.rule),
        "used": usage.used,
        "limit": usage.limit,
        "remaining": usage.remaining,
        "resetAfter": usage.reset_after,
    }
