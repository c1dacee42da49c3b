"""The node's time."""

import time

from token_server.store.loops import current_loop


class Clock:
    """The machine's clocks."""

    now = staticmethod(time.monotonic)

    def wall_offset(self) -> float:
        """What to add to `now()` to get epoch seconds."""
        return time.time() - time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def sleep_async(self, seconds: float) -> None:
        await current_loop().sleep(seconds)


class ManualClock(Clock):
    """A clock for tests, which moves only when told to. A call that would wait moves it instead.

    `start` is in epoch seconds.
    """

    def __init__(self, start: float = 1_800_000_000) -> None:
        self._microseconds = round(start * 1e6)

    def now(self) -> float:
        return self._microseconds / 1e6

    def advance(self, seconds: float) -> None:
        if not seconds >= 0:
            raise ValueError(f"seconds must not be negative, and is {seconds}")
        self._microseconds += round(seconds * 1e6)

    def wall_offset(self) -> float:
        return 0.0

    def sleep(self, seconds: float) -> None:
        self.advance(seconds)

    async def sleep_async(self, seconds: float) -> None:
        self.advance(seconds)
        await super().sleep_async(0)
