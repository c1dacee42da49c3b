"""What is wrong in the cluster, each with its fix."""

from collections.abc import Iterator, Sequence
from itertools import islice

from token_server.admin.lookout import Lookout
from token_server.admin.shapes import Problem
from token_server.admin.statuses import Status, client_counts, clients_of, sources_of
from token_server.admin.window import Window
from token_server.engine.rulebook import Rulebook
from token_server.rules.compile import compile_rule
from token_server.rules.enums import Kind
from token_server.rules.index import RuleIndex
from token_server.rules.patterns import compile_pattern
from token_server.store.samples import WINDOW_SECONDS
from token_server.store.versions import Version

MAX_OF_EACH = 20
NAMES_SHOWN = 5
CATCH_UP_SECONDS = 3  # A node's status can be this old, so a newer version may simply not be in it yet.
MAX_PATTERN_TRIALS = 2000
UNASKED_AFTER_SECONDS = 60  # Before this, rules with no traffic at all in their namespace are just new.


def problems_of(
    lookout: Lookout, statuses: list[Status], silent: list[Status], window: Window
) -> list[Problem]:
    """The gravest first."""
    books, now = lookout.books(), lookout.reporter.now()
    versions = {name: version for name in books if (version := lookout.version_held(name))}
    found = (
        _fallback(lookout, statuses),
        _failing_sources(statuses),
        _silent_nodes(silent),
        _old_versions(versions, statuses, now),
        _flow_ids(books, statuses),
        _clients_without_rules(books, statuses),
        # Without Redis other nodes' calls cannot be seen.
        _unasked(books, versions, window, now) if lookout.reports() or not lookout.node.home else (),
    )
    return [problem for of_kind in found for problem in islice(of_kind, MAX_OF_EACH)]


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return ", ".join(names[:NAMES_SHOWN]) + more


def _node_name(status: Status) -> str:
    return f"{status['host']} (pid {status['pid']})"


def _fallback(lookout: Lookout, statuses: list[Status]) -> Iterator[Problem]:
    alone = [_node_name(status) for status in statuses if status["mode"] == "fallback"]
    if (home := lookout.node.home) and (alone or not lookout.reports()):
        cause = f" ({fault})" if (fault := lookout.node.exchange.fault) else ""
        summary = (
            f"Deciding without Redis, so limits are not exact: {_some(alone)}"
            if lookout.reports()
            else f"This server cannot reach Redis{cause}: rules cannot be changed, and other nodes cannot be seen"
        )
        yield {
            "code": "fallback",
            "severity": "error",
            "namespace": None,
            "summary": summary,
            "fix": f"Check Redis at {home.name} and the network to it; nodes return by themselves. "
            "If it is only slow, raise --redis-timeout-ms.",
        }


def _failing_sources(statuses: list[Status]) -> Iterator[Problem]:
    failing = {(each["namespace"], each["name"]): each for each in sources_of(statuses) if not each["ok"]}
    for (namespace, name), source in failing.items():
        cause = (source["error"] or "has not been read yet").removeprefix(f"{name}: ")
        yield {
            "code": "source-failing",
            "severity": "error",
            "namespace": namespace,
            "summary": f"{name}: {cause}",
            "fix": "Mend what the message names. It is tried again by itself, and the last good rules stay in force.",
        }


def _silent_nodes(silent: list[Status]) -> Iterator[Problem]:
    if silent:
        yield {
            "code": "silent-nodes",
            "severity": "warning",
            "namespace": None,
            "summary": f"These nodes have stopped reporting: {_some(list(map(_node_name, silent)))}",
            "fix": "If one is still running, it is cut off from Redis and deciding alone: check its network. "
            "One that was killed is forgotten after a minute.",
        }


def _old_versions(versions: dict[str, Version], statuses: list[Status], now: float) -> Iterator[Problem]:
    for name, version in versions.items():
        behind = [
            f"{_node_name(status)} has {status['versions'].get(name) or 'none'}"
            for status in statuses
            if status["namespace"] in (None, name) and status["versions"].get(name, 0) < version.number
        ]
        if behind and now - version.time > CATCH_UP_SECONDS:
            yield {
                "code": "old-version",
                "severity": "warning",
                "namespace": name,
                "summary": f"The rules of {name} are at version {version.number}, but {_some(behind)}",
                "fix": "That node's log says why it cannot follow the rules. Upgrade it if its release is older.",
            }


def _flow_ids(books: dict[str, Rulebook], statuses: list[Status]) -> Iterator[Problem]:
    """A server remembers each flowId that gave trouble. Those whose rule has been mended are left out."""
    asked = {(Kind(kind), each) for status in statuses for kind, each in status.get("troubled_flow_ids", ())}
    clients = client_counts(statuses)
    for kind, flow_id in sorted(asked):
        book = next((book for book in books.values() if flow_id in book.index.by_flow_id[kind]), None)
        if book is None:
            yield {
                "code": "unknown-flow-id",
                "severity": "warning",
                "namespace": None,
                "summary": f"Clients asked for {kind} flowId {flow_id}, which has no rule, "
                "so they check it locally or not at all",
                "fix": f"Add a cluster-wide {kind} rule with flowId {flow_id}, or correct the clients' rule.",
            }
            continue
        rule, name = book.index.by_flow_id[kind][flow_id], book.namespace.name
        limit = compile_rule(rule)
        if limit.wire_obstacle:
            trouble = f"needs {limit.wire_obstacle}, which Java clients do not send, so they check it locally"
            fix = "Change the rule so that it does without that, or let it count in each process."
        elif limit.per_client and not clients[name]:
            trouble = f"has a count for each client of {name}, which no client has announced, so it counts as for one"
            fix = "Name the rule's namespace after the application (project.name), or make its threshold global."
        else:
            continue
        yield {
            "code": "unservable-flow-id",
            "severity": "warning",
            "namespace": name,
            "summary": f"{kind} flowId {flow_id} ({rule.resource}) {trouble}",
            "fix": fix,
        }


def _clients_without_rules(books: dict[str, Rulebook], statuses: list[Status]) -> Iterator[Problem]:
    names = {client["namespace"] for client in clients_of(statuses)}
    names |= {status["namespace"] for status in statuses if not status["own_rules"]}
    ruled = sorted(name for name, book in books.items() if any(book.index.rules.values()))
    for name in sorted(name for name in names if name is not None and name not in ruled):
        others = f" Rules exist in: {_some(ruled)}." if ruled else ""
        yield {
            "code": "namespace-without-rules",
            "severity": "warning",
            "namespace": name,
            "summary": f"Clients are in namespace {name}, which has no rules",
            "fix": f"Add rules to it, or correct the clients' namespace (project.name in Java).{others}",
        }


def _unasked(
    books: dict[str, Rulebook], versions: dict[str, Version], window: Window, now: float
) -> Iterator[Problem]:
    for name, version in versions.items():
        traffic = window.namespaces.get(name)
        if traffic is None and now - version.time < UNASKED_AFTER_SECONDS:
            continue
        # A decision names one rule, so the others on its resource may have been asked too.
        asked = {label.resource for label in traffic.tracks} if traffic else set()
        asked |= _patterns_met(books[name].index, asked)
        idle = {
            rule.name: None
            for kind in (Kind.FLOW, Kind.PARAM_FLOW, Kind.GW_FLOW)
            for rule in books[name].index.rules.get(kind, ())
            if getattr(rule, "cluster_mode", False) and rule.name not in asked
        }
        if idle:
            yield {
                "code": "unasked-rules",
                "severity": "info",
                "namespace": name,
                "summary": f"Nobody has asked for these cluster-wide rules of {name} in the last "
                f"{WINDOW_SECONDS // 60} minutes: {_some(list(idle))}",
                "fix": "If they should have traffic, check that callers spell the resource this way, and that Java "
                "clients' own rule has clusterMode true and the same flowId. If not, remove them. A gateway rule "
                "is also listed if each of its calls counted for a stricter rule of another route or group.",
            }


def _patterns_met(index: RuleIndex, resources: set[str]) -> set[str]:
    """The regex rules that a stricter rule may have hidden; all of them, if there are too many to try."""
    patterns = {
        rule.name: compile_pattern(rule.name) for rule in index.by_pattern if rule.name not in resources
    }
    if len(patterns) * len(resources) > MAX_PATTERN_TRIALS:
        return set(patterns)
    return {name for name, pattern in patterns.items() if any(map(pattern.fullmatch, resources))}
