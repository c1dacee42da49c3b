"""Whatever bytes arrive, in whatever pieces, the two protocols answer alike and raise nothing."""

import json
import re
from functools import partial

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support import wire
from tests.support.documents import flow_rule, param_rule
from token_server.node.clock import ManualClock
from token_server.node.node import Node
from token_server.rules.reader import read_data
from token_server.server import sentinel_codec as codec
from token_server.server.connection import Connection
from token_server.server.door import Door
from token_server.server.flow_ids import FlowIds
from token_server.server.http import HttpService
from token_server.server.pump import Pump
from token_server.server.sentinel import SentinelSession

seeded = settings(
    derandomize=True, database=None, max_examples=200, deadline=None, suppress_health_check=list(HealthCheck)
)

PLENTY = 10**12
RULES = {
    "flow": [flow_rule(1, PLENTY), flow_rule(2, 0)],
    "param-flow": [param_rule(1, PLENTY)],
    "gw-flow": [{"resource": "shop", "count": PLENTY, "paramItem": {"parseStrategy": 3, "fieldName": "key"}}],
}
NODE = Node(None, namespace=None, timeout=1, state_dir=None, clock=ManualClock())
NODE.install("default", stored=read_data(RULES, source="rules"))
SENTINEL = partial(SentinelSession, NODE, FlowIds(NODE))
HTTP = HttpService(NODE, Pump(NODE, Door([], 1)), []).open_session


def converse(open_session, pieces):
    """Feed a new connection as the pump does, and return all that it is sent back."""
    connection = Connection(None, "127.0.0.1", open_session, set())
    with NODE.lock:
        for piece in pieces:
            if piece and not connection.closing:
                connection.session.feed(piece, NODE.clock.now())
            NODE.exchange.step()
        connection.session.close()
    assert connection.pending == 0
    return b"".join(connection.replies)


def frames_of(data):
    frames = []
    while len(data) >= 2 and len(data) >= (end := 2 + int.from_bytes(data[:2])):
        frames.append(data[2:end])
        data = data[end:]
    return frames


def check_sentinel(data, pieces):
    """Each whole frame gets one reply, with its xid, and the same status however it was cut up."""
    whole, cut = (sorted(each[:6] for each in frames_of(converse(SENTINEL, how))) for how in ([data], pieces))
    assert [reply[:4] for reply in whole] == sorted(each[:4].ljust(4, b"\0") for each in frames_of(data))
    assert cut == whole


def statuses_of(replies):
    statuses = []
    while replies:
        head, _, replies = replies.partition(b"\r\n\r\n")
        assert re.fullmatch(rb"HTTP/1\.1 [1-4]\d\d [\w ]+(\r\n[\w-]+: [ -~]+)*", head), head
        statuses.append(int(head[9:12]))
        if replies.startswith(b"{"):  # The reply to HEAD has a length and no body.
            length = int(re.search(rb"Content-Length: (\d+)", head)[1])
            json.loads(replies[:length])
            replies = replies[length:]
    return statuses


def check_http(data, pieces):
    """Replies are well formed, none is a 5xx, and they are the same however the bytes were cut up."""
    assert statuses_of(converse(HTTP, pieces)) == statuses_of(converse(HTTP, [data]))


@st.composite
def damaged(draw, originals):
    data = bytearray(draw(originals))
    for _ in range(draw(st.integers(0, 2))):
        start = draw(st.integers(0, len(data)))
        data[start : start + draw(st.integers(0, 3))] = draw(st.binary(max_size=3))
    return bytes(data)


@st.composite
def in_pieces(draw, messages):
    data = b"".join(draw(st.lists(messages, max_size=5)))
    cuts = draw(st.just(range(len(data))) | st.lists(st.integers(0, len(data)), max_size=4).map(sorted))
    return data, [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]


INT, LONG = st.integers(-(2**31), 2**31 - 1), st.integers(-(2**63), 2**63 - 1)
FLOW_ID, COUNT = st.integers(1, 3) | LONG, st.integers(0, 3) | st.integers(-(2**31), 10_000)
VALUE = st.one_of(
    st.text(max_size=8),
    st.booleans(),
    INT,
    st.floats(),
    st.builds(wire.Typed, st.just("float"), st.floats(width=32)),
    st.builds(wire.Typed, st.just("long"), LONG),
)
REQUEST = st.one_of(
    st.builds(wire.ping, st.sampled_from(["default", "other", " "])),
    st.builds(wire.flow, FLOW_ID, COUNT, st.booleans()),
    st.builds(
        lambda id_, values, count: wire.param(id_, *values, count=count), FLOW_ID, st.lists(VALUE), COUNT
    ),
)
FRAME = st.builds(wire.frame, INT, damaged(REQUEST))


@seeded
@given(in_pieces(FRAME | damaged(FRAME)))
def test_sentinel_answers_every_frame_once(stream):
    check_sentinel(*stream)


@seeded
@given(st.lists(st.tuples(INT, LONG, INT, st.booleans()), min_size=1), st.binary(max_size=21))
def test_the_bulk_decoder_reads_only_what_the_plain_one_reads_alike(flows, tail):
    data = b"".join(wire.frame(xid, wire.flow(*fields)) for xid, *fields in flows)
    assert list(codec.decode_flows(data)) == codec.decode(data).flows == flows
    if (bulk := codec.decode_flows(data + tail)) is not None:
        assert codec.decode(data + tail) == codec.Requests(flows=list(bulk))


def http_request(method, target, version, headers, body, is_chunked):
    if is_chunked:
        framing, body = b"Transfer-Encoding: chunked", b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    else:
        framing = b"Content-Length: %d" % len(body)
    return b"\r\n".join(
        [b"%b /v1/namespaces/%b %b" % (method, target, version), *headers, framing, b"", body]
    )


JSON = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5), st.lists)
CALL = st.fixed_dictionaries(
    {"resource": st.sampled_from(["rule-1", "rule-2"]) | JSON},
    optional={"count": st.integers(-1, 5) | st.floats() | st.text(max_size=2), "args": JSON, "origin": JSON},
)
TARGETS = [
    b"default/acquire",
    b"none/acquire",
    b"default/gateway?route=shop",
    b"default/gateway/routes/shop/a?key=%ff",
]
HEADERS = [
    b"Connection: close",
    b"Connection: Upgrade\r\nUpgrade: h2c",
    b"Expect: 100-continue",
    b"X-Forwarded-For: 192.0.2.1, [::1]:80",
    b"X-Forwarded-Uri: /a/../b?key=1&key=2",
    b"Cookie: a=b; c",
]
HTTP_REQUEST = st.builds(
    http_request,
    st.sampled_from([b"POST", b"GET", b"HEAD", b"CONNECT"]),
    st.sampled_from(TARGETS),
    st.sampled_from([b"HTTP/1.1", b"HTTP/1.0"]),
    st.lists(damaged(st.sampled_from(HEADERS)), max_size=3),
    damaged(CALL.map(lambda call: json.dumps(call).encode())),
    st.booleans(),
)


@seeded
@given(in_pieces(HTTP_REQUEST | damaged(HTTP_REQUEST)))
def test_http_answers_any_bytes_with_well_formed_replies(stream):
    check_http(*stream)
