"""Wait for a decision inside asyncio or trio, without blocking the loop."""

import threading
from collections.abc import Awaitable, Callable, Generator
from functools import partial
from typing import Any, Protocol
lazy import asyncio

import sniffio
lazy import trio

from token_server.engine.decision import Decision
from token_server.store.exchange import Exchange, Pending

Callback = Callable[[], None]


class Future(Protocol):
    """A decision to come, as asyncio has it."""

    def __await__(self) -> Generator[Any, None, Decision]: ...
    def done(self) -> bool: ...
    def set_result(self, decision: Decision, /) -> None: ...


class Loop(Protocol):
    """The little that the driver needs of an event loop."""

    def is_current(self) -> bool: ...
    def new_future(self) -> Future: ...
    def call_from_thread(self, callback: Callback) -> None: ...

    def watch(self, fd: int, on_readable: Callback, seconds: float, on_end: Callback) -> None:
        """For `seconds`, call `on_readable` whenever `fd` is. Then call `on_end`."""

    async def sleep(self, seconds: float) -> None: ...


class _Asyncio:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def is_current(self) -> bool:
        return asyncio._get_running_loop() is self._loop

    def new_future(self) -> Future:
        return self._loop.create_future()

    def call_from_thread(self, callback: Callback) -> None:
        self._loop.call_soon_threadsafe(callback)

    def watch(self, fd: int, on_readable: Callback, seconds: float, on_end: Callback) -> None:
        def end() -> None:
            self._loop.remove_reader(fd)
            on_end()

        self._loop.add_reader(fd, on_readable)
        self._loop.call_later(seconds, end)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


class _TrioFuture:
    _decision: Decision

    def __init__(self, event: trio.Event) -> None:
        self._event = event

    def __await__(self) -> Generator[Any, None, Decision]:
        yield from self._event.wait().__await__()
        return self._decision

    def done(self) -> bool:
        return self._event.is_set()

    def set_result(self, decision: Decision) -> None:
        self._decision = decision
        self._event.set()


class _Trio:
    def __init__(self) -> None:
        self._token = trio.lowlevel.current_trio_token()

    def is_current(self) -> bool:
        lowlevel = trio.lowlevel
        return lowlevel.in_trio_task() and lowlevel.current_trio_token() is self._token

    def new_future(self) -> Future:
        return _TrioFuture(trio.Event())

    def call_from_thread(self, callback: Callback) -> None:
        self._token.run_sync_soon(callback)

    def watch(self, fd: int, on_readable: Callback, seconds: float, on_end: Callback) -> None:
        async def watch() -> None:
            with trio.move_on_after(seconds):
                while True:
                    await trio.lowlevel.wait_readable(fd)
                    on_readable()
            on_end()

        trio.lowlevel.spawn_system_task(watch)

    async def sleep(self, seconds: float) -> None:
        await trio.sleep(seconds)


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

    def wait(self, pending: Pending) -> Future:
        future = self.loop.new_future()
        pending.wake = partial(self._wake, future)
        self._waiting += 1
        if not self._watching:
            self._step()
        return future

    def _wake(self, future: Future, decision: Decision) -> None:
        self._waiting -= 1
        try:
            if threading.get_ident() == self._thread:
                _fulfil(future, decision)
            else:
                self.loop.call_from_thread(partial(_fulfil, future, decision))
        except RuntimeError:
            return  # The loop has ended, and its task with it.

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

    def wait(self, exchange: Exchange, pending: Pending) -> Awaitable[Decision]:
        """Send `pending` on its way. Hold the exchange's lock to call this, but not to await it."""
        exchange.send()
        if pending.decision is not None:
            return _at_once(pending.decision)
        driver = self._driver
        if driver is None or driver.exchange is not exchange or not driver.loop.is_current():
            driver = self._driver = _Driver(exchange, current_loop())
        return driver.wait(pending)


def _fulfil(future: Future, decision: Decision) -> None:
    if not future.done():  # Its task may have been cancelled.
        future.set_result(decision)


async def _at_once(decision: Decision) -> Decision:
    return decision
