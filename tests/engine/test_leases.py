"""Leases spare a busy counter its trips to Redis, and are never spent outside their bucket."""

import itertools
import random
from functools import partial

from tests.engine.simulation import Cluster
from token_server import FlowRule, ParamFlowRule


def call_at_random(cluster, resources, rate, seconds):
    rng = random.Random(1)
    for _ in range(int(rate * seconds)):
        call = partial(cluster.call, rng.randrange(len(cluster.engines)), rng.choice(resources))
        cluster.at(cluster.now + rng.random() * seconds, call)


def test_a_busy_rule_is_served_from_leases_and_unspent_ones_go_back():
    cluster = Cluster(2, [FlowRule(resource="orders", count=1_000_000, duration_in_sec=3600)])
    call_at_random(cluster, ["orders"], 40_000, 0.5)
    cluster.run(1)
    assert cluster.store.calls < 20_000 / 100

    assert cluster.admitted(0, "orders", 1, cost=980_001) == 0
    assert cluster.admitted(0, "orders", 1, cost=980_000) == 980_000


def test_leases_serve_a_call_that_also_has_a_per_process_limit():
    rules = [
        FlowRule(resource="orders", count=10**6),
        FlowRule(resource="orders", count=10**8, duration_in_sec=60),
        ParamFlowRule(resource="orders", param_idx=0, count=10**6, burst_count=1, cluster_mode=False),
    ]
    cluster = Cluster(1, rules)

    assert sum(cluster.admitted(0, "orders", 1, args=("a",)) for _ in range(2000)) == 2000
    assert cluster.store.calls < 30
    assert cluster.engines[0].namespace("shop").decisions() == 2000


def test_many_busy_rules_are_each_visited_about_once_a_bucket():
    resources = [f"orders-{number}" for number in range(200)]
    cluster = Cluster(1, [FlowRule(resource=name, count=10**6) for name in resources], delay=lambda: 0.001)
    call_at_random(cluster, resources, 12_000, 1.5)
    cluster.run(0.45)
    visits = cluster.store.visits
    cluster.run(1)

    assert cluster.store.visits - visits < 10 * len(resources) * 1.15


def answered_at_once(cluster, at):
    cluster.run(at - cluster.now)
    cluster.admitted(0, "orders", 1)
    return cluster.outcomes[-1].answered_at == cluster.outcomes[-1].asked_at


def leased_after_a_slow_trip(quick_trip_at):
    """The lease is asked for at 10.01 s, and Redis grants it 30 ms later."""
    cluster = Cluster(1, [FlowRule(resource="orders", count=10**6)])
    cluster.run(quick_trip_at)
    cluster.admitted(0, "orders", 1)
    cluster.run(10.01 - cluster.now)
    cluster.delay = partial(next, itertools.chain([0.03], itertools.repeat(0.0001)))
    book = cluster.books[0]
    counter = book.plan("orders", cluster.now).only_gate.single
    for _ in range(10):
        book.engine.ask(counter, 1, False, lambda *_: None, None)
    cluster.step(0)
    return cluster


def test_a_lease_that_queued_on_its_way_lasts_to_the_end_of_its_bucket_and_no_longer():
    cluster = leased_after_a_slow_trip(quick_trip_at=9.99)

    assert answered_at_once(cluster, 10.099)
    assert not answered_at_once(cluster, 10.1)


def test_with_no_quick_trip_of_late_a_lease_is_timed_from_its_sending():
    cluster = leased_after_a_slow_trip(quick_trip_at=9.9)

    assert answered_at_once(cluster, 10.069)
    assert not answered_at_once(cluster, 10.07)


def test_a_lease_ends_with_its_bucket_after_the_clock_of_redis_has_jumped():
    cluster = Cluster(1, [FlowRule(resource="orders", count=10**6)])
    cluster.admitted(0, "orders", 1)
    cluster.store_ahead = 0.05
    cluster.admitted(0, "orders", 50)

    assert answered_at_once(cluster, 0.049)
    assert not answered_at_once(cluster, 0.05)
