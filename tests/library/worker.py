"""Another process that uses the library: `python -m tests.library.worker JOB ARGUMENTS`, the last in JSON."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import redis

from tests.library.helpers import PATIENT_MS, hold
from token_server import Blocked, Limiter


def say(message):
    print(json.dumps(message), flush=True)


def take_turns(limiter, calls):
    """Report the earliest and latest that each granted turn can be, without waiting for any."""
    sleep = time.sleep
    time.sleep = lambda seconds: sleep(seconds if seconds < 1 else 0)
    turns = []
    for _ in range(calls):
        asked = time.time()
        decision = limiter.acquire("a")
        assert (decision.allowed, decision.degraded) == (True, False)
        turns.append((asked + decision.wait, time.time() + decision.wait))
    return turns


def overlap(limiter, url, key, enough):
    """Report how many calls were running as each began, going on until some process has seen `enough`."""
    witness = redis.Redis.from_url(url)

    def caller(_):
        seen, deadline = [], time.monotonic() + 60
        while (len(seen) < 15 or not witness.exists(f"{key}:full")) and time.monotonic() < deadline:
            try:
                with limiter.entry("a"):
                    seen.append(witness.incr(key))
                    time.sleep(0.005)
                    witness.decr(key)
                if seen[-1] >= enough:
                    witness.set(f"{key}:full", 1)
            except Blocked:
                time.sleep(0.001)
        return seen

    with ThreadPoolExecutor(4) as pool:
        return [running for seen in pool.map(caller, range(4)) for running in seen]


def hold_slots(limiter, slots):
    for _ in range(slots):
        hold(limiter)
    say("holding")
    sys.stdin.read()


def _memory_after_each_quarter(call, calls):
    megabytes = []
    for quarter in range(4):
        for number in range(quarter * calls // 4, (quarter + 1) * calls // 4):
            call(number)
        megabytes.append(psutil.Process().memory_info().rss / 2**20)
    return megabytes


def many_names(limiter):
    return _memory_after_each_quarter(lambda number: limiter.acquire(f"page-{number}"), 1_000_000)


def many_values(limiter, values):
    def call(number):
        assert limiter.acquire("a", args=[list(range(number * 100, number * 100 + 100))])

    return _memory_after_each_quarter(call, values // 100)


if __name__ == "__main__":
    options, arguments = json.loads(sys.argv[2])
    with Limiter(**options, redis_timeout_ms=PATIENT_MS) as limiter:
        say("ready")
        sys.stdin.readline()
        say(globals()[sys.argv[1]](limiter, *arguments))
