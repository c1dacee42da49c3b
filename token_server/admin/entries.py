"""Rules in plain words, and searching them."""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal

from token_server.admin.changes import changed_fields, resets
from token_server.admin.lookout import Lookout
from token_server.admin.shapes import ChangeView, Entries, Entry, OwnEntry, Search, SourceBrief
from token_server.admin.statuses import sources_of
from token_server.node.masking import has_masks
from token_server.rules.compile import LimitRule, compile_rule
from token_server.rules.describe import describe
from token_server.rules.diff import Change
from token_server.rules.fields import MAX_EXACT_FLOAT
from token_server.rules.models import ApiGroup, Kind, Rule, RuleSet
from token_server.rules.normal_form import to_fields
from token_server.store.samples import pack
from token_server.store.versions import digest_of

MAX_CHANGES = 500


class Edition:
    """A version's rules, with what is worked out from them only when asked for."""

    def __init__(self, rules: RuleSet) -> None:
        self.rules = rules

    @cached_property
    def searchable(self) -> list[tuple[Rule, str]]:
        return [(rule, _searchable(rule)) for kind in Kind for rule in self.rules.get(kind, ())]


def key_of(rule: Rule) -> str:
    return digest_of(pack(to_fields(rule)))


def entry_of(rule: Rule) -> Entry:
    scope: Literal["cluster", "process"] | None = None
    if not isinstance(rule, ApiGroup):
        scope = "cluster" if isinstance(rule, LimitRule) and compile_rule(rule).cluster else "process"
    return {
        "kind": rule.kind.value,
        "key": key_of(rule),
        "name": rule.name,
        "text": describe(rule),
        "scope": scope,
        "shadow": getattr(rule, "shadow", False),
        "rule": _safe_in_javascript(to_fields(rule)),
    }


def _safe_in_javascript(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _safe_in_javascript(each) for name, each in value.items()}
    if isinstance(value, list):
        return [_safe_in_javascript(each) for each in value]
    return str(value) if isinstance(value, int) and abs(value) >= MAX_EXACT_FLOAT else value


def views_of(changes: list[Change]) -> list[ChangeView]:
    """As many as are worth showing, and first those that reset usage."""
    return [
        {
            "kind": change.kind.value,
            "before": entry_of(change.before) if change.before else None,
            "after": entry_of(change.after) if change.after else None,
            "fields": changed_fields(change),
            "resetsUsage": resets(change),
        }
        for change in sorted(changes, key=resets, reverse=True)[:MAX_CHANGES]
    ]


def entries_of(lookout: Lookout, namespace: str, version: int, edition: Edition, search: Search) -> Entries:
    statuses = lookout.statuses()
    holders: Counter[Rule] = Counter()
    for index, nodes in lookout.own_rules(namespace, statuses):
        holders.update({rule: nodes for kind in Kind for rule in index.rules.get(kind, ())})
    stored = _matching(edition.searchable, search)
    own = _matching(((rule, _searchable(rule)) for rule in holders), search)
    overriding = {(rule.kind, rule.name) for rule, _ in edition.searchable} if own else set()
    sources: dict[str, SourceBrief] = {
        each["name"]: {"name": each["name"], "kinds": each["kinds"], "writable": each["writable"]}
        for each in sources_of(statuses)
        if each["namespace"] == namespace and not each["export"]
    }
    return {
        "version": version,
        "total": len(stored),
        "counts": {kind.value: len(of_kind) for kind, of_kind in edition.rules.items()},
        "entries": [entry_of(rule) for rule in stored[search.offset : search.offset + search.limit]],
        "sources": list(sources.values()),
        "totalOwn": len(own),
        "own": [
            _own_entry(rule, holders[rule], (rule.kind, rule.name) in overriding)
            for rule in own[: search.limit]
        ],
    }


def _own_entry(rule: Rule, nodes: int, overridden: bool) -> OwnEntry:
    return {**entry_of(rule), "nodes": nodes, "overridden": overridden, "masked": has_masks(rule)}


def _searchable(rule: Rule) -> str:
    return f"{rule.name} {describe(rule)}".casefold()


def _matching(rules: Iterable[tuple[Rule, str]], search: Search) -> list[Rule]:
    found = [(rule, text) for rule, text in rules if search.kind in (None, rule.kind)]
    for word in set(search.q.casefold().split()):
        found = [(rule, text) for rule, text in found if word in text]
    return [rule for rule, _ in found]
