"""Find the limit that a Java client means by a flowId, in whichever namespace it is."""

import logging

from token_server.engine.counter import Counter
from token_server.engine.gate import Gate
from token_server.node.node import Node
from token_server.rules.compile import compile_rule
from token_server.rules.enums import Kind
from token_server.rules.values import printable

log = logging.getLogger("token_server")

MAX_REMEMBERED_PROBLEMS = 1000
PROBLEM_SECONDS = 300


class FlowIds:
    def __init__(self, node: Node) -> None:
        # The hot path reads these directly. Shadow rules are in neither.
        self.counters: dict[int, Counter] = {}
        self.param_gates: dict[int, Gate] = {}
        self._problems: dict[tuple[Kind, int], str] = {}  # Each is logged once.
        self._asked_at: dict[tuple[Kind, int], float] = {}
        self._node = node
        self._found: dict[tuple[Kind, int], Gate | None] = {}
        node.on_install = self._forget

    @property
    def problems(self) -> dict[tuple[Kind, int], str]:
        """What is wrong with the flowIds that clients have asked for lately."""
        since = self._node.clock.now() - PROBLEM_SECONDS
        for key in [key for key, asked_at in self._asked_at.items() if asked_at < since]:
            del self._asked_at[key], self._problems[key]
            self._found.pop(key, None)
        return self._problems

    def _forget(self) -> None:
        self.counters.clear()
        self.param_gates.clear()
        self._found.clear()

    def find(self, kind: Kind, flow_id: int) -> Gate | None:
        if (kind, flow_id) in self._asked_at:
            self._asked_at[kind, flow_id] = self._node.clock.now()
        if (kind, flow_id) in self._found:
            return self._found[kind, flow_id]
        gate = self._look_up(kind, flow_id)
        if gate is not None or (kind, flow_id) in self._problems:
            self._found[kind, flow_id] = gate
        if gate is not None and not gate.limit.shadow:
            if gate.single is not None:
                self.counters[flow_id] = gate.single
            else:
                self.param_gates[flow_id] = gate
        return gate

    def _look_up(self, kind: Kind, flow_id: int) -> Gate | None:
        books = self._node.books.values()
        book = next((book for book in books if flow_id in book.index.by_flow_id[kind]), None)
        if book is None:
            other = Kind.FLOW if kind is Kind.PARAM_FLOW else Kind.PARAM_FLOW
            cause = "push a rule with clusterMode true and this clusterConfig.flowId"
            if any(flow_id in each.index.by_flow_id[other] for each in books):
                cause = f"a {other} rule has this id, but each kind has ids of its own"
            self._report(kind, flow_id, f"has no rule, so clients check it locally or not at all; {cause}")
            return None

        rule, namespace = book.index.by_flow_id[kind][flow_id], book.namespace
        limit = compile_rule(rule)
        if limit.wire_obstacle:
            problem = f"needs {limit.wire_obstacle}, which Java clients do not send, so they check it locally"
            self._report(kind, flow_id, f"({printable(rule.resource)}) {problem}")
            return None
        if limit.per_client and not namespace.own_clients + namespace.other_clients:
            problem = (
                f"({printable(rule.resource)}) has a count for each client of namespace {printable(namespace.name)}, "
                "which no client has announced, so it counts as for one; "
                "give the rule's namespace the application's name (project.name), or set thresholdType to 1"
            )
            self._report(kind, flow_id, problem)
        gate = book.gate(limit)
        # The client never waits on a parameter request.
        return gate.waiting_at_most(0, lasting=True) if kind is Kind.PARAM_FLOW else gate

    def _report(self, kind: Kind, flow_id: int, problem: str) -> None:
        if self._problems.get((kind, flow_id)) != problem and len(self._problems) < MAX_REMEMBERED_PROBLEMS:
            self._problems[kind, flow_id], self._asked_at[kind, flow_id] = problem, self._node.clock.now()
            log.warning("%s flowId %d %s", kind, flow_id, problem)
