"""Wait for a decision inside asyncio or trio, without blocking the loop."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, Protocol

import sniffio

from token_server.engine.decision import Decision
from token_server.store.exchange import Exchange, Pending


class Signal(Protocol):
    def set(self) -> None: ...
    def wait(self) -> Awaitable[object]: ...


class Loop(Protocol):
    """The little that the driver needs of an event loop."""

    @property
    def key(self) -> object: ...

    def signal(self) -> Signal: ...
    def spawn(self, task: Callable[[], Coroutine[Any, Any, None]]) -> None: ...
    def call_from_thread(self, function: Callable[[], None]) -> None: ...
    async def pause(self, fd: int, seconds: float) -> None: ...
    def end_pause(self) -> None: ...
    async def sleep(self, seconds: float) -> None: ...


class _Asyncio:
    def __init__(self) -> None:
        import asyncio

        self._asyncio = asyncio
        self.key = self._loop = asyncio.get_running_loop()
        self._paused: asyncio.Event | None = None

    def signal(self) -> Signal:
        return self._asyncio.Event()

    def spawn(self, task: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._task = self._loop.create_task(task())

    def call_from_thread(self, function: Callable[[], None]) -> None:
        self._loop.call_soon_threadsafe(function)

    async def pause(self, fd: int, seconds: float) -> None:
        self._paused = self._asyncio.Event()
        timer = self._loop.call_later(seconds, self.end_pause)
        self._loop.add_reader(fd, self.end_pause)
        try:
            await self._paused.wait()
        finally:
            self._loop.remove_reader(fd)
            timer.cancel()

    def end_pause(self) -> None:
        if self._paused:
            self._paused.set()

    async def sleep(self, seconds: float) -> None:
        await self._asyncio.sleep(seconds)


class _Trio:
    def __init__(self) -> None:
        import trio

        self._trio = trio
        self.key = self._token = trio.lowlevel.current_trio_token()
        self._paused: trio.CancelScope | None = None

    def signal(self) -> Signal:
        return self._trio.Event()

    def spawn(self, task: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._trio.lowlevel.spawn_system_task(task)

    def call_from_thread(self, function: Callable[[], None]) -> None:
        self._token.run_sync_soon(function)

    async def pause(self, fd: int, seconds: float) -> None:
        with self._trio.move_on_after(seconds) as self._paused:
            await self._trio.lowlevel.wait_readable(fd)

    def end_pause(self) -> None:
        if self._paused:
            self._paused.cancel()

    async def sleep(self, seconds: float) -> None:
        await self._trio.sleep(seconds)


def current_loop() -> Loop:
    return _Trio() if sniffio.current_async_library() == "trio" else _Asyncio()


class _Driver:
    """A task that takes the exchange's steps while any call in its loop is waiting."""

    def __init__(self, exchange: Exchange, loop: Loop) -> None:
        self.exchange = exchange
        self.loop = loop
        self.running = False
        self._thread = threading.get_ident()
        self._waiting = 0

    async def wait(self, pending: Pending) -> None:
        signal = self.loop.signal()
        with self.exchange.lock:
            if pending.decision is not None:
                return
            pending.wake = lambda: self._set(signal)
        self._waiting += 1
        try:
            # The task runs after the others that are ready, whose calls so join the batch.
            if self.running:
                self.loop.end_pause()
            else:
                self.running = True
                self.loop.spawn(self._drive)
            await signal.wait()
        finally:
            self._waiting -= 1
            pending.wake = None

    def _set(self, signal: Signal) -> None:
        if threading.get_ident() == self._thread:
            signal.set()
        else:
            with suppress(RuntimeError):  # The loop has ended.
                self.loop.call_from_thread(signal.set)

    async def _drive(self) -> None:
        exchange = self.exchange
        try:
            while True:
                with exchange.lock:
                    exchange.step()
                    patience = exchange.patience()
                if not self._waiting:
                    return
                await self.loop.pause(exchange.selector.fileno(), patience)
        finally:
            self.running = False


class AsyncWaiter(threading.local):
    """Each thread has at most one running loop, and so one driver."""

    _driver: _Driver | None = None

    async def wait(self, exchange: Exchange, pending: Pending) -> Decision:
        driver = self._driver
        if driver is None or driver.exchange is not exchange or driver.loop.key is not _loop_key():
            driver = self._driver = _Driver(exchange, current_loop())
        await driver.wait(pending)
        assert pending.decision is not None
        return pending.decision


def _loop_key() -> object:
    return current_loop().key
