"""HTTP's framing on one connection, with no socket and the time passed in."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from token_server.gateway.responses import Response
from token_server.server.connection import MAX_PENDING, Connection
from token_server.server.http_session import IDLE_SECONDS, REQUEST_SECONDS, HttpSession, encode

POST = b"POST /a HTTP/1.1\r\nContent-Length: 4\r\n\r\nbody"
CHUNKED = b"POST /a HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


def echo(_session, message, _now):
    return encode(Response(200, (), message.target + b"=" + message.body))


def connect():
    return Connection(None, "127.0.0.1", lambda connection: HttpSession(connection, echo, 0.0), set())


def fed(data, size):
    connection = connect()
    for start in range(0, len(data), size):
        if not connection.closing:
            connection.session.feed(data[start : start + size], 0.0)
    return connection


def ok(body, header=b""):
    return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n%b\r\n%b" % (len(body), header, body)


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    ("data", "replies", "closes"),
    [
        (POST * 2, [ok(b"/a=body")] * 2, False),
        (CHUNKED + b"2\r\nbo\r\n2\r\ndy\r\n0\r\n\r\n", [ok(b"/a=body")], False),
        (b"HEAD /a HTTP/1.1\r\n\r\n" + POST, [ok(b"/a=")[:-3], ok(b"/a=body")], False),
        (b"GET /a HTTP/1.0\r\n\r\n" + POST, [ok(b"/a=", b"Connection: close\r\n")], True),
        (
            b"GET /a HTTP/1.0\r\nConnection: keep-alive\r\n\r\n",
            [ok(b"/a=", b"Connection: keep-alive\r\n")],
            False,
        ),
        (
            POST.replace(b"Content", b"Connection: Upgrade\r\nUpgrade: h2c\r\nContent") + POST,
            [ok(b"/a=body")] * 2,
            False,
        ),
        (
            POST.replace(b"Content", b"Expect: 100-continue\r\nContent"),
            [b"HTTP/1.1 100 Continue\r\n\r\n", ok(b"/a=body")],
            False,
        ),
    ],
)
def test_requests_are_answered_alike_whole_or_a_byte_at_a_time(data, replies, closes, size):
    connection = fed(data, size)
    assert (connection.replies, connection.closing, connection.pending) == (replies, closes, 0)


@pytest.mark.parametrize(
    ("data", "status"),
    [
        (b"\x00\x12not http", b"400"),
        (POST.replace(b"Content", b"Transfer-Encoding: chunked\r\nContent"), b"400"),
        (b"POST /a HTTP/1.1\r\nContent-Length: 65537\r\n\r\n", b"413"),
        (CHUNKED + b"400\r\n%b\r\n" % bytes(1024) * 65, b"413"),
        (CHUNKED + b"1;" + b"x" * 200_000, b"413"),
        (b"GET /" + b"a" * 100_000, b"431"),
        (b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 20_000 + b"\r\n", b"431"),
    ],
    ids=range(7),
)
def test_a_bad_request_gets_the_connections_last_reply(data, status):
    connection = fed(POST + data + POST, 16_384)
    assert [reply[9:12] for reply in connection.replies] == [b"200", status]
    assert b"Connection: close" in connection.replies[1]
    assert connection.deadline <= REQUEST_SECONDS


def test_a_long_pipeline_is_not_an_oversized_request():
    assert fed(POST * 10_000, 16_384).replies == [ok(b"/a=body")] * 10_000


def test_a_trickle_does_not_put_off_a_requests_deadline():
    connection = connect()
    assert connection.deadline == REQUEST_SECONDS
    connection.session.feed(POST, 1.0)
    assert connection.deadline == 1 + IDLE_SECONDS
    for second, byte in enumerate(POST[:-1], 50):
        connection.session.feed(bytes([byte]), second)
    assert connection.deadline == 50 + REQUEST_SECONDS
    connection.session.feed(POST[-1:] + POST[:2], 100.0)
    assert connection.deadline == 100 + REQUEST_SECONDS


PIECES = [
    POST,
    CHUNKED,
    b"CONNECT a:1 HTTP/1.1\r\n",
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    b"GET /a HTTP/1.1\r\n",
    b"\r\n",
    b"0\r\n",
    b"Upgrade: a\r\n",
    b"Connection: upgrade\r\n",
    b"Content-Length: 00001 \r\n",
]


@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=4)), st.integers(1, 200))
def test_any_bytes_get_only_whole_replies(pieces, size):
    connection = fed(b"".join(pieces), size)
    assert connection.pending == 0
    assert all(re.match(rb"HTTP/1\.1 (200|400) ", reply) for reply in connection.replies)


def test_a_client_is_not_read_from_while_its_heavy_request_waits():
    connection = connect()
    turn = connection.session.defer(MAX_PENDING)
    assert not connection.may_read()
    connection.session.finish(turn, ok(b""))
    assert (connection.pending, connection.replies) == (0, [ok(b"")])
