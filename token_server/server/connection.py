"""One client's socket, its unsent replies, and what a protocol may ask of it."""

import socket
from collections.abc import Callable
from typing import Protocol

READ_SIZE = 16 * 1024

# While a client has this much unread, or this many requests waiting for Redis, it is not read from.
MAX_UNSENT_BYTES = 64 * 1024
MAX_PENDING = 512


class Session(Protocol):
    """A protocol's state for one connection. It runs under the node's lock, and never blocks."""

    def feed(self, data: bytes, now: float) -> None:
        """Take the next bytes. Append each reply to the connection's `replies`, or count it as `pending`."""

    def close(self) -> None: ...


class _NoSession:
    def feed(self, data: bytes, now: float) -> None:
        raise AssertionError("a closed connection was read from")

    def close(self) -> None:
        raise AssertionError("a connection was closed twice")


NO_SESSION: Session = _NoSession()

SessionFactory = Callable[["Connection"], Session]


class Connection:
    __slots__ = (
        "_touched",
        "closing",
        "deadline",
        "events",
        "peer",
        "pending",
        "read_size",
        "replies",
        "session",
        "socket",
        "unsent",
    )

    def __init__(
        self, sock: socket.socket, peer: str, open_session: SessionFactory, touched: set[Connection]
    ) -> None:
        self.socket = sock
        self.peer = peer  # Its address.
        self.replies: list[bytes] = []
        self.unsent = b""
        self.read_size = READ_SIZE  # A session lowers it for a client whose bytes are much work.
        self.pending = 0  # Requests whose reply is still to come. The session counts them up.
        self.closing = False  # Read no more, and close once everything is answered.
        self.deadline: float | None = None  # When to cut it off.
        self.events = 0
        self._touched = touched
        self.session = open_session(self)

    def answer(self, reply: bytes) -> None:
        """Send the reply to a pending request."""
        self.pending -= 1
        self.replies.append(reply)
        self._touched.add(self)

    def answer_all(self, replies: list[bytes]) -> None:
        self.pending -= len(replies)
        self.replies += replies
        self._touched.add(self)

    def may_read(self) -> bool:
        return not self.closing and self.pending < MAX_PENDING and len(self.unsent) < MAX_UNSENT_BYTES
