"""Answer one Sentinel client."""

from collections.abc import Iterable, Sequence
from itertools import groupby, repeat

from token_server.engine.admission import ask_in_shadow
from token_server.engine.counter import MUST_ASK, Check, decide_at_once
from token_server.engine.crowd import Audience
from token_server.engine.decision import Decision
from token_server.engine.gate import MAX_VALUES_PER_CALL, Gate
from token_server.node.node import Node
from token_server.rules.enums import Kind
from token_server.server import sentinel_codec as codec
from token_server.server.connection import Connection
from token_server.server.flow_ids import FlowIds
from token_server.server.sentinel_codec import (
    FLOW,
    PARAM_FLOW,
    PING,
    Status,
    encode_decision,
    encode_remaining,
)
from token_server.store.versions import check_namespace

MAX_NAMESPACES_PER_CONNECTION = 8
FEW_VALUES = 8
STOCK_FRAME_BYTES = 1024


def _answer_param(ticket: tuple[Connection, int], decision: Decision) -> None:
    connection, xid = ticket
    connection.answer(encode_decision(xid, PARAM_FLOW, decision))


def _answer_crowd(tickets: Sequence[tuple[Connection, int]], remainders: Sequence[int]) -> None:
    connections, xids = zip(*tickets, strict=True)
    replies, start = list(map(encode_remaining, xids, repeat(PARAM_FLOW), remainders)), 0
    for connection, run in groupby(connections):
        end = start + len(list(run))
        connection.answer_all(replies[start:end])
        start = end


_CLIENTS = Audience(_answer_crowd, _answer_param)


class SentinelSession:
    def __init__(self, node: Node, flow_ids: FlowIds, connection: Connection) -> None:
        self.namespaces: set[str] = set()  # Those in which it counts as a client.
        self._node = node
        self._engine = node.engine
        self._flow_ids = flow_ids
        self._connection = connection
        self._reply = connection.replies.append
        self._rest = b""

    def feed(self, data: bytes, now: float) -> None:
        data = self._rest + data
        if (flows := codec.decode_flows(data)) is not None:
            self._rest = b""
            self._serve_flows(flows, now)
            return
        requests = codec.decode(data)
        self._rest = requests.rest
        for xid, name in requests.pings:
            self._reply(self._join(xid, name))
        self._serve_flows(requests.flows, now)
        self._serve_params(requests.params, now)
        for xid, kind in requests.malformed:
            self._reply(codec.encode_status(xid, kind, Status.BAD_REQUEST))

    def _serve_flows(self, requests: Iterable[codec.FlowRequest], now: float) -> None:
        counters, reply = self._flow_ids.counters, self._reply
        for xid, flow_id, cost, priority in requests:
            counter = counters.get(flow_id)
            if counter is None or cost < 1:
                gate = self._find(xid, FLOW, flow_id, cost)
                if (
                    gate is None
                    or (counter := gate.single) is None
                    or self._shadowed(xid, FLOW, gate, [(counter, cost)], now)
                ):
                    continue
            # A remembered refusal does not hold for a call that may borrow.
            remaining = MUST_ASK if priority and not counter.covers(cost, now) else counter.take(cost, now)
            if remaining != MUST_ASK:
                reply(encode_remaining(xid, FLOW, remaining))
            else:
                self._connection.pending += 1
                self._engine.ask(counter, cost, priority, self._answer_flow, xid)

    def _serve_params(self, requests: Iterable[codec.ParamRequest], now: float) -> None:
        gates, connection = self._flow_ids.param_gates, self._connection
        for xid, flow_id, cost, values in requests:
            gate = gates.get(flow_id)
            if gate is None or cost < 1 or len(values) > 1:
                self._serve_values(xid, flow_id, cost, values, now)
                continue
            value = values[0]
            meter = gate.meter_for(value) if gate.limit.exceptions else gate.meter
            if (counter := meter.counters.get(value)) is None:
                if meter.forms_crowds and meter.join_crowd(value, cost, (connection, xid), _CLIENTS):
                    connection.pending += 1
                    continue
                counter = meter.counter(value, now)
            if (remaining := counter.take(cost, now)) != MUST_ASK:
                self._reply(encode_remaining(xid, PARAM_FLOW, remaining))
            else:
                connection.pending += 1
                self._engine.ask(counter, cost, False, _answer_param, (connection, xid))

    def _serve_values(self, xid: int, flow_id: int, cost: int, values: Sequence[bytes], now: float) -> None:
        if gate := self._find(xid, PARAM_FLOW, flow_id, cost if len(values) <= MAX_VALUES_PER_CALL else 0):
            if len(values) > FEW_VALUES:
                self._connection.read_size = STOCK_FRAME_BYTES
            checks = gate.checks_for(values, cost, now)
            if not self._shadowed(xid, PARAM_FLOW, gate, checks, now):
                self._connection.pending += len(values)  # By the work that it puts before other clients'.
                if (decision := decide_at_once(checks, now)) is not None:
                    self._answer_values((xid, len(values)), decision)
                else:
                    self._engine.ask_all(checks, False, self._answer_values, (xid, len(values)))

    def _find(self, xid: int, kind: int, flow_id: int, cost: int) -> Gate | None:
        """The limit that is asked for. If there is none, the request is answered here."""
        is_valid = flow_id > 0 and cost > 0
        gate = (
            self._flow_ids.find(Kind.FLOW if kind == FLOW else Kind.PARAM_FLOW, flow_id) if is_valid else None
        )
        if gate is None:
            self._reply(
                codec.encode_status(xid, kind, Status.NO_RULE_EXISTS if is_valid else Status.BAD_REQUEST)
            )
        return gate

    def _shadowed(self, xid: int, kind: int, gate: Gate, checks: list[Check], now: float) -> bool:
        """Count and admit the request, if its rule is a shadow one."""
        if gate.limit.shadow:
            ask_in_shadow(self._engine, checks, now, lambda *_: None)
            self._reply(codec.encode_status(xid, kind, Status.OK))
        return gate.limit.shadow

    def _answer_flow(self, xid: int, decision: Decision) -> None:
        self._connection.answer(encode_decision(xid, FLOW, decision))

    def _answer_values(self, ticket: tuple[int, int], decision: Decision) -> None:
        xid, values = ticket
        if values == 1:
            _answer_param((self._connection, xid), decision)
        else:
            self._connection.pending -= values - 1
            self._connection.answer(codec.encode_verdict(xid, decision))

    def _join(self, xid: int, name: bytes) -> bytes:
        try:
            text = check_namespace(name.decode(errors="replace"))
        except ValueError:
            return codec.encode_status(xid, PING, Status.FAIL)
        if text not in self.namespaces:
            if len(self.namespaces) >= MAX_NAMESPACES_PER_CONNECTION:
                return codec.encode_status(xid, PING, Status.FAIL)
            self.namespaces.add(text)
            self._engine.namespace(text).own_clients += 1
        return codec.encode_ping(xid, self._engine.namespace(text).clients)

    def close(self) -> None:
        for name in self.namespaces:
            namespace = self._engine.namespace(name)
            namespace.own_clients -= 1
            if not namespace.own_clients and name not in self._node.books:
                del self._engine.namespaces[name]
