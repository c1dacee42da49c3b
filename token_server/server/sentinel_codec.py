"""Sentinel's cluster protocol, from bytes to requests and from replies to bytes. Sockets are the caller's job."""

import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from token_server.engine.decision import Decision
from token_server.rules.values import float32_text, value_text

PING, FLOW, PARAM_FLOW = 0, 1, 2
MAX_INT = 2**31 - 1


class Status(IntEnum):
    OK = 0
    BLOCKED = 1
    SHOULD_WAIT = 2
    NO_RULE_EXISTS = 3
    FAIL = -1
    BAD_REQUEST = -4


FlowRequest = tuple[int, int, int, bool]  # xid, flowId, count, prioritized
ParamRequest = tuple[int, int, int, Sequence[bytes]]  # xid, flowId, count, each value's text

_LENGTH = struct.Struct(">H")
_INT = struct.Struct(">i")
_HEADER = struct.Struct(">iB")
_FLOW_FRAME = struct.Struct(">2xixqi?")
_FLOW_BODY = struct.Struct(">qi")
_PARAM_BODY = struct.Struct(">qii")
# A PARAM_FLOW frame up to the bytes of its first value, if that is text.
_TEXT_FRAME = struct.Struct(">HiBqiiBI")
_TEXT_TAG = 7
_SCALARS = {tag: struct.Struct(f">{code}") for tag, code in enumerate("iqbdfh?")}
_FLOAT_TAG = 4

_BARE_REPLY = struct.Struct(">HiBb")
_PING_REPLY = struct.Struct(">HiBbi")
_TOKEN_REPLY = struct.Struct(">HiBbii")
_TOKEN_LENGTH = _TOKEN_REPLY.size - _LENGTH.size
_pack_token = _TOKEN_REPLY.pack
_OK, _BLOCKED = Status.OK.value, Status.BLOCKED.value  # Plain numbers pack faster.


@dataclass(slots=True)
class Requests:
    """Replies are matched by xid, so requests of different types need not keep their order."""

    flows: list[FlowRequest] = field(default_factory=list)
    params: list[ParamRequest] = field(default_factory=list)
    pings: list[tuple[int, bytes]] = field(default_factory=list)
    malformed: list[tuple[int, int]] = field(default_factory=list)  # xid and type
    rest: bytes = b""  # The start of an unfinished frame, so never more than 64 KiB.


def decode_flows(data: bytes) -> Iterable[FlowRequest] | None:
    """Decode `data` in bulk, if it is nothing but whole FLOW frames."""
    size = _FLOW_FRAME.size
    if len(data) == size:
        is_flow = data[1] == size - 2 and data[6] == FLOW and not data[0]
        return (_FLOW_FRAME.unpack(data),) if is_flow else None
    count = len(data) // size
    if data[::size] == bytes(count) and data[1::size] == b"\x12" * count and data[6::size] == b"\x01" * count:
        return _FLOW_FRAME.iter_unpack(data)
    return None


def decode(data: bytes) -> Requests:
    requests = Requests()
    start, size, header = 0, len(data), _TEXT_FRAME.size
    unpack, add = _TEXT_FRAME.unpack_from, requests.params.append
    while start + 2 <= size:
        # Nearly every frame that is not FLOW holds one text, and is read in one step.
        if start + header <= size:
            length, xid, kind, flow_id, count, values, tag, text_length = unpack(data, start)
            if kind == PARAM_FLOW and values == 1 and tag == _TEXT_TAG and length + 2 == header + text_length:
                text, end = start + header, start + length + 2
                if end <= size:
                    add((xid, flow_id, count, (data[text:end],)))
                    start = end
                    continue
        end = start + 2 + _LENGTH.unpack_from(data, start)[0]
        if end > size:
            break
        _decode_payload(data[start + 2 : end], requests)
        start = end
    requests.rest = data[start:]
    return requests


def _decode_payload(payload: bytes, requests: Requests) -> None:
    xid, kind = _HEADER.unpack_from(payload.ljust(_HEADER.size, b"\0"))
    body = payload[_HEADER.size :]
    try:
        if kind == FLOW and len(body) - _FLOW_BODY.size in (0, 1):
            flow_id, count = _FLOW_BODY.unpack_from(body)
            requests.flows.append((xid, flow_id, count, any(body[_FLOW_BODY.size :])))
        elif kind == PARAM_FLOW:
            flow_id, count, values = _PARAM_BODY.unpack_from(body)
            requests.params.append((xid, flow_id, count, _decode_values(body, _PARAM_BODY.size, values)))
        elif kind == PING and len(payload) >= _HEADER.size:
            if body and _INT.unpack_from(body)[0] != len(body) - _INT.size:
                raise ValueError("the namespace's length is wrong")
            requests.pings.append((xid, body[_INT.size :]))
        else:
            requests.malformed.append((xid, kind))
    except struct.error, ValueError, LookupError:
        requests.malformed.append((xid, kind))


def _decode_values(body: bytes, start: int, count: int) -> list[bytes]:
    values = []
    for _ in range(count):
        tag, start = body[start], start + 1
        if tag == _TEXT_TAG:
            (length,) = _INT.unpack_from(body, start)
            if length < 0:
                raise ValueError("a negative length")
            start += _INT.size + length
            values.append(body[start - length : start])
        else:
            (value,) = _SCALARS[tag].unpack_from(body, start)
            start += _SCALARS[tag].size
            values.append((float32_text(value) if tag == _FLOAT_TAG else value_text(value)).encode())
    if not values or start != len(body):
        raise ValueError("the values do not fill the frame")
    return values


def encode_ping(xid: int, connections: int) -> bytes:
    return _PING_REPLY.pack(_PING_REPLY.size - _LENGTH.size, xid, PING, Status.OK, connections)


def encode_status(xid: int, kind: int, status: Status) -> bytes:
    """A reply that says nothing more. The client needs a body of the usual size even so."""
    if kind in (FLOW, PARAM_FLOW):
        return _pack_token(_TOKEN_LENGTH, xid, kind, status, 0, 0)
    return _BARE_REPLY.pack(_BARE_REPLY.size - _LENGTH.size, xid, kind, status)


def encode_remaining(xid: int, kind: int, remaining: int) -> bytes:
    """OK, or BLOCKED if `remaining` is negative."""
    if remaining < 0:
        return _pack_token(_TOKEN_LENGTH, xid, kind, _BLOCKED, 0, 0)
    return _pack_token(_TOKEN_LENGTH, xid, kind, _OK, remaining if remaining < MAX_INT else MAX_INT, 0)


def encode_decision(xid: int, kind: int, decision: Decision) -> bytes:
    if decision.wait:
        wait_ms = min(MAX_INT, math.ceil(decision.wait * 1000))
        return _pack_token(_TOKEN_LENGTH, xid, kind, Status.SHOULD_WAIT, 0, wait_ms)
    return encode_remaining(xid, kind, (decision.remaining or 0) if decision.allowed else -1)


def encode_verdict(xid: int, decision: Decision) -> bytes:
    """The reply about several values, which have no one remainder."""
    if decision.allowed:
        return _pack_token(_TOKEN_LENGTH, xid, PARAM_FLOW, _OK, -1, 0)
    return encode_status(xid, PARAM_FLOW, Status.BLOCKED)
