"""One namespace's live figures, as the console shows them."""

import heapq
from collections.abc import Iterable

from token_server.admin.lookout import Lookout, rules_named
from token_server.admin.shapes import (
    BreakerView,
    Figures,
    Focus,
    RefusedValue,
    ResourceFigures,
    RuleFigures,
    Series,
)
from token_server.admin.statuses import Status, client_counts
from token_server.admin.window import Line, Track, Traffic
from token_server.node.figures import label_of
from token_server.node.masking import has_masked_pattern
from token_server.rules.compile import LimitRule, compile_rule, compile_rules
from token_server.rules.describe import describe
from token_server.rules.enums import Kind
from token_server.rules.limits import Algorithm, Limit, Role
from token_server.rules.models import Rule
from token_server.rules.values import printable
from token_server.store.samples import WINDOW_SECONDS, Label

LONG_WINDOW_MS = 60_000

Tracks = list[tuple[Label, Track]]


def is_long_quota(limit: Limit) -> bool:
    counts_up = limit.algorithm in (Algorithm.WINDOW, Algorithm.TOKEN_BUCKET) and not limit.warm_up_sec
    return limit.algorithm is Algorithm.CALENDAR or (counts_up and limit.window_ms >= LONG_WINDOW_MS)


def figures_of(lookout: Lookout, namespace: str, focus: Focus) -> Figures:
    statuses = lookout.statuses()
    rules = _Rules(lookout, namespace, statuses)
    with lookout.window() as window:
        traffic = window.namespaces.get(namespace) or Traffic()
        by_resource: dict[str, Tracks] = {}
        for label, track in traffic.tracks.items():
            by_resource.setdefault(label.resource, []).append((label, track))
        words = focus.q.casefold()
        listed = [tracks for resource, tracks in by_resource.items() if words in resource.casefold()]
        shadows = [(label, track) for label, track in traffic.tracks.items() if label.shadow]
        if focus.resource is None:
            series = _series([traffic.enforced], [traffic.shadow])
        else:
            series = _series(*_split(by_resource.get(focus.resource, [])))
        return {
            "start": window.start,
            "seconds": WINDOW_SECONDS,
            "series": series,
            "totals": {
                "admitted": sum(series["admitted"]),
                "refused": sum(series["refused"]),
                "shadowRefused": sum(series["shadowRefused"]),
            },
            "limitPerSecond": None if focus.resource is None else rules.rate(focus.resource),
            "totalResources": len(listed),
            "resources": [_resource(each, rules) for each in heapq.nlargest(focus.limit, listed, key=_rank)],
            "shadow": [
                _rule(*item, rules)
                for item in heapq.nlargest(focus.limit, shadows, key=lambda item: item[1].refused.held)
            ],
            "values": _values(traffic, focus.limit),
            "breakers": _breakers(namespace, statuses, rules)[: focus.limit],
        }


class _Rules:
    """Finds the rules behind figures."""

    def __init__(self, lookout: Lookout, namespace: str, statuses: list[Status]) -> None:
        self._indexes = lookout.indexes(namespace, statuses)
        self._clients = max(1, client_counts(statuses)[namespace])
        self._is_one_node = len(statuses) == 1
        self._labelled: dict[str, dict[Label, list[Rule]]] = {}

    def text(self, label: Label) -> str:
        resource = label.resource
        if resource not in self._labelled:
            self._labelled[resource] = _by_label(rules_named(self._indexes, resource))
        rules = self._labelled[resource].get(label)
        if not rules and label.kind == Kind.GW_FLOW:
            rules = list(filter(has_masked_pattern, rules_named(self._indexes, resource)))
        if not rules:
            return f"{printable(resource)}: a {label.kind} rule that has since been changed or removed"
        return "; or ".join(dict.fromkeys(map(describe, rules)))

    def breaker_text(self, name: str) -> str:
        return "; ".join(
            describe(rule) for rule in rules_named(self._indexes, name) if rule.kind is Kind.DEGRADE
        )

    def rate(self, resource: str) -> float | None:
        """The lowest limit on all of a resource's calls together."""
        rules = rules_named(self._indexes, resource)
        rates = (
            limit.count * 1000 / limit.window_ms * (self._clients if limit.per_client else 1)
            for limit in (compile_rule(rule) for rule in rules if isinstance(rule, LimitRule))
            if (limit.cluster or self._is_one_node)
            and limit.role is Role.CHARGE
            and limit.algorithm is not Algorithm.SLOTS
            and (limit.limit_app, limit.entrance) == ("default", None)
            and not (limit.shadow or limit.by_value or is_long_quota(limit))
        )
        return min(rates, default=None)


def _by_label(rules: list[Rule]) -> dict[Label, list[Rule]]:
    """Several rules can share a label. One that is only looser than another decides nothing, and has none."""
    limits = compile_rules(rule for rule in rules if isinstance(rule, LimitRule))
    identified = [(limit.rule, limit.identity) for limit in limits]
    identified += [(rule, "") for rule in rules if not isinstance(rule, LimitRule)]
    found: dict[Label, list[Rule]] = {}
    for rule, identity in identified:
        found.setdefault(label_of(rule, identity), []).append(rule)
    return found


def _split(tracks: Tracks) -> tuple[list[Track], list[Track]]:
    """Those of enforced rules, and those of shadow rules."""
    enforced = [track for label, track in tracks if not label.shadow]
    shadow = [track for label, track in tracks if label.shadow]
    return enforced, shadow


def _series(enforced: list[Track], shadow: list[Track]) -> Series:
    return {
        "admitted": _added(track.admitted for track in enforced),
        "refused": _added(track.refused for track in enforced),
        "shadowRefused": _added(track.refused for track in shadow),
    }


def _added(lines: Iterable[Line]) -> list[int]:
    series = [line.series() for line in lines] or [[0] * WINDOW_SECONDS]
    return [sum(second) for second in zip(*series, strict=True)]


def _rank(tracks: Tracks) -> tuple[int, int]:
    refused = admitted = 0
    for label, track in tracks:
        refused += 0 if label.shadow else track.refused.held
        admitted += track.admitted.held
    return refused, admitted


def _resource(tracks: Tracks, rules: _Rules) -> ResourceFigures:
    resource, (enforced, shadow) = tracks[0][0].resource, _split(tracks)
    return {
        "resource": resource,
        "admitted": sum(track.admitted.total() for track in enforced),
        "refused": sum(track.refused.total() for track in enforced),
        "shadowRefused": sum(track.refused.total() for track in shadow),
        "admittedPerSecond": sum(track.admitted.rate() for track in enforced),
        "refusedPerSecond": sum(track.refused.rate() for track in enforced),
        "limitPerSecond": rules.rate(resource),
        "rules": [_rule(*item, rules) for item in tracks],
    }


def _rule(label: Label, track: Track, rules: _Rules) -> RuleFigures:
    return {
        "resource": label.resource,
        "kind": label.kind,
        "text": rules.text(label),
        "shadow": label.shadow,
        "admitted": track.admitted.total(),
        "refused": track.refused.total(),
    }


def _values(traffic: Traffic, limit: int) -> list[RefusedValue]:
    return [
        {"resource": label.resource, "kind": label.kind, "value": text, "masked": masked, "refused": refused}
        for (label, text, masked), refused in traffic.values.most_common(limit)
    ]


def _breakers(namespace: str, statuses: list[Status], rules: _Rules) -> list[BreakerView]:
    states: dict[tuple[str, str], list[str]] = {}
    for status in statuses:
        for name, resource, pattern, state in status["breakers"]:
            if name == namespace:
                states.setdefault((resource, pattern), []).append(state)
    views: list[BreakerView] = [
        {
            "resource": resource,
            "text": rules.breaker_text(pattern),
            "open": each.count("open"),
            "halfOpen": each.count("half_open"),
            "closed": each.count("closed"),
        }
        for (resource, pattern), each in states.items()
    ]
    return sorted(views, key=lambda view: (-view["open"], -view["halfOpen"], view["resource"]))
