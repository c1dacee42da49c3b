"""Which calls a flow rule counts, the same in this process and in Redis."""

import time

import pytest

from tests.library.helpers import LONG, PATIENT_MS, admitted, enters, hold, per_value, quota
from tests.support import wire
from tests.support.documents import flow_rule
from tests.support.programs import wait_until
from tests.support.token_server import PATIENT
from tests.support.wire import Status
from token_server import (
    Behavior,
    Blocked,
    ClusterConfig,
    FlowRule,
    Grade,
    Reason,
    Strategy,
    Threshold,
    call_context,
)


def test_a_decision_says_what_is_left_and_when_to_retry(make_limiter):
    limiter = make_limiter(rule := quota(10))
    decisions = [limiter.acquire("a", count) for count in (4, 4, 4, 2)]

    assert list(map(bool, decisions)) == [True, True, False, True]
    assert [each.remaining for each in decisions] == [6, 2, 2, 0]
    assert {(each.rule, each.limit, each.degraded) for each in decisions} == {(rule, 10, False)}
    assert (decisions[0].reason, decisions[0].retry_after) == (Reason.WITHIN_LIMIT, None)
    assert decisions[2].reason is Reason.OVER_LIMIT
    assert 0.8 * LONG < decisions[2].retry_after <= decisions[2].reset_after <= LONG


def test_a_resource_with_no_rule_is_allowed(make_limiter):
    decision = make_limiter(quota(0)).acquire("b")
    assert (decision.allowed, decision.reason, decision.rule) == (True, Reason.NO_RULE, None)


@pytest.mark.parametrize(("limit", "count"), [(0, 1), (3, 4)])
def test_a_call_that_can_never_fit_is_told_of_no_wait(make_limiter, limit, count):
    decision = make_limiter(quota(limit)).acquire("a", count)
    assert (decision.allowed, decision.retry_after) == (False, None)


def test_a_limit_large_enough_to_lease_is_exact(make_limiter):
    assert admitted(make_limiter(quota(3000)), 4000) == 3000


def test_a_refusal_by_one_rule_costs_the_other_nothing(make_limiter):
    limiter = make_limiter(quota(5), quota(2, limit_app="web"))
    assert admitted(limiter, 50, origin="web") == 2
    assert admitted(limiter, 50) == 3


@pytest.mark.parametrize("values_in_cluster", [True, False])
def test_per_process_and_cluster_wide_rules_are_charged_together_or_not_at_all(on_redis, values_in_cluster):
    limiter = on_redis(
        quota(3, cluster_mode=not values_in_cluster), per_value(2, cluster_mode=values_in_cluster)
    )
    assert admitted(limiter, 9, args=["ann"]) == 2
    assert admitted(limiter, 9, args=["bob"]) == 1
    assert [limiter.usage("a", value)[0].used for value in (None, "ann", "bob")] == [3, 2, 1]


def test_each_origin_is_held_to_the_rules_that_apply_to_it(make_limiter):
    limiter = make_limiter(quota(12), quota(4, limit_app="web"), quota(2, limit_app="other"))
    assert [admitted(limiter, 9, origin=each) for each in ("web", "app", "cron", None)] == [4, 2, 2, 4]


def test_relate_shuts_a_resource_while_another_is_busy(make_limiter):
    limiter = make_limiter(quota(3, "read", strategy=Strategy.RELATE, ref_resource="write"))
    assert admitted(limiter, 2, "write") == 2
    assert admitted(limiter, 10, "read") == 10
    assert admitted(limiter, 1, "write") == 1
    assert admitted(limiter, 10, "read") == 0
    assert admitted(limiter, 10, "write") == 10


def test_chain_counts_only_the_calls_that_began_at_its_entrance(make_limiter):
    limiter = make_limiter(quota(3, strategy=Strategy.CHAIN, ref_resource="report"))
    assert admitted(limiter, 5) == 5
    with limiter.entry("checkout"), limiter.entry("report"):
        assert admitted(limiter, 5) == 5
    with limiter.entry("report"), limiter.entry("checkout"):
        assert admitted(limiter, 2) == 2
    with call_context("report"), limiter.entry("checkout"):
        assert admitted(limiter, 5) == 1
    assert admitted(limiter, 5) == 5


def test_a_regex_counts_each_whole_match_apart_and_beside_its_own_rules(make_limiter):
    limiter = make_limiter(quota(3, r"api/\w+", regex=True), quota(1, "api/x"))
    assert [admitted(limiter, 5, each) for each in ("api/a", "api/b", "api/x", "api/a/b")] == [3, 3, 1, 5]


def test_a_shadow_rule_counts_and_refuses_nothing(make_limiter):
    limiter = make_limiter(quota(5), shadow := quota(2, shadow=True))
    assert admitted(limiter, 9) == 5
    assert {each.rule: each.used for each in limiter.usage("a")}[shadow] == 2


def test_concurrency_counts_calls_until_they_end(make_limiter):
    limiter = make_limiter(FlowRule(resource="a", count=2, grade=Grade.CONCURRENCY))
    end_first, end_second = hold(limiter), hold(limiter)
    with pytest.raises(Blocked, match="retry later"):
        hold(limiter)
    end_first()
    with pytest.raises(KeyError), limiter.entry("a"):
        raise KeyError
    end_third = hold(limiter)
    assert not enters(limiter)
    end_second()
    end_third()
    assert limiter.usage("a")[0].used == 0


def test_acquire_neither_takes_nor_needs_a_slot(make_limiter):
    limiter = make_limiter(FlowRule(resource="a", count=1, grade=Grade.CONCURRENCY))
    assert admitted(limiter, 3) == 3
    with limiter.entry("a"):
        assert admitted(limiter, 3) == 3


@pytest.mark.parametrize("rate_in_cluster", [True, False])
def test_a_call_refused_for_its_rate_keeps_no_slot(make_limiter, rate_in_cluster):
    slots = FlowRule(resource="a", count=1, grade=Grade.CONCURRENCY, cluster_mode=not rate_in_cluster)
    limiter = make_limiter(slots, quota(0, limit_app="web", cluster_mode=rate_in_cluster))
    assert not enters(limiter, origin="web")
    assert enters(limiter)


def test_a_paced_call_waits_inside_acquire(make_limiter):
    limiter = make_limiter(FlowRule(resource="a", count=20, control_behavior=Behavior.PACE))
    started = time.monotonic()
    assert admitted(limiter, 5) == 5
    assert time.monotonic() - started >= 0.199


def test_pacing_refuses_a_call_whose_turn_is_too_far_off(make_limiter):
    limiter = make_limiter(quota(1, control_behavior=Behavior.PACE))
    assert limiter.acquire("a").wait == 0
    assert limiter.acquire("a").retry_after == pytest.approx(LONG, abs=60)


def test_a_cold_rule_admits_a_third(make_limiter):
    limiter = make_limiter(quota(90, control_behavior=Behavior.WARM_UP, warm_up_period_sec=1000 * LONG))
    assert admitted(limiter, 90) == 30


def test_a_prioritized_call_borrows_from_the_next_bucket(make_limiter):
    config = ClusterConfig(window_interval_ms=400, sample_count=1)
    limiter = make_limiter(FlowRule(resource="a", count=2.5, cluster_config=config))
    borrowed = wait_until(lambda: limiter.acquire("a", priority=True).wait, interval=0)
    assert 0 < borrowed <= 0.4


def test_timeout_waits_for_a_token(make_limiter):
    limiter = make_limiter(FlowRule(resource="a", count=1))
    started = time.monotonic()
    assert limiter.acquire("a")
    assert limiter.acquire("a", timeout=30)
    assert time.monotonic() - started >= 0.89


def test_nodes_share_a_cluster_wide_rule_but_not_a_per_process_one(on_redis):
    rules = quota(5, "shared"), quota(5, "own", cluster_mode=False)
    first, second = on_redis(*rules), on_redis(*rules)
    assert [admitted(first, 3, "shared"), admitted(second, 9, "shared")] == [3, 2]
    assert [admitted(first, 9, "own"), admitted(second, 9, "own")] == [5, 5]


def test_a_per_client_count_is_multiplied_by_the_processes(on_redis):
    rule = quota(5, cluster_config=ClusterConfig(threshold_type=Threshold.PER_CLIENT))
    first, second = on_redis(rule), on_redis(rule)
    wait_until(lambda: first.usage("a")[0].limit == second.usage("a")[0].limit == 10)
    assert admitted(first, 8) + admitted(second, 8) == 10


def test_java_clients_are_told_to_wait_for_their_turn_in_the_same_queue(
    start_server, redis_server, open_limiter
):
    rule = flow_rule(7, 0.01, controlBehavior=2, maxQueueingTimeMs=250_000)
    server = start_server("--redis", redis_server.url, *PATIENT, rules={"flow": [rule]})
    limiter = open_limiter(redis_server.url, redis_timeout_ms=PATIENT_MS)
    assert wait_until(lambda: limiter.acquire("rule-7").rule)

    replies = server.connect("default").pipeline([wire.flow(7)] * 3)
    assert [each.status for each in replies] == [Status.SHOULD_WAIT, Status.SHOULD_WAIT, Status.BLOCKED]
    assert 60_000 < replies[0].wait_ms <= 100_000
    assert replies[1].wait_ms - replies[0].wait_ms == pytest.approx(100_000, rel=0.1)


def test_a_shadow_rule_for_an_origin_does_not_exempt_it_from_the_others_rule(make_limiter):
    limiter = make_limiter(quota(2, limit_app="other"), quota(5, limit_app="web", shadow=True))
    assert admitted(limiter, 9, origin="web") == 2


def test_a_rate_and_a_longer_quota_are_both_enforced_on_the_real_clock(make_limiter):
    limiter, started = make_limiter(FlowRule(resource="a", count=10), longer := quota(25)), time.monotonic()
    total = 0
    while (decision := limiter.acquire("a")) or decision.rule != longer:
        total += decision.allowed
        time.sleep(0.002)
    assert total == 25
    assert time.monotonic() - started >= 1.79


def test_a_rule_warms_up_on_the_real_clock(make_limiter):
    limiter = make_limiter(
        FlowRule(resource="a", count=30, control_behavior=Behavior.WARM_UP, warm_up_period_sec=1)
    )
    times = []

    def gets_its_whole_count():
        times.extend([time.monotonic()] * admitted(limiter, 30))
        return len(times) >= 30 and times[-1] - times[-30] < 0.85

    assert not limiter.acquire("a", 11)
    wait_until(gets_its_whole_count)


def test_a_timeout_bounds_a_paced_wait_and_gives_up_no_turn(make_limiter):
    limiter = make_limiter(quota(1, control_behavior=Behavior.PACE, max_queueing_time_ms=10**8))
    assert limiter.acquire("a", timeout=0)
    for timeout in (0, 0.01, 600):
        assert not limiter.acquire("a", timeout=timeout)
    limiter.refund("a")
    assert limiter.acquire("a", timeout=0)
