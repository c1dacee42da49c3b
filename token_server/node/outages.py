"""Log the start and the end of each spell without Redis, once each."""

import logging
import math

from token_server.rules.values import printable
from token_server.store.exchange import Exchange

log = logging.getLogger("token_server")

CALM_SECONDS = 0.5  # A Redis that comes and goes faster than this makes one spell.
UNNOTICED_SECONDS = 0.3
STEADILY_LATE = 5


class OutageLog:
    def __init__(self, exchange: Exchange, name: str) -> None:
        self.away = False
        self._exchange = exchange
        self._name = name
        self._told_to_raise_timeout = False
        self._decided_before = 0
        self._whole_at = -math.inf

    def update(self) -> None:
        exchange, engine = self._exchange, self._exchange.engine
        now, timeout_ms = exchange.clock(), engine.timeout * 1000
        away = any(lane.alone or now - lane.alone_at < CALM_SECONDS for lane in engine.remotes)
        decided = sum(lane.decided_alone for lane in engine.remotes)
        if not any(lane.alone for lane in engine.remotes):
            self._whole_at = now
        if not self.away and decided == self._decided_before and now - self._whole_at < UNNOTICED_SECONDS:
            return  # As when Redis drops an idle connection, which is then opened again.
        if away and not self.away:
            cause = printable(exchange.fault) or f"no reply within {timeout_ms:g} ms"
            log.warning("Redis is away (%s); deciding from this node's share of each limit", cause)
        elif self.away and not away:
            log.warning(
                "Redis is back at %s; %d decisions were made without it",
                self._name,
                decided - self._decided_before,
            )
            exchange.fault, self._decided_before = "", decided
        self.away = away
        if not self._told_to_raise_timeout and any(
            lane.late_replies >= STEADILY_LATE for lane in engine.remotes
        ):
            self._told_to_raise_timeout = True
            log.warning(
                "Redis is steadily slower than the %g ms timeout, so limits are not exact; "
                "raise it with --redis-timeout-ms (redis_timeout_ms in the library)",
                timeout_ms,
            )
