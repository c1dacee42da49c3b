"""How limits move with time, on a manual clock."""

import pytest

from tests.library.helpers import admitted
from token_server import Behavior, FlowRule, Limiter, ManualClock, ParamFlowRule


def rate(count, **fields):
    return FlowRule(resource="a", count=count, **fields)


def paced(count, **fields):
    return rate(count, control_behavior=Behavior.PACE, **fields)


def each_second(limiter, clock, seconds, calls_per_ms=1, step_ms=5):
    """What saturating demand gets in each second."""
    totals = [0] * seconds
    for at_ms in range(0, seconds * 1000, step_ms):
        totals[at_ms // 1000] += admitted(limiter, calls_per_ms)
        clock.advance(step_ms / 1000)
    return totals


def test_tokens_come_back_as_their_bucket_leaves_the_window(manual, clock):
    limiter = manual(rate(10))
    assert admitted(limiter, 4) == 4
    clock.advance(0.55)
    assert admitted(limiter, 10) == 6
    for step, expected in [(0.449, 0), (0.001, 4), (0.499, 0), (0.001, 6)]:
        clock.advance(step)
        assert admitted(limiter, 10) == expected


@pytest.mark.parametrize(
    "rule",
    [
        rate(3),
        rate(0.3),
        rate(7, duration_in_sec=60),
        rate(2, period="hour"),
        paced(3, max_queueing_time_ms=1),
        ParamFlowRule(resource="a", param_idx=0, count=3, burst_count=2),
    ],
    ids=["second", "fraction", "minute", "calendar", "pacing", "burst"],
)
def test_a_refused_caller_gets_through_after_the_wait_it_was_told_and_no_sooner(manual, clock, rule):
    limiter = manual(rule)
    for _ in range(20):
        clock.advance(0.0137)
        while refused := limiter.acquire("a", args=["ann"]):
            pass
        clock.advance(refused.retry_after - 0.002)
        assert not limiter.acquire("a", args=["ann"])
        clock.advance(0.002)
        assert limiter.acquire("a", args=["ann"])


@pytest.mark.parametrize(("count", "expected"), [(2.5, [2, 2, 2, 2]), (0.5, [1, 0, 1, 0])])
def test_a_fraction_rounds_down_or_lengthens_the_window(manual, clock, count, expected):
    assert each_second(manual(rate(count)), clock, 4) == expected


def test_ten_a_second_and_a_hundred_a_minute_are_both_enforced(manual, clock):
    per_second, per_minute = rate(10), rate(100, duration_in_sec=60)
    limiter = manual(per_second, per_minute)
    assert each_second(limiter, clock, 59, step_ms=20) == [10] * 10 + [0] * 49

    assert limiter.acquire("a").rule == per_minute
    assert {each.rule: each.used for each in limiter.usage("a")} == {per_second: 0, per_minute: 100}
    clock.advance(1)
    assert admitted(limiter, 50) == 10
    assert limiter.acquire("a").rule == per_second


def test_pacing_queues_calls_up_to_its_limit(sleepless):
    limiter, _ = sleepless(paced(10, max_queueing_time_ms=300))
    assert [limiter.acquire("a").wait for _ in range(4)] == pytest.approx([0, 0.1, 0.2, 0.3], abs=1e-5)
    assert limiter.acquire("a").retry_after == pytest.approx(0.1, abs=1e-5)


def test_idle_time_earns_a_paced_rule_no_burst(manual, clock):
    limiter = manual(paced(10))
    limiter.acquire("a")
    clock.advance(60)
    started = clock.now()
    assert admitted(limiter, 11) == 11
    assert clock.now() - started == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("count", [0.2, 3, 5000, 30_000])
def test_pacing_holds_its_rate(manual, clock, count):
    limiter, started = manual(paced(count, max_queueing_time_ms=10_000)), clock.now()
    assert admitted(limiter, 1001) == 1001
    assert 1000 / (clock.now() - started) == pytest.approx(count, rel=0.005)


def test_a_paced_call_above_a_windows_worth_pays_the_excess_after_its_turn(sleepless):
    limiter, _ = sleepless(paced(10, max_queueing_time_ms=60_000))
    waits = [limiter.acquire("a", count).wait for count in (1, 30, 1)]
    assert waits == pytest.approx([0, 1, 3.1], abs=1e-5)


def test_a_paced_call_above_a_hundred_windows_worth_is_refused_outright(manual):
    limiter = manual(paced(10))
    refused = limiter.acquire("a", 1001)
    assert (refused.allowed, refused.retry_after) == (False, None)
    assert limiter.acquire("a", 1000)


def test_warm_up_climbs_under_load_and_cools_when_idle(manual, clock):
    limiter = manual(rate(10, control_behavior=Behavior.WARM_UP, warm_up_period_sec=5))
    assert each_second(limiter, clock, 9) == [3, 3, 3, 4, 5, 6, 9, 10, 10]
    clock.advance(5)
    assert each_second(limiter, clock, 1) == [3]


def test_a_small_warm_up_still_admits_and_warms(manual, clock):
    totals = each_second(manual(rate(2, control_behavior=Behavior.WARM_UP)), clock, 20, step_ms=50)
    assert (totals[0], totals[-1]) == (1, 2)


def test_paced_warm_up_narrows_the_gap_between_calls(manual):
    limiter = manual(rate(100, control_behavior=Behavior.WARM_UP_PACE, warm_up_period_sec=3))
    waits = [limiter.acquire("a").wait for _ in range(400)]
    assert (waits[1], waits[-1]) == pytest.approx((0.03, 0.01), abs=1e-5)


def test_priority_borrows_only_what_the_next_bucket_will_free(sleepless):
    limiter, clock = sleepless(rate(2))
    assert admitted(limiter, 2) == 2
    clock.advance(0.85)
    assert not limiter.acquire("a", priority=True)
    clock.advance(0.1)
    assert not limiter.acquire("a")
    assert limiter.acquire("a", priority=True).wait == pytest.approx(0.05, abs=1e-5)
    assert admitted(limiter, 5, priority=True) == 1
    clock.advance(0.05)
    assert not limiter.acquire("a")
    clock.advance(1)
    assert admitted(limiter, 5) == 2


def test_timeout_waits_only_when_the_token_will_come_in_time(manual, clock):
    limiter, started = manual(rate(1, duration_in_sec=10)), clock.now()
    assert limiter.acquire("a", timeout=0)
    assert not limiter.acquire("a", timeout=9.9)
    assert not limiter.acquire("a", 2, timeout=1000)
    assert clock.now() == started
    assert limiter.acquire("a", timeout=10)
    assert clock.now() - started == pytest.approx(10)


def test_timeout_waits_in_a_task_too(manual, clock, loop):
    limiter, started = manual(rate(1, duration_in_sec=10)), clock.now()

    async def main():
        return [bool(await limiter.acquire_async("a", timeout=timeout)) for timeout in (0, 9.9, 10)]

    assert loop.run(main) == [True, False, True]
    assert clock.now() - started == pytest.approx(10)


def test_a_manual_clock_neither_steps_back_nor_goes_with_redis(shared_redis):
    with pytest.raises(ValueError, match="seconds"):
        ManualClock().advance(-1)
    with pytest.raises(ValueError, match="clock"):
        Limiter(shared_redis.url, clock=ManualClock())


@pytest.mark.parametrize("queueing_ms", [1, 500, 5000])
def test_timeout_bounds_the_whole_wait_of_a_paced_call(manual, clock, queueing_ms):
    limiter, started = manual(paced(1, max_queueing_time_ms=queueing_ms)), clock.now()
    assert limiter.acquire("a", timeout=0)
    assert not limiter.acquire("a", timeout=0.9)
    assert clock.now() - started < 0.901
    assert limiter.acquire("a", timeout=1)
    assert clock.now() - started == pytest.approx(1, abs=0.002)
    assert limiter.acquire("a", timeout=float("inf"))


@pytest.mark.parametrize("queueing_ms", [1, 500, 5000])
def test_a_paced_call_whose_turn_is_past_its_timeout_is_refused_at_once(manual, clock, queueing_ms):
    limiter, started = manual(paced(1, max_queueing_time_ms=queueing_ms)), clock.now()
    assert limiter.acquire("a")
    assert not limiter.acquire("a", timeout=0.9)
    assert clock.now() == started


def test_a_hurried_callers_refusal_is_not_passed_on_to_a_patient_one(manual):
    limiter = manual(paced(1, max_queueing_time_ms=5000))
    assert limiter.acquire("a")
    assert limiter.acquire("a", timeout=0).retry_after == pytest.approx(1, abs=0.002)
    assert limiter.acquire("a").wait == pytest.approx(1)
