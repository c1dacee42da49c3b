"""Limits across threads, forks and processes, and memory under endless names and values."""

import contextlib
import itertools
import json
import multiprocessing
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.library.helpers import LONG, PATIENT_MS, admitted, enters, hold, per_value, quota
from tests.support.programs import ROOT, wait_until
from token_server import FlowRule, Grade

FORK = multiprocessing.get_context("fork")
MEMBERS_KEY = "token-server:{rules}:members:deadlines"
FIVE_SLOTS = {"flow": [{"resource": "a", "count": 5, "grade": "concurrency"}]}

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def start_workers():
    """Return a function that starts processes on a job of worker.py, all at one moment."""
    with contextlib.ExitStack() as stack:

        def start(processes, job, *arguments, **options):
            command = [sys.executable, "-m", "tests.library.worker", job, json.dumps([options, arguments])]
            workers = []
            for _ in range(processes):
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                workers.append(stack.enter_context(subprocess.Popen(command, cwd=ROOT, text=True, **pipes)))
                stack.callback(workers[-1].kill)
            assert [answer(worker) for worker in workers] == ["ready"] * processes
            for worker in workers:
                print(file=worker.stdin, flush=True)
            return workers

        yield start


@pytest.fixture
def cluster(shared_redis, namespace):
    return {"redis": shared_redis.url, "namespace": namespace}


def answer(worker):
    line = worker.stdout.readline()
    assert line, "the worker failed"
    return json.loads(line)


@pytest.mark.parametrize(("rate", "calls_each"), [(5000, 4000), (0.2, 10)])
def test_pacing_holds_its_rate_across_three_processes(start_workers, open_limiter, cluster, rate, calls_each):
    rule = {"resource": "a", "count": rate, "controlBehavior": "pace", "maxQueueingTimeMs": 1000 * LONG}
    rules = {"flow": [rule]}
    # One large call puts the next turn 100 s off or more, so the queue is never empty on a slow machine.
    assert open_limiter(**cluster, rules=rules, redis_timeout_ms=PATIENT_MS).acquire(
        "a", max(100, 100 * rate)
    )

    workers = start_workers(3, "take_turns", calls_each, **cluster, rules=rules)
    turns = [turn for worker in workers for turn in answer(worker)]

    first, last = min(latest for _, latest in turns), max(earliest for earliest, _ in turns)
    assert (len(turns) - 1) / (last - first) == pytest.approx(rate, rel=0.02)


def test_concurrency_across_three_processes_reaches_five_and_never_six(start_workers, cluster):
    workers = start_workers(
        3, "overlap", cluster["redis"], cluster["namespace"], 5, **cluster, rules=FIVE_SLOTS
    )
    running = [each for worker in workers for each in answer(worker)]
    assert len(running) >= 3 * 4 * 15
    assert max(running) == 5


def test_slots_are_held_while_their_calls_run_and_freed_when_their_process_dies(
    start_workers, open_limiter, cluster
):
    limiter = open_limiter(**cluster, rules=FIVE_SLOTS, redis_timeout_ms=PATIENT_MS)
    (holder,) = start_workers(1, "hold_slots", 4, **cluster, rules=FIVE_SLOTS)
    assert answer(holder) == "holding"
    hold(limiter)

    until = time.monotonic() + 5  # Longer than a silent node's slots last.
    while time.monotonic() < until:
        assert not enters(limiter)
        time.sleep(0.1)

    holder.kill()
    wait_until(lambda: limiter.usage("a")[0].used == 1, 15)
    for _ in range(4):
        hold(limiter)
    assert not enters(limiter)


def test_an_ended_calls_slot_is_free_for_another_node(on_redis):
    rule = FlowRule(resource="a", count=1, grade=Grade.CONCURRENCY)
    first, second = on_redis(rule), on_redis(rule)
    with first.entry("a"):
        assert not enters(second)
    wait_until(lambda: enters(second), 3)


@pytest.mark.parametrize("limit", [50, 20_000])
def test_eight_threads_admit_exactly_the_limit(make_limiter, limit):
    limiter = make_limiter(quota(limit))
    with ThreadPoolExecutor(8) as pool:
        total = sum(pool.map(lambda _: admitted(limiter, limit // 2), range(8)))
    assert total == limit


def test_eight_threads_admit_each_value_exactly_once(make_limiter):
    limiter = make_limiter(per_value(1))
    with ThreadPoolExecutor(8) as pool:
        totals = pool.map(lambda _: sum(admitted(limiter, 1, args=[each]) for each in range(400)), range(8))
    assert sum(totals) == 400


def in_forks(processes, work):
    """Run `work` in each of some forked children, and return their results."""
    results = FORK.Queue()
    children = [FORK.Process(target=lambda: results.put(work()), daemon=True) for _ in range(processes)]
    try:
        for child in children:
            child.start()
        return [results.get(timeout=60) for _ in children]
    finally:
        for child in children:
            child.kill()
            child.join()


@pytest.mark.parametrize("limit", [300, 200_000])
def test_four_forks_of_a_busy_parent_admit_exactly_the_limit_with_it(on_redis, limit):
    limiter, done, in_parent = on_redis(quota(limit), per_value(1, "noise")), threading.Event(), []

    def keep_busy():
        # It spends a tenth of the limit, and the other rule keeps a call to Redis in flight at each fork.
        while not done.is_set():
            if len(in_parent) < limit / 10:
                in_parent.extend(limiter.acquire("a") for _ in range(10))
            limiter.acquire("noise", args=[time.monotonic_ns()])

    def drain():
        with limiter:
            decisions = list(itertools.takewhile(bool, iter(lambda: limiter.acquire("a"), None)))
        return len(decisions), any(each.degraded for each in decisions)

    with ThreadPoolExecutor(2) as pool:
        busy = [pool.submit(keep_busy) for _ in range(2)]
        try:
            wait_until(lambda: len(in_parent) >= limit / 100, interval=0.001)
            in_children, degraded = zip(*in_forks(4, drain), strict=True)
        finally:
            done.set()
        for each in busy:
            each.result()

    assert not any(degraded)
    assert sum(in_children) > limit / 2
    left = limit - sum(in_children) - sum(map(bool, in_parent))
    assert 0 <= left <= limit / 100  # What was out on lease when the last child was refused.
    wait_until(lambda: limiter.usage("a")[0].remaining == left)
    assert sum(bool(wait_until(lambda: limiter.acquire("a"))) for _ in range(left)) == left
    assert not limiter.acquire("a")


def test_a_child_starts_its_per_process_limits_afresh_and_leaves_its_parents_slots_alone(on_redis):
    limiter = on_redis(quota(2, "own", cluster_mode=False), FlowRule(resource="a", count=1, grade=0))
    assert admitted(limiter, 5, "own") == 2
    end = hold(limiter)

    def child():
        end()
        return admitted(limiter, 5, "own"), enters(limiter)

    assert in_forks(1, child) == [(2, False)]
    end()
    assert enters(limiter)


def test_a_multiprocessing_worker_returns_its_lease_as_it_ends(on_redis):
    limiter = on_redis(quota(10**6))
    child = FORK.Process(target=lambda: [time.sleep(0.001) or admitted(limiter, 50) for _ in range(100)])
    child.start()
    child.join()
    assert limiter.usage("a")[0].used == 5000


def test_a_limiter_dropped_just_before_the_exit_still_leaves_the_cluster(redis_server):
    program = f"""
import redis, token_server
limiter = token_server.Limiter({redis_server.url!r}, redis_timeout_ms={PATIENT_MS})
client = redis.Redis.from_url({redis_server.url!r})
assert client.zcard({MEMBERS_KEY!r}) == 1
client.client_pause(300)
del limiter
"""
    subprocess.run([sys.executable, "-c", program], check=True)

    assert redis_server.client().zcard(MEMBERS_KEY) == 0


def assert_flat(megabytes):
    """Tables and caches fill within the first half. Keeping even 16 bytes of each later one would show."""
    assert megabytes[3] - megabytes[1] < 8, megabytes
    assert megabytes[3] < 250, megabytes


def test_a_million_resource_names_keep_memory_flat(start_workers):
    rules = {"flow": [{"resource": "a", "count": 10}]}
    assert_flat(answer(*start_workers(1, "many_names", rules=rules)))


@pytest.mark.parametrize(
    ("in_redis", "values"), [(False, 2_000_000), (True, 1_000_000)], ids=["memory", "redis"]
)
def test_a_million_values_keep_memory_flat(start_workers, start_redis, in_redis, values):
    rules = {"param-flow": [{"resource": "a", "paramIdx": 0, "count": 10**7, "durationInSec": LONG}]}
    redis = start_redis().url if in_redis else None
    assert_flat(answer(*start_workers(1, "many_values", values, redis=redis, rules=rules)))


def test_a_full_table_evicts_no_live_value_and_new_ones_share_a_counter(manual, clock):
    limiter, values = manual(per_value(1)), range(2**17)
    for start in values[::512]:
        assert limiter.acquire("a", args=[list(values[start : start + 512])])
    assert [admitted(limiter, 1, args=[value]) for value in ("new", "newer", 0, values[-1])] == [1, 0, 0, 0]
    for _ in range(3):
        clock.advance(LONG)
        limiter.acquire("a", args=[0])
    assert [admitted(limiter, 2, args=[value]) for value in ("new", "newer")] == [1, 1]
