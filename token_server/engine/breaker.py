"""A circuit breaker. It watches this process's calls only."""

import enum
import math
from collections import deque
from typing import NamedTuple

from token_server.engine.namespace import Tally
from token_server.rules.enums import BreakerGrade
from token_server.rules.models import DegradeRule


class BreakerState(enum.StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    HALF_OPEN = "half_open"


class BreakerChange(NamedTuple):
    resource: str
    rule: DegradeRule
    before: BreakerState
    after: BreakerState


class Breaker:
    """Times are epoch milliseconds. A probe is any object that stands for the call."""

    def __init__(self, rule: DegradeRule, resource: str, tally: Tally, changes: deque[BreakerChange]) -> None:
        self.rule = rule
        self.resource = resource
        self.tally = tally
        self.state = BreakerState.CLOSED
        self.retry_at_ms = 0.0
        self._changes = changes
        self._probes: set[object] = set()  # More than one if a probe outlasts timeWindow.
        self._bucket = self._total = self._bad = 0

    def refuses(self, now_ms: float) -> bool:
        return self.state is not BreakerState.CLOSED and now_ms < self.retry_at_ms

    def retry_after(self, now_ms: float) -> float | None:
        return None if self._probes else (self.retry_at_ms - now_ms) / 1000

    def is_idle(self, now_ms: float) -> bool:
        """Whether a new breaker would behave the same."""
        return self.state is BreakerState.CLOSED and self._bucket != now_ms // self.rule.stat_interval_ms

    def reserve(self, call: object, now_ms: float) -> None:
        """Keep the probe's place for a call that other rules have yet to admit."""
        if self.state is not BreakerState.CLOSED:
            self._probes.add(call)
            self.retry_at_ms = now_ms + self.rule.time_window * 1000  # In case it never ends.

    def admit(self, call: object) -> None:
        if call in self._probes:
            self._become(BreakerState.HALF_OPEN)

    def withdraw(self, call: object) -> None:
        """The call was refused or cancelled. If it was the probe, the next one is."""
        if call in self._probes:
            self._probes.remove(call)
            if not self._probes:
                self.retry_at_ms = 0.0
                self._become(BreakerState.OPEN)

    def finds_slow(self, took_ms: float) -> bool:
        return self.rule.grade is BreakerGrade.SLOW_RATIO and round(took_ms, 2) > math.floor(
            self.rule.count + 0.5
        )

    def record(self, call: object, took_ms: float, failed: bool, now_ms: float) -> None:
        rule = self.rule
        bad = self.finds_slow(took_ms) if rule.grade is BreakerGrade.SLOW_RATIO else failed
        if call in self._probes:
            self._probes, self._total, self._bad = set(), 0, 0
            return self._open(now_ms) if bad else self._become(BreakerState.CLOSED)
        if self.state is BreakerState.CLOSED:
            if (bucket := int(now_ms // rule.stat_interval_ms)) != self._bucket:
                self._bucket, self._total, self._bad = bucket, 0, 0
            self._total += 1
            self._bad += bad
            if self._bad and self._total >= rule.min_request_amount and self._is_over():
                self._open(now_ms)
        return None

    def _is_over(self) -> bool:
        rule = self.rule
        if rule.grade is BreakerGrade.ERROR_COUNT:
            return self._bad > rule.count
        threshold = rule.slow_ratio_threshold if rule.grade is BreakerGrade.SLOW_RATIO else rule.count
        return self._bad / self._total > threshold or self._bad == self._total

    def _open(self, now_ms: float) -> None:
        self.retry_at_ms = now_ms + self.rule.time_window * 1000
        self._become(BreakerState.OPEN)

    def _become(self, state: BreakerState) -> None:
        if state is not self.state:
            self._changes.append(BreakerChange(self.resource, self.rule, self.state, state))
            self.state = state
