"""One task that serves every client socket and Redis's. A task for each would cost more than the decision."""

import heapq
import itertools
import logging
import math
import socket
from collections.abc import Callable
from selectors import EVENT_READ, EVENT_WRITE, DefaultSelector, SelectorKey

import trio

from token_server.engine.engine import TICK
from token_server.node.node import Node
from token_server.server.connection import NO_SESSION, Connection, SessionFactory
from token_server.server.door import Door, prepare

log = logging.getLogger("token_server")

SPELL_SECONDS = 0.005  # The longest that other tasks wait for their turn.
LINGER_SECONDS = 0.001  # Waking through trio is slow, so the pump first waits this long by itself.
WORK_PER_STEP = 64  # Reads, and requests that wait, between two looks at Redis.
ACCEPTS_PER_ROUND = 64
DEADLINE_CHECK_SECONDS = 1.0
FAREWELL_SECONDS = 2.0


class Pump:
    def __init__(self, node: Node, door: Door) -> None:
        self._door = door
        self.connections: set[Connection] = set()
        self._node = node
        self._now = node.clock.now
        self._selector = DefaultSelector()
        self._selector.register(node.exchange.selector.fileno(), EVENT_READ)
        self._listeners: dict[socket.socket, SessionFactory] = {}
        self._accepting = False
        self._accept_fails = False
        self._touched: set[Connection] = set()
        self._timers: list[tuple[float, int, Callable[[], None]]] = []
        self._timer_order = itertools.count()
        self._tick_at = self._check_deadlines_at = 0.0
        self._stop_by = math.inf

    def listen(self, listener: socket.socket, open_session: SessionFactory) -> None:
        listener.setblocking(False)
        self._listeners[listener] = open_session

    def call_later(self, seconds: float, function: Callable[[], None]) -> None:
        """For sessions. `function` runs under the node's lock."""
        heapq.heappush(self._timers, (self._now() + seconds, next(self._timer_order), function))

    def stop(self) -> None:
        """Take no more requests, and end `run` once those received are answered."""
        if self._stop_by == math.inf:
            self._set_accepting(False)
            self._round(self._selector.select(0))
            for listener in self._listeners:
                listener.close()
            self._stop_by = self._now() + FAREWELL_SECONDS + min(self._node.engine.timeout, FAREWELL_SECONDS)
            with self._node.lock:
                for connection in list(self.connections):
                    connection.closing = True
                    self._flush(connection)

    async def run(self) -> None:
        self._set_accepting(True)
        while self._stop_by == math.inf or (self.connections and self._now() < self._stop_by):
            if self._run_spell():
                await trio.lowlevel.checkpoint()
            else:
                with trio.move_on_after(self._idle_seconds()):
                    await trio.lowlevel.wait_readable(self._selector.fileno())
        with self._node.lock:
            for connection in list(self.connections):
                self._close(connection)

    def _run_spell(self) -> bool:
        """Serve until other tasks are due a turn. Return whether there is likely to be more at once."""
        select, now = self._selector.select, self._now
        until, linger = now() + SPELL_SECONDS, 0.0
        while True:
            ready = select(linger)
            self._round(ready)
            if not ready:
                return False
            if now() >= until:
                return True
            linger = LINGER_SECONDS

    def _idle_seconds(self) -> float:
        with self._node.lock:
            deadline = self._node.engine.next_deadline() or math.inf
        next_timer = self._timers[0][0] if self._timers else math.inf
        return max(0.0, min(deadline, self._tick_at, next_timer) - self._now())

    def _round(self, ready: list[tuple[SelectorKey, int]]) -> None:
        node = self._node
        with node.lock:
            work = 0
            for key, events in ready:
                if type(connection := key.data) is Connection:
                    self._serve(connection, events)
                    work += 1 + connection.pending
                elif connection is not None:
                    self._accept(connection)
                if work >= WORK_PER_STEP:
                    work = 0
                    if node.engine.is_busy():
                        self._step()
            now = self._now()
            if now >= self._tick_at or not ready or node.engine.is_busy():
                self._step()
            while self._timers and self._timers[0][0] <= now:
                heapq.heappop(self._timers)[2]()
            if self._touched:
                self._flush_touched()
        if now >= self._tick_at:
            self._tick(now)

    def _step(self) -> None:
        try:
            self._node.exchange.step()
        except Exception:
            log.exception("A fault of ours interrupted a batch")
        self._flush_touched()

    def _flush_touched(self) -> None:
        while self._touched:
            self._flush(self._touched.pop())

    def _tick(self, now: float) -> None:
        self._tick_at = now + TICK
        self._node.tick()
        if now >= self._check_deadlines_at:
            self._check_deadlines_at = now + DEADLINE_CHECK_SECONDS
            self._set_accepting(self._stop_by == math.inf)
            with self._node.lock:
                overdue = [each for each in self.connections if each.deadline and each.deadline < now]
                for connection in overdue:
                    self._close(connection)

    def _serve(self, connection: Connection, events: int) -> None:
        if events & connection.events & EVENT_READ:
            try:
                if data := connection.socket.recv(connection.read_size):
                    connection.session.feed(data, self._now())
                else:
                    connection.closing = True
            except BlockingIOError:
                pass
            except OSError:
                return self._close(connection)
            except Exception:
                log.exception("A fault of ours closed the connection from %s", connection.peer)
                return self._close(connection)
        return self._flush(connection)

    def _flush(self, connection: Connection) -> None:
        if replies := connection.replies:
            data = connection.unsent + b"".join(replies)
            replies.clear()
        else:
            data = connection.unsent
        if data:
            try:
                data = data[connection.socket.send(data) :]
            except BlockingIOError:
                pass
            except OSError:
                return self._close(connection)
            connection.unsent = data
        if connection.events == EVENT_READ and not (data or connection.pending or connection.closing):
            return None
        if connection.closing and not data and not connection.pending:
            return self._close(connection)
        events = (EVENT_READ if connection.may_read() else 0) | (EVENT_WRITE if data else 0)
        return None if events == connection.events else self._watch(connection, events)

    def _watch(self, connection: Connection, events: int) -> None:
        if connection.events:
            self._selector.unregister(connection.socket)
        if events:
            self._selector.register(connection.socket, events, connection)
        connection.events = events

    def _close(self, connection: Connection) -> None:
        if connection in self.connections:
            self.connections.remove(connection)
            self._watch(connection, 0)
            connection.closing = True
            connection.socket.close()
            connection.session.close()
            connection.session = NO_SESSION  # They refer to each other, and would wait for a full collection.

    def _accept(self, listener: socket.socket) -> None:
        for _ in range(ACCEPTS_PER_ROUND):
            try:
                sock, address = listener.accept()
            except BlockingIOError, ConnectionAbortedError:
                return
            except OSError as error:
                if not self._accept_fails:
                    log.error(
                        "Cannot accept connections for now (%s); raise the limit on open files",
                        error.strerror,
                    )
                self._accept_fails = True
                # Until the next check, or the listener would keep the pump spinning.
                self._set_accepting(False)
                return
            if not self._door.admits(address[0], len(self.connections)):
                sock.close()
                continue
            connection = Connection(sock, address[0], self._listeners[listener], self._touched)
            self.connections.add(connection)
            try:
                prepare(sock)
                self._watch(connection, EVENT_READ)
            except OSError:
                self._close(connection)

    def _set_accepting(self, accepting: bool) -> None:
        if accepting != self._accepting:
            self._accepting = accepting
            for listener in self._listeners:
                if accepting:
                    self._selector.register(listener, EVENT_READ, listener)
                else:
                    self._selector.unregister(listener)
