"""Rules that meet other rules, and calls that meet awkward moments."""

import asyncio
import contextlib
import functools
import gc
import multiprocessing
import subprocess
import sys
import threading
import tracemalloc

import pytest

from tests.library.helpers import PATIENT_MS, admitted, breaker, enters, fail, hold, per_value, quota
from tests.support.programs import wait_until
from token_server import (
    Blocked,
    DegradeRule,
    FlowRule,
    Limiter,
    ParamFlowRule,
    StoreError,
    call_context,
)

PACED = {"resource": "a", "control_behavior": "pace", "max_queueing_time_ms": 2000}
BURSTING = {"resource": "a", "burst_count": 5}
SLOW_X = {"param_idx": 0, "count": 20, "param_flow_item_list": [{"object": "x", "count": 1}]}
WARMING = {"resource": "a", "control_behavior": "warm-up"}


@pytest.mark.parametrize(
    ("looser", "stricter"),
    [
        (FlowRule(count=10, **PACED), FlowRule(count=100, duration_in_sec=60, **PACED)),
        (ParamFlowRule(param_idx=0, count=10, **PACED), ParamFlowRule(**SLOW_X, **PACED)),
        (ParamFlowRule(param_idx=0, count=10, **BURSTING), ParamFlowRule(**SLOW_X, **BURSTING)),
        (
            FlowRule(count=90, warm_up_period_sec=1, **WARMING),
            FlowRule(count=100, warm_up_period_sec=60, **WARMING),
        ),
    ],
    ids=["pacing", "paced exception", "burst exception", "warm-up"],
)
def test_a_looser_rule_of_the_same_shape_does_not_loosen_a_stricter(sleepless, looser, stricter):
    def total(*rules):
        (limiter, clock), passed = sleepless(*rules), 0
        for _ in range(2000):
            clock.advance(0.01)
            passed += limiter.acquire("a", args=("x",)).allowed
        return passed

    assert total(looser, stricter) == pytest.approx(total(stricter), rel=0.05)


def test_a_probe_that_outlasts_the_open_time_still_closes_the_breaker(manual, clock):
    limiter = manual(breaker(time_window=5))
    fail(limiter)
    clock.advance(5)
    end_first = hold(limiter)
    clock.advance(5)
    hold(limiter)
    assert not enters(limiter)
    end_first()
    assert enters(limiter)


@pytest.mark.parametrize(("seconds", "opens"), [(0.05, False), (0.2, True)])
def test_a_call_that_is_already_slow_when_it_is_cancelled_counts_as_slow(manual, clock, seconds, opens):
    limiter = manual(DegradeRule(resource="a", count=100, time_window=10, min_request_amount=1))
    with contextlib.suppress(asyncio.CancelledError), limiter.entry("a"):
        clock.advance(seconds)
        raise asyncio.CancelledError
    assert enters(limiter) is not opens


def test_an_exception_group_is_an_error_only_if_it_holds_one(manual):
    limiter = manual(breaker(), quota(0, "inner"))
    refusal = Blocked("inner", limiter.acquire("inner"))
    for members, stays_closed in ([refusal, KeyError()], True), ([refusal, OSError()], False):
        with contextlib.suppress(ExceptionGroup), limiter.entry("a", ignore=KeyError):
            raise ExceptionGroup("tasks", members)
        assert enters(limiter) is stays_closed


@pytest.mark.parametrize(("choice", "opens"), [("errors", True), ("ignore", False)])
def test_a_group_may_itself_be_named_as_an_error_or_as_none(manual, choice, opens):
    limiter = manual(breaker())
    with contextlib.suppress(ExceptionGroup), limiter.entry("a", **{choice: ExceptionGroup}):
        raise ExceptionGroup("tasks", [OSError()])
    assert enters(limiter) is not opens


def test_paced_calls_with_a_timeout_keep_memory_flat(manual):
    limiter = manual(ParamFlowRule(param_idx=0, count=10, **PACED))
    admitted(limiter, 10, args=("x",), timeout=0)
    tracemalloc.start()
    try:
        admitted(limiter, 3000, args=("x",), timeout=0)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 300_000


def test_a_timeout_bounds_a_prioritized_calls_wait(manual, clock):
    limiter = manual(FlowRule(resource="a", count=1, duration_in_sec=4))
    assert limiter.acquire("a")
    clock.advance(3.65)
    assert not limiter.acquire("a", priority=True, timeout=0)
    assert limiter.acquire("a", priority=True, timeout=1)


def test_a_refund_keeps_to_the_inherited_origin(manual):
    limiter = manual(quota(100), quota(2, limit_app="free"))
    assert admitted(limiter, 5, origin="free") == 2
    with call_context(origin="pro"):
        assert limiter.acquire("a", count=5)
        limiter.refund("a", 3)
    assert [usage.used for usage in limiter.usage("a")] == [2, 4]


def test_a_shadow_rule_lets_an_oversized_collection_pass(manual):
    assert manual(per_value(1, shadow=True)).acquire("a", args=(list(range(1001)),))


def test_a_rule_that_only_reads_a_resource_stays_out_of_its_decisions(make_limiter):
    limiter = make_limiter(quota(100, "write"), quota(2, "read", strategy="relate", ref_resource="write"))
    decision = limiter.acquire("write")
    assert (decision.rule.resource, decision.limit, decision.remaining) == ("write", 100, 99)


def test_a_rule_related_to_its_own_resource_reads_every_origins_calls(manual):
    limiter = manual(quota(2, limit_app="x", strategy="relate", ref_resource="a"))
    assert admitted(limiter, 1, origin="x") == 1
    assert admitted(limiter, 5, origin="y") == 5
    assert admitted(limiter, 1, origin="x") == 0


def test_calls_that_redis_refuses_keep_no_others_from_a_per_process_limit(on_redis):
    limiter = on_redis(quota(10, cluster_mode=False), per_value(1))
    users = ["greedy"] * 20 + ["ann", "bob"]

    async def main():
        return await asyncio.gather(*(limiter.acquire_async("a", args=(user,)) for user in users))

    passed = [user for user, decision in zip(users, asyncio.run(main()), strict=True) if decision]
    assert passed == ["greedy", "ann", "bob"]


def test_a_crowd_that_redis_refuses_does_not_queue_for_a_per_process_limit(open_limiter, redis_server):
    rules = [quota(3, cluster_mode=False), per_value(0)]
    limiter = open_limiter(redis_server.url, rules=rules, redis_timeout_ms=PATIENT_MS)
    redis = redis_server.client()

    async def main():
        redis_server.freeze()  # Or the first calls may be answered before the rest have arrived.
        calls = asyncio.gather(*(limiter.acquire_async("a", args=(user,)) for user in range(900)))
        await asyncio.sleep(0)
        redis_server.thaw()
        return await calls

    redis.config_resetstat()
    assert not any(asyncio.run(main()))
    scripts = sum(each["calls"] for name, each in redis.info("commandstats").items() if "eval" in name)
    assert 0 < scripts < 100  # Three calls at a time would take 300.


def test_an_async_function_under_a_plain_decorator_is_not_run_unguarded(manual):
    async def work():
        return "done"

    protect = manual(quota(5)).protect("a")
    with pytest.raises(TypeError, match="returns a coroutine"):
        protect(functools.wraps(work)(lambda: work()))()
    assert protect(functools.wraps(work)(lambda: asyncio.run(work())))() == "done"


def test_a_functions_own_error_parameter_reaches_its_handler(manual):
    @manual(quota(0)).protect("a", on_blocked=lambda error: f"dropped {error}")
    def report(error):
        return f"sent {error}"

    assert [report("x"), report(error="y")] == ["dropped x", "dropped y"]


@pytest.mark.parametrize(
    "rule",
    [
        FlowRule(resource="a", count=10, control_behavior="pace", on_redis_failure="allow"),
        ParamFlowRule(param_idx=0, count=10, on_redis_failure="allow", **BURSTING),
    ],
    ids=["pacing", "burst"],
)
def test_what_an_outage_allowed_does_not_shut_callers_out_afterwards(open_limiter, redis_server, rule):
    limiter = open_limiter(redis_server.url, rules=rule)
    redis_server.freeze()
    assert admitted(limiter, 5000, args=("x",)) == 5000
    redis_server.thaw()
    wait_until(lambda: not limiter.acquire("a", args=("x",)).degraded)
    assert (limiter.acquire("a", args=("x",)).retry_after or 0) < 3


def test_quotas_are_not_guessed_before_the_stored_rules_are_known(open_limiter, redis_server, tmp_path):
    redis_server.kill()
    limiter = open_limiter(redis_server.url, state_dir=tmp_path)
    for method in (limiter.usage, limiter.refund, limiter.reset):
        with pytest.raises(StoreError):
            method("a")


def test_a_degraded_refusal_does_not_rule_out_a_retry(manual):
    decision = manual(quota(0)).acquire("a")._replace(degraded=True)
    assert str(Blocked("a", decision)).endswith("retry later")


INTERRUPTED = """
import signal, sys
import redis
from token_server import FlowRule, Limiter

limiter = Limiter(sys.argv[1], rules=FlowRule(resource="a", count=5), redis_timeout_ms=20_000)
action = limiter.close if sys.argv[2] == "close" else lambda: limiter.acquire("a")
signal.signal(signal.SIGALRM, lambda *_: action())
redis.from_url(sys.argv[1]).client_pause(1500)
signal.setitimer(signal.ITIMER_REAL, 0.75)
assert limiter.acquire("a")
"""


@pytest.mark.parametrize("action", ["close", "acquire"])
def test_a_signal_handler_may_use_the_limiter_whose_call_it_interrupts(redis_server, action):
    subprocess.run([sys.executable, "-c", INTERRUPTED, redis_server.url, action], check=True, timeout=60)


def leave_a_thread_running(url, answers):
    limiter = Limiter(url, rules=quota(5), redis_timeout_ms=PATIENT_MS)

    def ask_last():
        threading.main_thread().join()
        answers.put(limiter.acquire("a").allowed)

    threading.Thread(target=ask_last).start()


def test_a_workers_threads_may_use_the_limiter_after_its_target_returns(redis_server):
    context = multiprocessing.get_context("spawn")
    answers = context.SimpleQueue()
    worker = context.Process(target=leave_a_thread_running, args=(redis_server.url, answers), daemon=True)
    worker.start()
    worker.join(60)
    assert not answers.empty()
    assert answers.get()
