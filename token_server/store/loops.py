"""Wait for a decision inside asyncio or trio, without blocking the loop."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol

import sniffio

from token_server.store.exchange import Exchange, Pending

Callback = Callable[[], None]


class Loop(Protocol):
    """The little that the driver needs of an event loop."""

    def is_current(self) -> bool: ...

    def signal(self) -> tuple[Callable[[], Awaitable[object]], Callback]:
        """A function that waits, and the function that ends the wait."""

    def call_from_thread(self, callback: Callback) -> None: ...

    def watch(self, fd: int, on_readable: Callback, seconds: float, on_end: Callback) -> None:
        """For `seconds`, call `on_readable` whenever `fd` is. Then call `on_end`."""

    async def sleep(self, seconds: float) -> None: ...


class _Asyncio:
    def __init__(self) -> None:
        import asyncio

        self._asyncio = asyncio
        self._loop = asyncio.get_running_loop()

    def is_current(self) -> bool:
        return self._asyncio._get_running_loop() is self._loop

    def signal(self) -> tuple[Callable[[], Awaitable[object]], Callback]:
        future = self._loop.create_future()

        def end() -> None:
            if not future.done():
                future.set_result(None)

        return lambda: future, end

    def call_from_thread(self, callback: Callback) -> None:
        self._loop.call_soon_threadsafe(callback)

    def watch(self, fd: int, on_readable: Callback, seconds: float, on_end: Callback) -> None:
        def end() -> None:
            self._loop.remove_reader(fd)
            on_end()

        self._loop.add_reader(fd, on_readable)
        self._loop.call_later(seconds, end)

    async def sleep(self, seconds: float) -> None:
        await self._asyncio.sleep(seconds)


class _Trio:
    def __init__(self) -> None:
        import trio

        self._trio = trio
        self._token = trio.lowlevel.current_trio_token()

    def is_current(self) -> bool:
        lowlevel = self._trio.lowlevel
        return lowlevel.in_trio_task() and lowlevel.current_trio_token() is self._token

    def signal(self) -> tuple[Callable[[], Awaitable[object]], Callback]:
        event = self._trio.Event()
        return event.wait, event.set

    def call_from_thread(self, callback: Callback) -> None:
        self._token.run_sync_soon(callback)

    def watch(self, fd: int, on_readable: Callback, seconds: float, on_end: Callback) -> None:
        async def watch() -> None:
            with self._trio.move_on_after(seconds):
                while True:
                    await self._trio.lowlevel.wait_readable(fd)
                    on_readable()
            on_end()

        self._trio.lowlevel.spawn_system_task(watch)

    async def sleep(self, seconds: float) -> None:
        await self._trio.sleep(seconds)


def current_loop() -> Loop:
    return _Trio() if sniffio.current_async_library() == "trio" else _Asyncio()


class _Driver:
    """Takes the exchange's steps from one loop, for as long as any call in that loop is waiting."""

    def __init__(self, exchange: Exchange, loop: Loop) -> None:
        self.exchange = exchange
        self.loop = loop
        self._thread = threading.get_ident()
        self._waiting = 0
        self._watching = False

    async def wait(self, pending: Pending) -> None:
        wait, end = self.loop.signal()
        pending.wake = lambda: end() if threading.get_ident() == self._thread else self._end_from_thread(end)
        if pending.decision is not None:  # Another thread got there before there was anyone to wake.
            return
        self._waiting += 1
        try:
            if not self._watching:
                self._step()
            await wait()
        finally:
            self._waiting -= 1

    def _end_from_thread(self, end: Callback) -> None:
        with suppress(RuntimeError):  # The loop has ended.
            self.loop.call_from_thread(end)

    def _step(self) -> None:
        exchange = self.exchange
        with exchange.lock:
            exchange.step()
            if self._waiting and not self._watching:
                self._watching = True
                self.loop.watch(exchange.selector.fileno(), self._step, exchange.patience(), self._end_watch)

    def _end_watch(self) -> None:
        self._watching = False
        self._step()


class AsyncWaiter(threading.local):
    """Each thread runs at most one loop at a time, and so needs one driver."""

    _driver: _Driver | None = None

    def wait(self, exchange: Exchange, pending: Pending) -> Awaitable[Any]:
        """Wait until `pending` has its decision."""
        driver = self._driver
        if driver is None or driver.exchange is not exchange or not driver.loop.is_current():
            driver = self._driver = _Driver(exchange, current_loop())
        return driver.wait(pending)
