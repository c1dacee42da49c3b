"""A blocking client of Sentinel's token protocol. It shares no code with the server that it tests."""

import enum
import itertools
import socket
import struct
from typing import NamedTuple

from tests.support.programs import LOOPBACK

PING, FLOW, PARAM_FLOW = 0, 1, 2
STRING_TAG = 7
JAVA_TYPES = {
    "int": (0, "i"),
    "long": (1, "q"),
    "byte": (2, "b"),
    "double": (3, "d"),
    "float": (4, "f"),
    "short": (5, "h"),
    "boolean": (6, "?"),
}
MAX_IN_FLIGHT = 500  # Few enough that neither side's socket buffer fills while the other writes.


class Status(enum.IntEnum):
    BAD_REQUEST = -4
    TOO_MANY_REQUEST = -2
    FAIL = -1
    OK = 0
    BLOCKED = 1
    SHOULD_WAIT = 2
    NO_RULE_EXISTS = 3


class Typed(NamedTuple):
    """A parameter value of a named Java type, such as `Typed("long", 7)`."""

    java_type: str
    value: object


class Reply(NamedTuple):
    xid: int
    type: int
    status: Status
    body: bytes

    @property
    def connections(self):
        return struct.unpack(">i", self.body)[0]

    @property
    def remaining(self):
        return struct.unpack(">ii", self.body)[0]

    @property
    def wait_ms(self):
        return struct.unpack(">ii", self.body)[1]


def encode_value(value):
    if isinstance(value, str):
        return struct.pack(">bi", STRING_TAG, len(value.encode())) + value.encode()
    if not isinstance(value, Typed):
        value = Typed({bool: "boolean", int: "int", float: "double"}[type(value)], value)
    tag, layout = JAVA_TYPES[value.java_type]
    return struct.pack(">b" + layout, tag, value.value)


def ping(namespace):
    """Like `flow` and `param`, return a request: a frame's payload without its xid."""
    return struct.pack(">bi", PING, len(namespace.encode())) + namespace.encode()


def flow(flow_id, count=1, prioritized=False):
    return struct.pack(">bqi?", FLOW, flow_id, count, prioritized)


def param(flow_id, *values, count=1):
    return struct.pack(">bqii", PARAM_FLOW, flow_id, count, len(values)) + b"".join(map(encode_value, values))


def frame(xid, request):
    return struct.pack(">Hi", 4 + len(request), xid) + request


class WireClient:
    def __init__(self, port, timeout=30):
        self.socket = socket.create_connection((LOOPBACK, port), timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._incoming = self.socket.makefile("rb")
        self._xids = itertools.count(1)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._incoming.close()
        self.socket.close()

    def ping(self, namespace):
        return self.ask(ping(namespace))

    def flow(self, flow_id, count=1, prioritized=False):
        return self.ask(flow(flow_id, count, prioritized))

    def param(self, flow_id, *values, count=1):
        return self.ask(param(flow_id, *values, count=count))

    def admitted(self, request, times):
        """Send a request many times, and return how often it was admitted. The rest must be BLOCKED."""
        statuses = [reply.status for reply in self.pipeline([request] * times)]
        assert set(statuses) <= {Status.OK, Status.BLOCKED}, set(statuses)
        return statuses.count(Status.OK)

    def knows(self, flow_id):
        """Say whether the server has this flow rule, by asking for more than it could admit."""
        return self.flow(flow_id, count=2**31 - 1).status is not Status.NO_RULE_EXISTS

    def ask(self, request):
        return self.pipeline([request])[0]

    def pipeline(self, requests):
        """Send requests without waiting for each reply, and return the replies in the requests' order."""
        requests, replies = iter(requests), []
        while batch := list(itertools.islice(requests, MAX_IN_FLIGHT)):
            replies += self.collect(self.send(batch))
        return replies

    def send(self, requests):
        """Write requests in one go, and return their xids."""
        frames = {(xid := next(self._xids)): frame(xid, request) for request in requests}
        self.socket.sendall(b"".join(frames.values()))
        return list(frames)

    def collect(self, xids):
        """Read exactly one reply to each of `xids`."""
        replies = {reply.xid: reply for reply in [self.read_reply() for _ in xids]}
        assert replies.keys() == set(xids), f"asked {xids}, but was answered {list(replies)}"
        return [replies[xid] for xid in xids]

    def read_reply(self):
        payload = self.read_frame()[2:]
        xid, kind, status = struct.unpack_from(">ibb", payload)
        return Reply(xid, kind, Status(status), payload[6:])

    def read_frame(self):
        """Return the next frame's bytes, length prefix included."""
        prefix = self._read(2)
        return prefix + self._read(int.from_bytes(prefix))

    def _read(self, size):
        data = self._incoming.read(size)
        if len(data) < size:
            raise ConnectionError("the server closed the connection")
        return data
