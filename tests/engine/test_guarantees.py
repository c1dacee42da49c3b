"""Guarantees 1 to 3, over seeded random nodes, costs, delays and edits, against a plain model."""

import random
from collections import Counter
from functools import partial

import pytest

from tests.engine.simulation import Cluster
from token_server import FlowRule, ParamFlowRule

SEEDS = range(12)


def bucket(seconds):
    return int(seconds * 10 + 1e-7)


def schedule(cluster, rng, rate, seconds, make_call):
    start = cluster.now
    for _ in range(int(rate * seconds)):
        node = rng.randrange(len(cluster.engines))
        cluster.at(start + rng.random() * seconds, partial(cluster.call, node, "orders", **make_call()))


def certain_usage(outcomes):
    """For each window, the tokens of the calls that were both made and answered inside it."""
    used = Counter()
    for outcome in outcomes:
        if outcome.decision:
            for newest in range(bucket(outcome.answered_at), bucket(outcome.asked_at) + 10):
                used[newest] += outcome.call.cost
    return used


@pytest.mark.parametrize("seed", SEEDS)
def test_no_window_holds_more_than_the_limit_and_saturation_fills_them(seed):
    rng = random.Random(seed)
    nodes, limit, longest = rng.randint(1, 4), rng.choice([7, 300, 2500, 6000]), rng.choice([0.0002, 0.002])
    rules = [FlowRule(resource="orders", count=limit)]
    cluster = Cluster(nodes, rules, delay=lambda: rng.random() * longest)
    costs = rng.choice([[1], [1, 1, 2, 5]])
    schedule(cluster, rng, max(limit * 1.6, 200), 3, lambda: {"cost": rng.choice(costs)})
    for _ in range(5):  # Publishing the same rule again must refill nothing.
        cluster.at(rng.random() * 3, partial(cluster.install, rng.randrange(nodes), rules))
    cluster.run(3.1)

    assert max(certain_usage(cluster.outcomes).values()) <= limit
    assert sum(outcome.call.cost for outcome in cluster.outcomes if outcome.decision) >= 3 * limit * 0.99


@pytest.mark.parametrize("seed", SEEDS)
def test_edits_under_load_never_admit_more_than_the_highest_count_in_force(seed):
    rng = random.Random(seed)
    nodes, counts = rng.randint(1, 3), [rng.randint(1300, 4000) for _ in range(4)]
    cluster = Cluster(
        nodes, [FlowRule(resource="orders", count=counts[0])], delay=lambda: rng.random() / 1000
    )
    for number, count in enumerate(counts):
        for node in range(nodes):
            cluster.at(
                number * 0.7 + 0.03,
                partial(cluster.install, node, [FlowRule(resource="orders", count=count)]),
            )
    schedule(cluster, rng, 6000, 2.8, dict)
    cluster.run(3)

    used = certain_usage(cluster.outcomes)
    for newest in range(28):
        in_force = counts[max(0, newest - 10) // 7 : newest // 7 + 1]
        assert used[newest] <= max(in_force)
    assert used[27] >= min(counts[2:]) * 0.98


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("seed", SEEDS)
def test_calls_made_one_at_a_time_get_exactly_what_a_plain_model_gives(seed, lanes):
    """Small limits are exact, and a call refused by one limit is charged to none."""
    rng = random.Random(seed)
    nodes, counts = rng.randint(1, 4), {"total": 30, "value": 6, "minute": 120}

    def rules():
        return [
            FlowRule(resource="orders", count=counts["total"]),
            FlowRule(resource="orders", count=counts["minute"], duration_in_sec=60, cluster_mode=nodes > 1),
            ParamFlowRule(resource="orders", param_idx=0, count=counts["value"]),
        ]

    cluster = Cluster(nodes, rules(), delay=lambda: rng.random() / 1000, lanes=lanes)
    ledger = []
    for _ in range(400):
        # A refusal is remembered to the end of its tenth of a second, so the model keeps clear of edges.
        cluster.run(rng.choice([0.01, 0.01, 0.05, 0.3]))
        if bucket(cluster.now) != bucket(cluster.now + 0.012):
            cluster.run(0.013)
        if rng.random() < 0.05:
            counts[rng.choice(["total", "value"])] = rng.randint(0, 35)
            for node in range(nodes):
                cluster.install(node, rules())
        cost, values = rng.randint(1, 3), rng.choices("abcd", k=rng.randint(1, 2))
        wanted = Counter({"total": cost, "minute": cost})
        for value in values:
            wanted[value] += cost
        used = Counter()
        for at, charges in ledger:
            for name, tokens in charges.items():
                scale = 60 if name == "minute" else 1
                used[name] += tokens * (bucket(cluster.now / scale) - bucket(at / scale) < 10)
        fits = all(
            used[name] + tokens <= counts.get(name, counts["value"]) for name, tokens in wanted.items()
        )
        if fits:
            ledger.append((cluster.now, wanted))

        assert bool(cluster.admitted(rng.randrange(nodes), "orders", 1, cost=cost, args=(values,))) == fits
    assert 20 < len(ledger) < 380


def test_a_refusal_is_remembered_but_not_past_a_change_of_rule():
    cluster = Cluster(1, [FlowRule(resource="orders", count=2, duration_in_sec=60)])
    assert cluster.admitted(0, "orders", 3) == 2
    calls = cluster.store.calls
    assert cluster.admitted(0, "orders", 1000) == 0
    assert cluster.store.calls == calls

    cluster.install(0, [FlowRule(resource="orders", count=3, duration_in_sec=60)])
    assert cluster.admitted(0, "orders", 5) == 1


def test_calls_that_wait_for_redis_share_one_script_call():
    cluster = Cluster(1, [ParamFlowRule(resource="orders", param_idx=0, count=1)])
    for value in range(41):
        cluster.call(0, "orders", args=(value,))
    cluster.run(0.01)

    assert [bool(outcome.decision) for outcome in cluster.outcomes] == [True] * 41
    assert cluster.store.calls == 2
