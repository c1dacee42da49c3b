"""Put a token server together, run it until it is told to stop, and take it apart."""

import gc
import logging
import signal
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import trio

from token_server.node.clock import Clock
from token_server.node.node import Node
from token_server.node.publisher import Publisher
from token_server.rules.models import RuleSet
from token_server.rules.values import printable
from token_server.server.door import Door
from token_server.server.flow_ids import FlowIds
from token_server.server.http import HttpService
from token_server.server.pump import Pump
from token_server.server.sentinel import SentinelSession
from token_server.sources.export import open_exports
from token_server.sources.feed import Feed, Update
from token_server.store.versions import Stored, check_namespace

log = logging.getLogger("token_server")

BACKLOG = 4096
START_SECONDS = 3.0


@dataclass(frozen=True)
class Settings:
    redis: str | None
    sources: Sequence[str]
    exports: Sequence[str]
    namespace: str
    host: str
    port: int
    http_port: int
    trusted_proxies: Sequence[str]
    allow_from: Sequence[str]
    max_connections: int
    state_dir: Path
    redis_timeout_ms: float


class Service:
    """Raises ValueError or StoreError, with one line that names the cause, if it cannot start."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        with ExitStack() as parts:
            timeout = settings.redis_timeout_ms / 1000
            self.node = Node(
                settings.redis, namespace=None, timeout=timeout, state_dir=settings.state_dir, clock=Clock()
            )
            self.flow_ids = FlowIds(self.node)
            self.pump = Pump(self.node, Door(settings.allow_from, settings.max_connections))
            self.feed = Feed(settings.sources, check_namespace(settings.namespace), self._on_update)
            self.exports = open_exports(settings.exports, settings.sources, settings.namespace)
            self.listener = parts.enter_context(listen(settings.host, settings.port, "--port"))
            self.pump.listen(self.listener, partial(SentinelSession, self.node, self.flow_ids))
            http = HttpService(self.node, self.pump, settings.trusted_proxies)
            self.http_listener = parts.enter_context(listen(settings.host, settings.http_port, "--http-port"))
            self.pump.listen(self.http_listener, http.open_session)
            for close in (self.node.close, self.feed.close, *(export.close for export in self.exports)):
                parts.callback(close)

            self.node.install(settings.namespace)  # So that it is known, even with no rules.
            self.upkeep = self.node.start(self._on_version)
            self.upkeep.wait_for_start(START_SECONDS)
            if self.upkeep.denied:
                raise self.upkeep.denied
            self._publisher = Publisher(self.upkeep)
            self.feed.start()
            self._parts = parts.pop_all()

    def _on_update(self, update: Update) -> None:
        self._publisher.offer(update)

    def _on_version(self, stored: Stored, rules: RuleSet) -> None:
        version = stored.version
        count = sum(map(len, rules.values()))
        log.info(
            "Namespace %s is at version %d, with %d rules",
            printable(version.namespace),
            version.number,
            count,
        )
        self.feed.write_back(version.namespace, rules, version.source, version.sources)
        for export in self.exports:
            export.offer(version.namespace, version.number, rules)

    def close(self) -> None:
        self._parts.close()

    def run(self, on_ready: Callable[[], None], beside: Callable[[], Awaitable[None]]) -> None:
        """Serve until SIGTERM or SIGINT, with `beside` running in the same loop."""
        _tune_interpreter()
        with self._parts:
            trio.run(self._serve, on_ready, beside)
        engine = self.node.engine
        decisions = sum(namespace.decisions() for namespace in engine.namespaces.values())
        alone = sum(lane.decided_alone for lane in engine.remotes)
        log.info("stopped after %d decisions, %d in fallback", decisions, alone)

    async def _serve(self, on_ready: Callable[[], None], beside: Callable[[], Awaitable[None]]) -> None:
        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:

            async def stop_on_signal() -> None:
                async for _ in signals:
                    self.pump.stop()

            async with trio.open_nursery() as nursery:
                nursery.start_soon(stop_on_signal)
                nursery.start_soon(_contain, beside)
                on_ready()
                await self.pump.run()
                nursery.cancel_scope.cancel()


async def _contain(task: Callable[[], Awaitable[None]]) -> None:
    try:
        await task()
    except Exception:
        log.exception("The admin port has stopped; decisions go on")


def listen(host: str, port: int, option: str) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise ValueError(
            f"cannot listen on {printable(host)}:{port}: {cause}; choose another --host or {option}"
        ) from None


def _tune_interpreter() -> None:
    # The pump gives up the interpreter at every socket call. While another thread loads rules, it
    # would by default wait 5 ms each time to get it back.
    sys.setswitchinterval(0.0001)
    # Deciding makes no cycles, and a full collection stalls it, so keep those small and rare.
    gc.freeze()
    gc.set_threshold(5000, 2, 500)
