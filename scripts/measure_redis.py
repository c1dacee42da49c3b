"""Print what a decision costs Redis in CPU time, and what a value costs it in memory.

Run it from the repository's root: `.venv/bin/python -m scripts.measure_redis`.
"""

import itertools
import time
from collections.abc import Iterator

from tests.support.documents import flow_rule, param_rule
from tests.support.redis_server import RedisServer
from tests.support.token_server import PATIENT, TokenServer
from tests.support.wire import Status, flow, param

PER_SECOND = 4000  # Paced, so that it is the size of a batch that varies and not the load.
DECISIONS, VALUES = 12_000, 40_000
RULES = {
    "flow": [flow_rule(1, 1_000_000)],
    "param-flow": [
        param_rule(1, 10, durationInSec=3600),
        param_rule(2, 10, period="day"),
        param_rule(3, 10, durationInSec=3600, burstCount=5),
    ],
}


def new_values(flow_id: int) -> Iterator[bytes]:
    return (param(flow_id, f"user-{number}@example.org") for number in itertools.count())


def measure(requests: Iterator[bytes], in_flight: int, decisions: int) -> tuple[float, float]:
    """Return Redis's CPU microseconds and bytes for each decision, on a Redis of its own."""
    with RedisServer() as redis, TokenServer("--redis", redis.url, *PATIENT, rules=RULES) as server:
        client, admin = server.connect(), redis.client()
        before, started = admin.info(), time.monotonic()
        for sent in range(0, decisions, in_flight):
            time.sleep(max(0, started + sent / PER_SECOND - time.monotonic()))
            replies = client.pipeline(itertools.islice(requests, in_flight))
            assert {reply.status for reply in replies} == {Status.OK}
        after = admin.info()
    seconds = sum(after[name] - before[name] for name in ("used_cpu_user", "used_cpu_sys"))
    return seconds * 1e6 / decisions, (after["used_memory"] - before["used_memory"]) / decisions


def main() -> None:
    print(
        f"{measure(itertools.repeat(flow(1)), 10, DECISIONS)[0]:6.1f} µs  one busy rule, far from its limit"
    )
    for in_flight in (1, 10, 100):
        cost, _ = measure(new_values(1), in_flight, DECISIONS)
        print(f"{cost:6.1f} µs  a new value each time, {in_flight} in flight")
    for flow_id, kind in enumerate(("sliding window", "calendar quota", "token bucket"), 1):
        print(f"{measure(new_values(flow_id), 100, VALUES)[1]:6.0f} B   a value of a {kind}")


if __name__ == "__main__":
    main()
