"""Where the current call chain began, and for whom. It travels with the task or thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar


class Frame:
    """Makes itself the current one, until `leave`."""

    __slots__ = ("_abandoned", "_outer", "entrance", "origin")

    def __init__(self, entrance: str | None, origin: str | None) -> None:
        self.entrance = entrance
        self.origin = origin
        self._abandoned = False
        self._outer = outer = current()
        if outer is not None:
            outer._outer = _live(outer._outer)
        _current.set(self)

    def leave(self) -> None:
        if _current.get() is self:
            _current.set(self._outer)
        else:
            # Interleaved generators end out of turn, and frameworks end a call in another context than
            # it began in. Either way its origin must not pass to later calls.
            self._abandoned = True


_current: ContextVar[Frame | None] = ContextVar("token_server.chain", default=None)


def _live(frame: Frame | None) -> Frame | None:
    while frame is not None and frame._abandoned:
        frame = frame._outer
    return frame


def current() -> Frame | None:
    frame = _current.get()
    return frame and _live(frame)


def origin_or_current(origin: str | None) -> str | None:
    return frame.origin if origin is None and (frame := current()) else origin


@contextmanager
def call_context(entrance: str | None = None, *, origin: str | None = None) -> Iterator[None]:
    """Name the entrance that chain rules match, or the origin that `limitApp` matches, for the calls inside."""
    outer = current()
    frame = Frame(entrance or outer.entrance, origin or outer.origin) if outer else Frame(entrance, origin)
    try:
        yield
    finally:
        frame.leave()
