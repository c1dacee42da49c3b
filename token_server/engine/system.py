"""The measured thresholds of system rules: response time, load and CPU."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from token_server.rules.models import SystemRule

BUCKETS, BUCKET_MS = 10, 100
SAMPLE_EVERY_MS = 1000
MAX_FASTEST_MS = 5000


class HostLoad(NamedTuple):
    load_average: float
    cpu_share: float  # From 0 to 1.


@dataclass(slots=True)
class _Bucket:
    number: int
    calls: int = 0
    total_ms: float = 0
    fastest_ms: float = MAX_FASTEST_MS


class InboundTraffic:
    """The last second of this process's inbound calls. Times are epoch milliseconds."""

    def __init__(self, sample_host: Callable[[], HostLoad]) -> None:
        self.in_flight = 0
        self._buckets = [_Bucket(-1) for _ in range(BUCKETS)]
        self._sample_host = sample_host
        self._sample = HostLoad(0, 0)
        self._sampled_at_ms = -math.inf

    def record(self, took_ms: float, now_ms: float) -> None:
        number = int(now_ms // BUCKET_MS)
        if (bucket := self._buckets[number % BUCKETS]).number != number:
            bucket = self._buckets[number % BUCKETS] = _Bucket(number)
        bucket.calls += 1
        bucket.total_ms += took_ms
        bucket.fastest_ms = min(bucket.fastest_ms, took_ms)

    def exceeds(self, rule: SystemRule, now_ms: float) -> bool:
        if rule.avg_rt >= 0:
            recent = self._recent(now_ms)
            if sum(each.total_ms for each in recent) > (rule.avg_rt + 0.001) * sum(
                each.calls for each in recent
            ):
                return True
        if rule.highest_system_load < 0 and rule.highest_cpu_usage < 0:
            return False
        if abs(now_ms - self._sampled_at_ms) >= SAMPLE_EVERY_MS:
            self._sampled_at_ms = now_ms
            with suppress(OSError):  # An overloaded process may be out of files. Its last sample then stands.
                self._sample = self._sample_host()
        if 0 <= rule.highest_system_load < self._sample.load_average and self._is_congested(now_ms):
            return True
        return 0 <= rule.highest_cpu_usage < self._sample.cpu_share

    def _recent(self, now_ms: float) -> list[_Bucket]:
        return [bucket for bucket in self._buckets if 0 <= now_ms // BUCKET_MS - bucket.number < BUCKETS]

    def _is_congested(self, now_ms: float) -> bool:
        """Whether more calls are in flight than the best recent throughput and response time explain."""
        recent = self._recent(now_ms)
        peak_per_ms = max((bucket.calls for bucket in recent), default=1) / BUCKET_MS
        fastest_ms = max(1, min((bucket.fastest_ms for bucket in recent), default=MAX_FASTEST_MS))
        return self.in_flight > max(1, peak_per_ms * fastest_ms)
