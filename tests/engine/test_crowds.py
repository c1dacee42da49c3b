"""Calls for seldom-seen values, which go to Redis in columns, keep the guarantees of any other call."""

import pytest

from tests.engine.simulation import Cluster
from token_server import ParamFlowRule

TIMEOUT = 0.015
USERS = [f"user-{number}" for number in range(300)]


def hourly(count):
    return [ParamFlowRule(resource="orders", param_idx=0, count=count, duration_in_sec=3600)]


def left_for_each(cluster, node):
    return {cluster.admitted(node, "orders", 9, args=(user,)) for user in USERS}


@pytest.mark.parametrize("lanes", [1, 8])
def test_a_crowd_and_single_calls_count_together(lanes):
    cluster = Cluster(3, hourly(1), lanes=lanes)
    assert sum(cluster.admitted(0, "orders", 1, args=(user,)) for user in USERS[:100]) == 100

    assert cluster.admitted_in_crowd(1, "orders", USERS) == set(USERS[100:])
    assert left_for_each(cluster, 2) == {0}
    [tally] = cluster.engines[1].namespace("shop").tallies.values()
    assert (tally.admitted, tally.refused) == (200, 100)


def test_what_a_crowd_saw_spent_stays_spent_in_an_outage():
    cluster = Cluster(2, hourly(1))
    assert len(cluster.admitted_in_crowd(0, "orders", USERS)) == len(USERS)
    cluster.cut_off(0)

    assert left_for_each(cluster, 0) == {0}


def test_a_crowd_admitted_in_an_outage_is_charged_afterwards():
    cluster = Cluster(2, hourly(3))
    cluster.cut_off(0)
    assert len(cluster.admitted_in_crowd(0, "orders", USERS)) == len(USERS)
    cluster.connect(0)
    cluster.run(0.5)

    assert left_for_each(cluster, 1) == {2}


def test_an_overdue_crowd_is_answered_at_the_timeout_and_charged_once():
    cluster = Cluster(2, hourly(3), delay=lambda: 0.05, timeout=TIMEOUT)
    assert len(cluster.admitted_in_crowd(0, "orders", USERS)) == len(USERS)
    assert cluster.now == pytest.approx(TIMEOUT, abs=0.0011)
    cluster.delay = lambda: 0.0001
    cluster.run(0.5)

    assert left_for_each(cluster, 1) == {2}


def test_a_crowd_whose_reply_was_lost_is_never_sent_again():
    cluster = Cluster(2, hourly(3))
    cluster.at(0.00005, lambda: cluster.cut_off(0))
    assert len(cluster.admitted_in_crowd(0, "orders", USERS)) == len(USERS)
    cluster.connect(0)
    cluster.run(0.5)

    assert left_for_each(cluster, 1) == {2}


def test_a_crowd_does_not_overtake_an_earlier_call_for_one_of_its_values():
    cluster = Cluster(1, hourly(1))
    cluster.call(0, "orders", args=("in flight",))
    cluster.call(0, "orders", args=(USERS[0],))
    cluster.install(0, hourly(1))  # The new version has seen no value.

    assert cluster.admitted_in_crowd(0, "orders", USERS[:9]) == set(USERS[1:9])


def test_a_crowd_does_not_overtake_the_return_of_a_lease():
    cluster = Cluster(1, hourly(10_000))
    assert sum(cluster.admitted(0, "orders", 1, args=("busy",)) for _ in range(10)) == 10
    assert cluster.engines[0].remotes[0].leased
    cluster.install(0, hourly(10_000))

    assert cluster.admitted_in_crowd(0, "orders", ["busy"], cost=9990) == {"busy"}


def test_a_long_quota_of_many_values_leaves_redis_alone_while_it_is_idle():
    cluster = Cluster(1, hourly(1))
    cluster.admitted_in_crowd(0, "orders", [f"user-{number}" for number in range(10_000)])
    calls = cluster.store.calls
    cluster.install(0, hourly(2))
    cluster.run(30)

    assert cluster.store.calls == calls
