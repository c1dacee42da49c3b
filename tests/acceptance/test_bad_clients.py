"""Whatever a client sends, it gets a reply and harms no other."""

import contextlib
import random
import struct

import psutil
import pytest

from tests.support.documents import PER_CLIENT, flow_rule, param_rule
from tests.support.redis_server import RedisServer
from tests.support.token_server import PATIENT, TokenServer
from tests.support.wire import FLOW, PARAM_FLOW, Status, flow, frame, param

RULES = {"flow": [flow_rule(1, 1_000_000_000)], "param-flow": [param_rule(2, 1_000_000)]}
FLOOD_BYTES = 100_000_000
MAX_GROWTH_BYTES = 30_000_000


def param_with(value_count, values):
    return struct.pack(">bqii", PARAM_FLOW, 2, 1, value_count) + values


MALFORMED = {
    "unknown type": b"\x63",
    "unknown type with a body": b"\x63" + flow(1)[1:],
    "reserved type": b"\x03" + flow(1)[1:],
    "flow without a body": bytes([FLOW]),
    "flow cut short": flow(1)[:10],
    "param without a body": bytes([PARAM_FLOW]),
    "no values": param(2),
    "negative number of values": param_with(-1, b""),
    "fewer values than announced": param_with(2**31 - 1, b"\x06\x01"),
    "unknown value tag": param_with(1, b"\x2a"),
    "number cut short": param(2, 7)[:-1],
    "string cut short": param(2, "ada")[:-1],
    "string of negative length": param_with(1, struct.pack(">bi", 7, -4)),
}


@pytest.fixture(scope="module")
def server():
    with RedisServer() as redis, TokenServer("--redis", redis.url, *PATIENT, rules=RULES) as server:
        yield server
        assert "Traceback" not in server.log


def resident_bytes(server):
    return psutil.Process(server.process.pid).memory_info().rss


def flood(client, data):
    """Send `data` over and over without reading, until the server stops taking it or has had plenty."""
    client.socket.settimeout(1)
    with contextlib.suppress(TimeoutError, ConnectionError):
        for _ in range(FLOOD_BYTES // len(data)):
            client.socket.sendall(data)


@pytest.mark.parametrize("malformed", MALFORMED.values(), ids=MALFORMED)
def test_a_malformed_frame_is_a_bad_request_and_the_connection_goes_on(server, malformed):
    replies = server.connect().pipeline([flow(1), malformed, flow(1)])

    assert [reply.status for reply in replies] == [Status.OK, Status.BAD_REQUEST, Status.OK]


@pytest.mark.parametrize("payload", [b"", b"\x00\x00", b"\x00\x00\x00\x09"], ids=len)
def test_a_frame_too_short_for_a_header_is_answered_too(server, payload):
    client = server.connect()

    client.socket.sendall(struct.pack(">H", len(payload)) + payload)

    assert client.read_reply().status is Status.BAD_REQUEST
    assert client.flow(1).status is Status.OK


def test_the_longest_frame_is_read(server):
    longest = param(2, "x" * (0xFFFF - 4 - len(param(2, ""))))

    assert [reply.status for reply in server.connect().pipeline([longest, flow(1)])] == [Status.OK] * 2


def test_a_string_that_is_not_utf8_is_still_a_value(server):
    in_latin_1 = param_with(1, struct.pack(">bi", 7, 3) + "Zoë".encode("latin-1"))

    assert server.connect().ask(in_latin_1).status is Status.OK


@pytest.mark.parametrize(
    "data",
    [frame(1, flow(1)) * 5000, frame(1, param(2, "ada")) * 5000, random.Random(1).randbytes(1_000_000)],
    ids=["flow requests", "param requests", "rubbish"],
)
def test_a_client_that_never_reads_affects_no_other_and_cannot_grow_memory(server, data):
    bystander = server.connect()
    assert bystander.admitted(flow(1), 1000) == 1000
    before = resident_bytes(server)

    with server.connect() as flooder:
        flood(flooder, data)

        assert bystander.admitted(flow(1), 1000) == 1000
        assert resident_bytes(server) - before < MAX_GROWTH_BYTES


def test_clients_that_leave_mid_frame_or_before_their_replies_affect_no_other(server):
    bystander = server.connect()
    for cut in range(1, 20):
        with server.connect() as leaving:
            leaving.socket.sendall(frame(1, param(2, f"leaving-{cut}")) + frame(2, flow(1))[:cut])

    assert bystander.admitted(param(2, "staying"), 100) == 100


def test_an_unknown_flow_id_is_logged_once(server):
    for _ in range(3):
        assert server.connect().flow(987654).status is Status.NO_RULE_EXISTS

    server.wait_for_log("987654")
    assert sum("987654" in line for line in server.log.splitlines()) == 1


def test_a_per_client_rule_whose_namespace_nobody_announced_counts_one_client_and_is_logged_once(serve):
    rules = {"flow": [flow_rule(7654, 5, threshold=PER_CLIENT, durationInSec=3600)]}
    server = serve("--namespace", "shop", rules=rules)
    client = server.connect("com.example.Main")

    assert [client.admitted(flow(7654), 4) for _ in range(3)] == [4, 1, 0]

    assert server.stop() == 0
    (line,) = [line for line in server.log.splitlines() if "7654" in line]
    assert "shop" in line
