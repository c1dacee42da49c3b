"""Speak HTTP/1.1 on one connection: whole requests in, replies out in the order of their requests."""

from collections import deque
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

from httptools import HttpParserCallbackError, HttpParserError, HttpParserUpgrade, HttpRequestParser

from token_server.gateway.responses import Response, problem
from token_server.server.connection import Connection

MAX_HEAD_BYTES = MAX_BODY_BYTES = 64 * 1024
REQUEST_SECONDS = 10.0  # From a request's first byte to its last.
IDLE_SECONDS = 120.0  # Longer than proxies keep an idle connection, so that it is they who close it.
DRAIN_SECONDS = 1.0
SMALL_READ_BYTES = 1024

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n" for status in HTTPStatus}
_HEEDED_NAME_LENGTHS = (len("expect"), len("content-length"))
_CLOSE, _KEEP_ALIVE = b"Connection: close\r\n", b"Connection: keep-alive\r\n"
_HEAD_TOO_LARGE = problem(431, f"the request line and headers are over {MAX_HEAD_BYTES} bytes")
_BODY_TOO_LARGE = problem(413, f"the body is over {MAX_BODY_BYTES} bytes")


def encode(response: Response) -> bytes:
    lines = "".join([f"{name}: {value}\r\n" for name, value in response.all_headers()])
    return f"{_STATUS_LINES[response.status]}{lines}\r\n".encode() + response.body


class Message(NamedTuple):
    method: bytes
    target: bytes
    headers: list[tuple[bytes, bytes]]
    body: bytes


class Turn:
    """A request's place in the order of replies."""

    __slots__ = ("bodiless", "connection_header", "reply", "weight")

    def __init__(self, connection_header: bytes, bodiless: bool, weight: int) -> None:
        self.connection_header = connection_header
        self.bodiless = bodiless
        self.weight = weight
        self.reply: bytes | None = None


class _Stop(Exception):
    """Leaves the parser, once the connection's last reply is settled."""


class HttpSession:
    """`handle` returns a request's encoded reply, or None once it has called `defer`."""

    def __init__(
        self,
        connection: Connection,
        handle: Callable[[HttpSession, Message, float], bytes | None],
        now: float,
    ) -> None:
        self.peer = connection.peer
        self._connection = connection
        self._handle = handle
        self._parser: HttpRequestParser | None = HttpRequestParser(self)
        self._turns: deque[Turn] = deque()
        self._now = self._held_until = now
        self._target = self._body = self._connection_header = self._head_to_reread = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._bodiless = self._in_body = False
        self._unfinished_bytes = 0
        self._began_at: float | None = now  # Of the request that is being received.
        connection.deadline = now + REQUEST_SECONDS

    def feed(self, data: bytes, now: float) -> None:
        if self._began_at is None:
            self._began_at = now
        self._now = now
        self._unfinished_bytes += len(data)
        while data and self._parser is not None:
            data = self._parse(self._parser, data)
        if self._parser is None:
            return
        if self._began_at is None:
            self._connection.deadline = max(now, self._held_until) + IDLE_SECONDS
            return
        self._connection.deadline = max(self._began_at, self._held_until) + REQUEST_SECONDS
        if self._unfinished_bytes > MAX_HEAD_BYTES + (MAX_BODY_BYTES if self._in_body else 0):
            self._cut_off(_BODY_TOO_LARGE if self._in_body else _HEAD_TOO_LARGE)

    def _parse(self, parser: HttpRequestParser, data: bytes) -> bytes:
        """Return what is still to be parsed."""
        try:
            parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            # Java's client offers HTTP/2 with every first request. The parser then skips the body.
            self._parser = HttpRequestParser(self)
            return self._head_to_reread + data[upgrade.args[0] :]
        except HttpParserCallbackError as error:
            if not isinstance(error.__context__, _Stop):
                raise
        except HttpParserError as error:
            self._cut_off(problem(400, f"this is not HTTP/1.1: {error}"))
            self._connection.closing = True
        return b""

    def on_message_begin(self) -> None:
        if self._began_at is None:  # It follows another in the same read.
            self._began_at = self._now

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._in_body:  # A trailer is no header.
            self._headers.append((name, value))

    def on_headers_complete(self) -> None:
        self._in_body = True
        if self._unfinished_bytes > MAX_HEAD_BYTES:
            self._cut_off(_HEAD_TOO_LARGE)
            raise _Stop
        for name, value in self._headers:
            # Rules out nearly all at little cost: a length of under five digits is within the limit.
            if len(value) > 4 and len(name) in _HEEDED_NAME_LENGTHS:
                self._heed(name.lower(), value.strip().lower())

    def _heed(self, name: bytes, value: bytes) -> None:
        if name == b"content-length" and int(value.lstrip(b"0") or 0) > MAX_BODY_BYTES:
            self._cut_off(_BODY_TOO_LARGE)
            raise _Stop
        if name == b"expect" and value == b"100-continue":
            self._connection_header, self._bodiless = b"", False
            self.finish(self.defer(), b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, part: bytes) -> None:
        self._body += part
        if len(self._body) > MAX_BODY_BYTES:
            self._cut_off(_BODY_TOO_LARGE)
            raise _Stop

    def on_message_complete(self) -> None:
        parser = self._parser
        assert parser is not None
        message = tuple.__new__(Message, (parser.get_method(), self._target, self._headers, self._body))
        self._target, self._headers, self._body, self._in_body = b"", [], b"", False
        if parser.should_upgrade() and message.method != b"CONNECT":
            self._head_to_reread = _without_upgrade(message)
            return
        self._began_at, self._unfinished_bytes = None, 0
        self._bodiless = message.method == b"HEAD"
        if not parser.should_keep_alive() or message.method == b"CONNECT":
            self._connection_header = _CLOSE
        else:
            self._connection_header = _KEEP_ALIVE if parser.get_http_version() == "1.0" else b""
        if (reply := self._handle(self, message, self._now)) is not None:
            if self._turns or self._connection_header or self._bodiless:
                self.finish(self.defer(), reply)
            else:
                self._connection.replies.append(reply)
        if self._connection_header is _CLOSE:
            self._parser, self._connection.closing = None, True
            self._connection.deadline = max(self._now, self._held_until) + IDLE_SECONDS
            raise _Stop

    def defer(self, weight: int = 1) -> Turn:
        """Keep the current request's place, until `finish` is given its reply.

        It counts as `weight` pending requests, by the work that it puts before other clients'.
        """
        self._connection.pending += weight
        self._turns.append(turn := Turn(self._connection_header, self._bodiless, weight))
        return turn

    def read_less(self) -> None:
        """This client's bytes are much work, so others get a turn sooner."""
        self._connection.read_size = SMALL_READ_BYTES

    def finish(self, turn: Turn, reply: bytes) -> None:
        if turn.connection_header or turn.bodiless:
            head, _, body = reply.partition(b"\r\n\r\n")
            reply = b"%b\r\n%b\r\n%b" % (head, turn.connection_header, b"" if turn.bodiless else body)
        self._connection.pending -= turn.weight - 1
        turn.reply, turns = reply, self._turns
        while turns and (ready := turns[0].reply) is not None:
            turns.popleft()
            self._connection.answer(ready)

    def hold_open(self, until: float) -> None:
        """A reply is being held back, so the wait is not the client's fault."""
        self._held_until = max(self._held_until, until)
        self._connection.deadline = max(self._connection.deadline or 0, until + REQUEST_SECONDS)

    def _cut_off(self, response: Response) -> None:
        # What still arrives is read and dropped for a moment, as closing at once could destroy the reply.
        self._parser, self._connection_header, self._bodiless = None, _CLOSE, False
        self._connection.deadline = max(self._now, self._held_until) + DRAIN_SECONDS
        self.finish(self.defer(), encode(response))

    def close(self) -> None:
        self._parser = None  # It refers back to this session.


def _without_upgrade(message: Message) -> bytes:
    kept = [
        b"%b: %b\r\n" % each for each in message.headers if each[0].lower() not in (b"upgrade", b"expect")
    ]
    return b"%b %b HTTP/1.1\r\n%b\r\n" % (message.method, message.target, b"".join(kept))
