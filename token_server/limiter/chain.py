"""Where the current call chain began, and for whom. It travels with the task or thread."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

current: ContextVar[tuple[str | None, str | None]] = ContextVar("token_server.chain", default=(None, None))


@contextmanager
def call_context(entrance: str | None = None, *, origin: str | None = None) -> Iterator[None]:
    """Name the entrance that chain rules match, or the origin that `limitApp` matches, for the calls inside."""
    outer = current.get()
    current.set((entrance or outer[0], origin or outer[1]))
    try:
        yield
    finally:
        current.set(outer)
