"""A running server answers each request as Sentinel's own does, with Redis and without."""

import contextlib
import itertools
import struct
import time

import pytest

from tests.support.documents import flow_rule, param_rule
from tests.support.programs import wait_until
from tests.support.redis_server import RedisServer
from tests.support.token_server import PATIENT, TokenServer
from tests.support.wire import PING, Status, Typed, flow, frame, param, ping

OK, BLOCKED, NO_RULE, BAD = Status.OK, Status.BLOCKED, Status.NO_RULE_EXISTS, Status.BAD_REQUEST
HOURLY = {"durationInSec": 3600}
BEYOND_A_DOUBLE = 2**62 + 1
BORROWERS = range(100, 110)

# The value as a client sends it, and the object and classType of the exception that it must match.
TYPED_VALUES = [
    (Typed("int", -(2**31)), "-2147483648", "int"),
    (Typed("long", BEYOND_A_DOUBLE), str(BEYOND_A_DOUBLE), "java.lang.Long"),
    (Typed("byte", -128), "-128", "byte"),
    (Typed("short", 31000), "31000", "short"),
    (Typed("double", -0.125), "-0.125", "double"),
    (Typed("float", 0.3), "0.3", "float"),
    (Typed("boolean", False), "false", "boolean"),
    ("gold", "gold", "java.lang.String"),
    ("größe-日本-🙂", "größe-日本-🙂", "java.lang.String"),
]
EXCEPTIONS = [
    {"object": text, "classType": class_type, "count": 100 + position}
    for position, (_, text, class_type) in enumerate(TYPED_VALUES)
]
RULES = {
    "flow": [
        flow_rule(1, 6, **HOURLY),
        flow_rule(2, 8, **HOURLY),
        flow_rule(3, 0),
        flow_rule(4, 12, **HOURLY),
        flow_rule(5, 2, **HOURLY),
        flow_rule(6, 300, **HOURLY),
        flow_rule(7, 4, **HOURLY),
        flow_rule(8, 20),
        flow_rule(BEYOND_A_DOUBLE, 3, **HOURLY),
        *(flow_rule(flow_id, 10, durationInSec=3) for flow_id in BORROWERS),
    ],
    "param-flow": [
        param_rule(7, 40, **HOURLY),
        param_rule(21, 3, **HOURLY),
        param_rule(22, 1, paramFlowItemList=EXCEPTIONS, **HOURLY),
    ],
}


@pytest.fixture(scope="module", params=["redis", "memory"])
def server(request):
    """One server for the module, so each test keeps to flowIds or values of its own."""
    with contextlib.ExitStack() as stack:
        store = ["--redis", stack.enter_context(RedisServer()).url] if request.param == "redis" else []
        yield stack.enter_context(TokenServer(*store, *PATIENT, rules=RULES))


@pytest.fixture
def client(server):
    with server.connect() as client:
        yield client


def answers(client, *requests):
    replies = client.pipeline(requests)
    assert [reply.wait_ms for reply in replies] == [0] * len(requests)
    return [(reply.status, reply.remaining) for reply in replies]


def test_replies_have_exactly_the_bytes_that_the_stock_client_reads(client):
    def exchange(xid, request):
        client.socket.sendall(frame(xid, request))
        return client.read_frame()

    assert exchange(0, ping("bytes")) == bytes.fromhex("000a 00000000 00 00 00000001")
    assert exchange(999_999_999, flow(6, 44)) == bytes.fromhex("000e 3b9ac9ff 01 00 00000100 00000000")
    assert exchange(258, param(21, "bytes")) == bytes.fromhex("000e 00000102 02 00 00000002 00000000")
    assert exchange(-2, flow(6, -1)) == bytes.fromhex("000e fffffffe 01 fc 00000000 00000000")


def test_a_ping_counts_each_connection_of_its_namespace_once(server, client):
    assert [client.ping("pinged").connections for _ in range(2)] == [1, 1]
    assert server.connect().ping("pinged").connections == 2
    assert server.connect().ping("elsewhere").connections == 1


@pytest.mark.parametrize("blank", [ping(""), ping("  "), bytes([PING])], ids=["empty", "spaces", "no body"])
def test_a_ping_without_a_namespace_fails_with_no_body(client, blank):
    assert client.ask(blank)[1:] == (PING, Status.FAIL, b"")


def test_remaining_counts_down_and_a_refusal_takes_nothing(client):
    replies = answers(client, flow(1), flow(1, 3), flow(1, 3), flow(1, 2), flow(1))

    assert replies == [(OK, 5), (OK, 2), (BLOCKED, 0), (OK, 0), (BLOCKED, 0)]


def test_a_plain_rule_counts_by_the_second_and_refills(client):
    assert answers(client, flow(8, 15), flow(8, 15)) == [(OK, 5), (BLOCKED, 0)]
    wait_until(lambda: client.flow(8, 20).status is OK)


def test_the_priority_byte_is_optional(client):
    assert answers(client, flow(2)[:-1], flow(2, prioritized=True)) == [(OK, 7), (OK, 6)]


def test_a_count_of_zero_refuses_everything(client):
    assert answers(client, flow(3), flow(3, prioritized=True)) == [(BLOCKED, 0)] * 2


def test_a_flow_id_keeps_all_64_bits(client):
    assert answers(client, flow(BEYOND_A_DOUBLE - 1), flow(BEYOND_A_DOUBLE)) == [(NO_RULE, 0), (OK, 2)]


def test_flow_and_param_ids_are_separate(client):
    replies = answers(client, flow(7), param(7, "x"), flow(21), param(4, "x"), flow(404), param(404, "x"))

    assert replies == [(OK, 3), (OK, 39)] + [(NO_RULE, 0)] * 4


@pytest.mark.parametrize(("flow_id", "count"), [(0, 1), (-7, 1), (7, 0), (7, -3), (404, 0)])
def test_an_id_or_count_below_one_is_a_bad_request(client, flow_id, count):
    assert answers(client, flow(flow_id, count), param(flow_id, "x", count=count)) == [(BAD, 0)] * 2


def test_every_java_type_finds_its_exception(client):
    requests = [param(22, value) for value, _, _ in TYPED_VALUES]

    assert answers(client, *requests) == [(OK, item["count"] - 1) for item in EXCEPTIONS]


def test_each_value_has_a_counter_of_its_own(client):
    replies = answers(client, param(21, "a", count=3), param(21, "a"), param(21, "b"), param(21, ""))

    assert replies == [(OK, 0), (BLOCKED, 0), (OK, 2), (OK, 2)]


def test_values_compare_by_their_text(client):
    requests = [param(21, value) for value in (Typed("int", 5), Typed("long", 5), "5", Typed("byte", 5))]

    assert answers(client, *requests) == [(OK, 2), (OK, 1), (OK, 0), (BLOCKED, 0)]


def test_several_values_are_charged_all_or_none(client):
    assert answers(client, param(21, "c", 77, count=2), param(21, 77)) == [(OK, -1), (OK, 0)]
    assert answers(client, param(21, "c", 77), param(21, "c")) == [(BLOCKED, 0), (OK, 0)]


def test_a_value_repeated_in_one_request_cannot_pass_its_limit(client):
    assert answers(client, param(21, *["d"] * 4), param(21, "d", count=3)) == [(BLOCKED, 0), (OK, 0)]


def test_priority_does_not_borrow_from_a_bucket_that_is_far_off(client):
    assert answers(client, flow(5, 2), flow(5, prioritized=True)) == [(OK, 0), (BLOCKED, 0)]


def test_a_prioritized_request_borrows_from_the_next_bucket(client):
    for flow_id in BORROWERS:  # A stalled machine can miss the one bucket in which borrowing is possible.
        assert client.flow(flow_id, 10).status is OK
        while (reply := client.flow(flow_id, 3, prioritized=True)).status is BLOCKED:
            time.sleep(0.02)
        if reply.status is not OK:
            break

    assert (reply.status, reply.remaining) == (Status.SHOULD_WAIT, 0)
    assert 0 < reply.wait_ms <= 300
    time.sleep(reply.wait_ms / 1000 + 0.01)
    assert client.admitted(flow(flow_id), 20) == 7


def test_frames_may_be_split_at_any_byte(client):
    requests = [ping("split"), flow(4), param(21, "split", 1.5), flow(404)]
    for byte in b"".join(itertools.starmap(frame, enumerate(requests))):
        client.socket.sendall(struct.pack("B", byte))
        time.sleep(0.001)

    assert [reply.status for reply in client.collect([0, 1, 2, 3])] == [OK, OK, OK, NO_RULE]
