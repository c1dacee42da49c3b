"""Compare two sets of rules as a person would: what was added, removed or edited."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import NamedTuple

from token_server.rules.models import Kind, Rule, RuleSet

_TARGET = ("grade", "limit_app", "strategy", "ref_resource", "param_idx", "param_item", "regex")
_WINDOW = ("duration_in_sec", "interval_sec", "period", "shadow")


class Change(NamedTuple):
    kind: Kind
    before: Rule | None  # None when the rule was added.
    after: Rule | None  # None when the rule was removed.


def _by(*attributes: str) -> Callable[[Rule], Hashable]:
    return lambda rule: (rule.name, *map(vars(rule).get, attributes))


# Ever looser signs that two rules are one; a key of None pairs with nothing.
_PAIRINGS: tuple[Callable[[Rule], Hashable], ...] = (
    lambda rule: rule,
    lambda rule: getattr(rule, "flow_id", None),
    _by(*_TARGET, *_WINDOW),
    _by(*_TARGET),
    _by(),
)


def diff_rules(old: RuleSet, new: RuleSet) -> list[Change]:
    """List the changes from `old` to `new`, in linear time. Order is ignored; an absent kind has no rules."""
    return [change for kind in Kind for change in _diff_kind(kind, old.get(kind, ()), new.get(kind, ()))]


def _diff_kind(kind: Kind, old: tuple[Rule, ...], new: tuple[Rule, ...]) -> list[Change]:
    removed, added = dict(enumerate(old)), dict(enumerate(new))
    earlier: dict[int, Rule] = {}
    for key_of in _PAIRINGS:
        if not (removed and added):
            break
        waiting: dict[Hashable, deque[int]] = {}
        for position, rule in removed.items():
            if (key := key_of(rule)) is not None:
                waiting.setdefault(key, deque()).append(position)
        for position, rule in list(added.items()):
            if matches := waiting.get(key_of(rule)):
                earlier[position] = removed.pop(matches.popleft())
                del added[position]
    changes = [Change(kind, earlier.get(position), rule) for position, rule in enumerate(new)]
    edited_or_added = [change for change in changes if change.before != change.after]
    return edited_or_added + [Change(kind, rule, None) for rule in removed.values()]
