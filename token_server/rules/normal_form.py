"""Whole sets of rules: grouping them, checking them together, and the plain form in which they are stored."""

from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import cache
from typing import Any, get_args

from token_server.rules.collector import full_collections_deferred
from token_server.rules.enums import Kind
from token_server.rules.errors import Fault, RuleError
from token_server.rules.fields import MAX_EXACT_FLOAT, Model, java_name
from token_server.rules.models import MODELS, FlowRule, ParamFlowRule, Rule, RuleSet
from token_server.rules.parts import ClusterConfig, ParamException, ParamItem, PathPredicate, PredicateGroup

MAX_RULES = 100_000
TOO_MANY = f"holds more than {MAX_RULES:,} rules; split them between namespaces, or use regex resources"


_PLAIN = frozenset({str, int, bool, type(None)})


def rule_set(rules: Iterable[Rule]) -> RuleSet:
    """Group `rules` by kind, keeping their order."""
    groups: dict[Kind, list[Rule]] = {kind: [] for kind in Kind}
    for rule in rules:
        groups[rule.kind].append(rule)
    return {kind: tuple(group) for kind, group in groups.items() if group}


def check_rule_set(rules: RuleSet, source: str) -> None:
    """Raise a RuleError if rules that are valid one by one cannot be used together."""
    if sum(map(len, rules.values())) > MAX_RULES:
        raise RuleError(TOO_MANY, source)
    if faults := [fault for group in rules.values() for fault in flow_id_faults(enumerate(group))]:
        raise RuleError(faults, source)


def flow_id_faults(rules: Iterable[tuple[int, Rule]]) -> Iterable[Fault]:
    """Find the flowIds that are used twice among numbered rules of one kind."""
    owners: dict[int, tuple[int, Rule]] = {}
    for index, rule in rules:
        if isinstance(rule, FlowRule | ParamFlowRule) and (flow_id := rule.flow_id) is not None:
            first, owner = owners.setdefault(flow_id, (index, rule))
            if first != index:
                message = (
                    f"{flow_id} is already the flowId of rule {first + 1} ({owner.name}), "
                    "so they would share one counter; give each its own"
                )
                yield Fault(message, rule.kind, index, rule.name, "clusterConfig.flowId")


@full_collections_deferred()
def to_normal_form(rules: RuleSet) -> dict[str, list[dict[str, Any]]]:
    """Write `rules` in plain JSON types, keyed by kind, with every default spelt out."""
    return {kind.value: [to_fields(rule) for rule in rules[kind]] for kind in Kind if kind in rules}


def to_fields(model: Model) -> dict[str, Any]:
    """Write one rule, or one part of a rule, as the normal form does."""
    values = model.__dict__
    return {
        name: value if type(value := values[attribute]) in _PLAIN else _plain(value)
        for attribute, name, _, _ in _layout(type(model))
    }


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value._value_
    if isinstance(value, float):
        return int(value) if value.is_integer() and abs(value) < MAX_EXACT_FLOAT else value
    if isinstance(value, tuple):
        return [to_fields(part) for part in value]
    return to_fields(value)


@full_collections_deferred()
def from_normal_form(data: Mapping[str, Any]) -> RuleSet:
    """Load what `to_normal_form` wrote, in any release.

    Nothing is validated, so a check added later cannot lock anyone out of stored rules. Kinds and
    fields that this release does not know are passed over.
    """
    return {kind: tuple(from_fields(kind, rule) for rule in data[kind]) for kind in Kind if kind in data}


def from_fields(kind: Kind, fields: Mapping[str, Any]) -> Rule:
    """Load one rule, as `from_normal_form` does."""
    return _load(MODELS[kind], fields)


def _load[M: Model](model: type[M], fields: Mapping[str, Any]) -> M:
    values = {}
    for attribute, name, default, convert in _layout(model):
        value = fields.get(name)
        if value is not None:
            values[attribute] = convert(value) if convert else value
        elif default is ...:
            raise RuleError(f"a stored {model.__name__} has no {name}")
        else:
            values[attribute] = default
    # Restoring it as pickle would takes a third of the time of `model_construct`.
    loaded = model.__new__(model)
    loaded.__setstate__(
        {
            "__dict__": values,
            "__pydantic_fields_set__": _attributes(model),
            "__pydantic_extra__": None,
            "__pydantic_private__": None,
        }
    )
    return loaded


def _load_predicates(items: Iterable[Mapping[str, Any]]) -> tuple[Model, ...]:
    return tuple(_load(PredicateGroup if "items" in item else PathPredicate, item) for item in items)


_PART_LOADERS: dict[str, Callable[[Any], object]] = {
    "cluster_config": lambda fields: _load(ClusterConfig, fields),
    "param_item": lambda fields: _load(ParamItem, fields),
    "param_flow_item_list": lambda items: tuple(_load(ParamException, item) for item in items),
    "predicate_items": _load_predicates,
    "items": _load_predicates,
}


@cache
def _attributes(model: type[Model]) -> set[str]:
    return set(model.model_fields)


@cache
def _layout(model: type[Model]) -> list[tuple[str, str, object, Callable[[Any], object] | None]]:
    """List each field's attribute, document name, default (`...` if it has none) and loader."""
    return [
        (
            attribute,
            java_name(attribute),
            ... if field.is_required() else field.default,
            _PART_LOADERS.get(attribute) or _scalar_loader(field.annotation),
        )
        for attribute, field in model.model_fields.items()
    ]


def _scalar_loader(annotation: object) -> Callable[[Any], object] | None:
    if isinstance(annotation, type) and issubclass(annotation, float | Enum):
        return float if annotation is float else cache(annotation)  # Calling an enum is slow.
    return next(filter(None, map(_scalar_loader, get_args(annotation))), None)
