"""Move batches between the engine and Redis. Any thread or event loop may take a step; none blocks."""

import re
import threading
from collections.abc import Callable
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector, SelectorKey
from typing import Protocol

from token_server.engine.decision import Decision
from token_server.engine.engine import PATIENCE, Engine
from token_server.engine.lane import Lane
lazy from token_server.store.link import Link

# Errors with which Redis turns a script away before its first write.
_NOT_RUN = re.compile(
    r"\b(NOSCRIPT|READONLY|LOADING|OOM|BUSY|MOVED|ASK|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|NOREPLICAS|MISCONF)\b"
)


class Pending(Protocol):
    decision: Decision | None
    wake: Callable[[Decision], None] | None


class Question:
    """The plainest thing to wait for. Give the engine its `hear` as the listener."""

    __slots__ = ("decision", "wake")

    def __init__(self) -> None:
        self.decision: Decision | None = None
        self.wake: Callable[[Decision], None] | None = None

    def hear(self, _ticket: object, decision: Decision) -> None:
        self.decision = decision
        if self.wake is not None:
            self.wake(decision)


class Exchange:
    """Hold `lock` to call any method, or to touch the engine."""

    def __init__(self, engine: Engine, clock: Callable[[], float], lock: threading.RLock) -> None:
        self.engine = engine
        self.clock = clock
        self.lock = lock
        self.links: dict[Lane, Link] = {}
        self.selector = DefaultSelector()
        self.fault = ""  # Why a connection was last lost.
        self._turn = threading.Condition(self.lock)
        self._reader: int | None = None  # The thread that is blocked on the sockets. No other may read them.
        self._followers = 0
        self._stepping = False

    def attach(self, lane: Lane, link: Link) -> None:
        self.detach(lane)
        self.links[lane] = link
        self.selector.register(link.socket, EVENT_READ, (lane, link))
        self.engine.connect(lane, link.store_seconds, self.clock())

    def detach(self, lane: Lane, fault: str = "") -> None:
        if (link := self.links.pop(lane, None)) is not None:
            self.fault = fault or self.fault
            lane.errors += bool(fault)
            self.selector.unregister(link.socket)
            link.socket.close()
            self.engine.disconnect(lane, self.clock())

    def abandon(self) -> None:
        """In a forked child, let go of the parent's sockets without disturbing them."""
        self.selector.close()
        for lane, link in self.links.items():
            link.socket.close()
            lane.alone, lane.connected = True, False
        self.links = {}

    def step(self) -> None:
        """Read what has arrived, give up on what is overdue, and send what is ready."""
        if self._stepping:
            return
        if self.links and self._reader is None:
            checked_at = self.clock()
            self._advance(self.selector.select(0), checked_at)
        else:
            self._advance(None, 0)

    def send(self) -> None:
        """The half of a step that a new call needs."""
        if not self._stepping:
            self._advance(None, 0)

    def patience(self) -> float:
        """How long a driver with waiting calls may sleep if no reply comes."""
        deadline, longest = self.engine.next_deadline(), self.engine.timeout * PATIENCE
        return longest if deadline is None else max(0.0, min(longest, deadline - self.clock()))

    def wait(self, pending: Pending) -> Decision:
        """Block until `pending` is decided. One thread at a time waits on the sockets, for all."""
        if self._stepping:
            raise RuntimeError("the limiter was called from a signal handler or finalizer while it was busy")
        self._advance(None, 0)
        while pending.decision is None:
            self._take_turn()
        return pending.decision

    def drain(self, seconds: float) -> None:
        """Block until Redis has answered everything, or has stopped answering."""
        if self._stepping:
            return
        deadline = self.clock() + seconds
        self._advance(None, 0)
        while self.clock() < deadline and any(lane.flights and not lane.alone for lane in self.links):
            self._take_turn()

    def _take_turn(self) -> None:
        thread = threading.get_ident()
        if self._reader in (None, thread):  # A signal handler may have interrupted this thread's own wait.
            return self._lead(thread)
        self._followers += 1
        try:
            self._turn.wait()
        finally:
            self._followers -= 1

    def _lead(self, thread: int) -> None:
        checked_at, patience, before = self.clock(), self.patience(), self._reader
        try:
            self._reader = thread
            self.lock.release()
            try:
                ready = self.selector.select(patience)
            finally:
                self.lock.acquire()
            self._advance(ready, checked_at)
        finally:
            self._reader = before
            if self._followers:
                self._turn.notify_all()

    def _advance(self, ready: list[tuple[SelectorKey, int]] | None, checked_at: float) -> None:
        engine, clock = self.engine, self.clock
        self._stepping = True
        try:
            if ready is not None:
                for key, events in ready:
                    self._serve(key.data[0], key.data[1], events)
                engine.expire(checked_at, clock())
            while batches := engine.flush(now := clock()):
                for lane, batch in batches:
                    if (link := self.links.get(lane)) is None:
                        continue
                    try:
                        link.send(batch, lane.store_ms(now))
                    except OSError as error:
                        self.detach(lane, str(error))
                        continue
                    batch.due_at = clock() + engine.timeout
                    if link.unsent:
                        self.selector.modify(link.socket, EVENT_READ | EVENT_WRITE, (lane, link))
                if not engine.has_work_here():
                    break
        except BaseException as error:
            # Such as an exception from a signal handler. Replies might no longer line up with batches.
            for lane in list(self.links):
                self.detach(lane, f"interrupted by {type(error).__name__}")
            raise
        finally:
            self._stepping = False

    def _serve(self, lane: Lane, link: Link, events: int) -> None:
        if self.links.get(lane) is not link:
            return
        try:
            if events & EVENT_WRITE:
                link.write()
                if not link.unsent:
                    self.selector.modify(link.socket, EVENT_READ, (lane, link))
            replies = link.read()
        except OSError as error:
            self.detach(lane, str(error))
            return
        fault = ""
        for reply in replies:
            if isinstance(reply, list) and lane.flights:
                self.engine.settle(lane, reply[0], reply[1], reply[2], self.clock())
            elif lane.flights and (code := _NOT_RUN.search(str(reply))):
                self.engine.take_back(lane)
                link.script_is_loaded = False
                fault = fault or ("" if code[1] == "NOSCRIPT" else str(reply))
            else:
                fault = str(reply)
                break
        if fault:
            self.detach(lane, fault)
