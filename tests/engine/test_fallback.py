"""Guarantees 4 and 5, on a fake clock: timeouts, shares, debts and late replies."""

import pytest

from tests.engine.simulation import Cluster
from token_server import Behavior, FlowRule, OnRedisFailure, ParamFlowRule, Reason

TIMEOUT = 0.015


def hourly(count, **fields):
    return [FlowRule(resource="orders", count=count, duration_in_sec=3600, **fields)]


def test_a_cut_off_node_admits_its_share_of_what_it_saw_left_and_pays_it_afterwards():
    cluster = Cluster(3, hourly(100))
    assert cluster.admitted(0, "orders", 30) == 30
    cluster.cut_off(0)

    assert cluster.admitted(0, "orders", 100) == 24  # 70 / 3, rounded up.
    assert all(outcome.decision.degraded for outcome in cluster.outcomes[30:])
    cluster.connect(0)
    cluster.run(0.1)
    assert cluster.admitted(1, "orders", 100) == 46


def test_a_quota_seen_spent_stays_spent_until_it_leaves_the_window():
    cluster = Cluster(2, [ParamFlowRule(resource="orders", param_idx=0, count=4, duration_in_sec=10)])
    assert cluster.admitted(0, "orders", 9, args=("spent",)) == 4
    cluster.cut_off(0)
    cluster.run(9.5)

    assert cluster.admitted(0, "orders", 9, args=("spent",)) == 0
    assert cluster.admitted(0, "orders", 9, args=("fresh",)) == 2
    cluster.run(0.6)
    assert cluster.admitted(0, "orders", 9, args=("spent",)) == 2


def test_an_overdue_call_is_decided_at_the_timeout_and_later_ones_do_not_wait():
    cluster = Cluster(1, hourly(100), delay=lambda: 5.0, timeout=TIMEOUT)
    cluster.admitted(0, "orders", 1)
    cluster.admitted(0, "orders", 1)

    first, second = cluster.outcomes
    assert first.answered_at - first.asked_at == pytest.approx(TIMEOUT)
    assert second.answered_at == second.asked_at
    assert first.decision.degraded


def test_a_call_queued_behind_a_slow_one_still_gets_its_answer_in_time():
    delays = iter([0.007, 0.007])
    cluster = Cluster(1, hourly(100), delay=lambda: next(delays, 5.0), timeout=TIMEOUT)
    cluster.call(0, "orders")
    cluster.call(0, "orders")
    while (deadline := cluster.engines[0].next_deadline()) is not None:
        cluster.run(max(0, deadline - cluster.now) + 1e-9)
        cluster.step(0)

    assert len(cluster.outcomes) == 2
    assert max(outcome.answered_at for outcome in cluster.outcomes) < TIMEOUT * 1.15


def test_repeated_outages_grant_nothing_new():
    cluster = Cluster(2, hourly(100), delay=lambda: 3600.0, timeout=TIMEOUT)
    admitted = 0
    for _ in range(10):
        admitted += cluster.admitted(0, "orders", 20)
        cluster.cut_off(0)
        cluster.connect(0)
        cluster.run(0.2)
    assert admitted == 50


def test_a_late_reply_ends_the_fallback_and_nothing_is_charged_twice():
    cluster = Cluster(2, hourly(100), delay=lambda: 0.05, timeout=TIMEOUT)
    assert cluster.admitted(0, "orders", 1, cost=10) == 10
    assert cluster.admitted(0, "orders", 1, cost=5) == 5
    cluster.delay = lambda: 0.0001
    cluster.run(0.2)

    assert cluster.admitted(0, "orders", 200) == 85
    assert not cluster.outcomes[-1].decision.degraded


def test_what_the_node_refused_alone_but_redis_charged_late_is_given_back():
    cluster = Cluster(2, hourly(100), delay=lambda: 0.05, timeout=TIMEOUT)
    assert cluster.admitted(0, "orders", 1, cost=80) == 0
    cluster.delay = lambda: 0.0001
    cluster.run(0.2)

    assert cluster.admitted(1, "orders", 200) == 100


def test_a_charge_whose_reply_was_lost_is_never_sent_again():
    cluster = Cluster(2, hourly(100))
    cluster.call(0, "orders", cost=10)
    cluster.cut_off(0)
    assert cluster.outcomes[0].decision
    cluster.connect(0)
    cluster.run(0.2)

    assert cluster.admitted(1, "orders", 200) == 90


def test_a_token_bucket_and_pacing_are_shared_out_too():
    bucket = ParamFlowRule(resource="orders", param_idx=0, count=10, burst_count=10, duration_in_sec=3600)
    paced = FlowRule(resource="mail", count=100, control_behavior=Behavior.PACE, max_queueing_time_ms=1000)
    cluster = Cluster(4, [bucket, paced])
    cluster.cut_off(0)

    assert cluster.admitted(0, "orders", 50, args=("a",)) == 5
    assert cluster.admitted(0, "mail", 200) == 26  # One at once, and a second's worth at 25 a second.


@pytest.mark.parametrize(("choice", "admitted"), [(OnRedisFailure.ALLOW, 30), (OnRedisFailure.DENY, 0)])
def test_a_rule_may_allow_or_deny_everything_instead(choice, admitted):
    cluster = Cluster(2, hourly(20, on_redis_failure=choice))
    cluster.cut_off(0)

    assert cluster.admitted(0, "orders", 30) == admitted
    assert {outcome.decision.reason for outcome in cluster.outcomes} == {Reason.STORE_DOWN}
    cluster.connect(0)
    cluster.run(0.2)
    assert cluster.admitted(0, "orders", 30) == max(0, 20 - admitted)


def test_one_shard_being_away_leaves_the_others_exact():
    cluster = Cluster(
        2, [ParamFlowRule(resource="orders", param_idx=0, count=4, duration_in_sec=60)], lanes=8
    )
    cluster.engines[0].disconnect(cluster.engines[0].remotes[0], cluster.now)
    got = [cluster.admitted(0, "orders", 5, args=(value,)) for value in range(80)]

    alone = {outcome.call.args[0] for outcome in cluster.outcomes if outcome.decision.degraded}
    assert 0 < len(alone) < 30
    assert got == [2 if value in alone else 4 for value in range(80)]


def test_debts_of_a_finely_divided_window_are_few_and_all_paid():
    config = {"sampleCount": 1000, "windowIntervalMs": 10_000}
    cluster = Cluster(1, [FlowRule(resource="orders", count=30, cluster_config=config)])
    cluster.cut_off(0)
    for _ in range(200):
        assert cluster.admitted(0, "orders", 1) == 1
        cluster.run(0.02)
    (share,) = cluster.engines[0].remotes[0].owing
    assert len(share.debts) <= 10

    cluster.connect(0)
    assert cluster.admitted(0, "orders", 300) == 100


def test_one_absurd_count_does_not_shut_a_paced_rule():
    cluster = Cluster(1, [FlowRule(resource="mail", count=10, control_behavior=Behavior.PACE)])

    assert cluster.admitted(0, "mail", 1, cost=1_000_000) == 0
    assert cluster.admitted(0, "mail", 1) == 1


def test_a_stream_of_new_values_does_not_fill_the_table_with_expired_shares(monkeypatch):
    monkeypatch.setattr("token_server.engine.engine.MAX_VALUES_PER_LIMIT", 12_000)
    cluster = Cluster(1, [ParamFlowRule(resource="orders", param_idx=0, count=1)])
    cluster.cut_off(0)
    for value in range(20_000):
        cluster.call(0, "orders", args=(value,))
        cluster.run(1 / 8000)

    assert [bool(outcome.decision) for outcome in cluster.outcomes] == [True] * 20_000
