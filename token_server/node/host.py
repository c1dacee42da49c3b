"""Measure the machine's load and CPU, for system rules."""

import os
import time

lazy import psutil

from token_server.engine.system import HostLoad


class HostSampler:
    def __init__(self) -> None:
        self._last: tuple[float, float, float, float] | None = None

    def __call__(self) -> HostLoad:
        """CPU is the larger of this process's and the machine's share since the last call."""
        times = psutil.cpu_times()
        idle = times.idle + getattr(times, "iowait", 0)
        total = sum(times) - getattr(times, "guest", 0) - getattr(times, "guest_nice", 0)
        sample = (time.monotonic(), time.process_time(), total - idle, total)
        last, self._last = self._last or sample, sample
        elapsed, own, busy, capacity = (after - before for before, after in zip(last, sample, strict=True))
        cores = os.process_cpu_count() or 1
        share = max(own / elapsed / cores, busy / capacity) if elapsed > 0 and capacity > 0 else 0.0
        return HostLoad(os.getloadavg()[0], min(1.0, share))
