"""The same rules and traffic give the same decisions here as in Sentinel 1.8.9."""

from collections import Counter

import pytest

from tests.differential.traffic import Call, replay, traffic
from token_server.engine.system import HostLoad
from token_server.node.host import HostSampler

SEEDS = range(3)
ORIGINS = [None, "web", "app", "batch"]
USERS = [("ann",), ("bob",), ("cy",)]
LASTING = [0, 5, 40, 200, 600]


def rules(kind, *each):
    return {kind: [{"resource": "a", **fields} for fields in each]}


def flow(*each):
    return rules("flow", *each)


def param(**fields):
    return rules("param-flow", {"paramIdx": 0, **fields})


def degrade(*each):
    return rules("degrade", *({"timeWindow": 1, **fields} for fields in each))


# Rules, and the calls a second and choices of their traffic.
CALL_BY_CALL = {
    "rate": (flow({"count": 10}), 20, {}),
    "rate with costs": (flow({"count": 20}), 15, {"count": [1, 2, 7, 21]}),
    "fractional rate": (flow({"count": 2.5}), 6, {}),
    "rate high enough to lease": (flow({"count": 500}), 600, {"seconds": 10}),
    "concurrency": (flow({"count": 4, "grade": 0}), 25, {"lasts_ms": LASTING, "count": [1, 1, 3]}),
    "rate and concurrency": (flow({"count": 3, "grade": 0}, {"count": 12}), 25, {"lasts_ms": LASTING}),
    "pacing": (flow({"count": 10, "controlBehavior": 2}), 12, {"count": [1, 1, 3]}),
    "pacing in nanoseconds": (flow({"count": 13.37, "controlBehavior": 2, "maxQueueingTimeMs": 211}), 20, {}),
    "pacing for others": (
        flow({"count": 5, "controlBehavior": 2, "limitApp": "other"}),
        12,
        {"origin": ORIGINS},
    ),
    "warm-up": (flow({"count": 30, "controlBehavior": 1, "warmUpPeriodSec": 4}), 40, {}),
    "slow warm-up": (flow({"count": 100, "controlBehavior": 1}), 120, {"steady": True, "seconds": 15}),
    "origins": (
        flow({"count": 14}, {"count": 6, "limitApp": "web"}, {"count": 3, "limitApp": "other"}),
        25,
        {"origin": ORIGINS},
    ),
    "relate": (flow({"count": 8, "strategy": 1, "refResource": "b"}), 20, {"resource": "ab"}),
    "relate to a limited resource": (
        flow({"count": 6, "strategy": 1, "refResource": "b"}, {"resource": "b", "count": 7}),
        20,
        {"resource": "ab", "count": [1, 2]},
    ),
    "relate by concurrency": (
        flow({"count": 2, "grade": 0, "strategy": 1, "refResource": "b"}),
        20,
        {"resource": "ab", "lasts_ms": LASTING},
    ),
    "chain": (flow({"count": 5, "strategy": 2, "refResource": "x"}), 20, {"entrance": "xy"}),
    "chain for one origin": (
        flow({"count": 6, "strategy": 2, "refResource": "x", "limitApp": "web"}),
        30,
        {"entrance": "xy", "origin": ORIGINS},
    ),
    "regex": (flow({"resource": "[ab]", "regex": True, "count": 5}, {"count": 3}), 20, {"resource": "abc"}),
    "values in flight": (param(count=2, grade=0), 40, {"args": USERS, "lasts_ms": LASTING, "count": [1, 3]}),
    "values in flight with exceptions": (
        param(count=1, grade=0, paramIdx=-1, paramFlowItemList=[{"object": "ann", "count": 3}]),
        40,
        {"args": [("x", "ann"), ("x", "bob"), ("y", "bob"), ("x", None)], "lasts_ms": LASTING},
    ),
    "paced values": (param(count=4, controlBehavior=2, maxQueueingTimeMs=400), 15, {"args": [*USERS, ()]}),
    "paced values with no queue": (param(count=10, durationInSec=2, controlBehavior=2), 15, {"args": USERS}),
    "slow calls": (degrade({"grade": 0, "count": 40, "slowRatioThreshold": 0.4}), 20, {"lasts_ms": LASTING}),
    "only slow calls": (degrade({"grade": 0, "count": 4, "minRequestAmount": 3}), 20, {"lasts_ms": LASTING}),
    "error ratio": (degrade({"grade": 1, "count": 0.5}), 20, {"fails": [True, False], "lasts_ms": LASTING}),
    "error count": (
        degrade({"grade": 2, "count": 6, "statIntervalMs": 2500, "timeWindow": 2}),
        20,
        {"fails": [True, False, False]},
    ),
    "two breakers": (
        degrade({"grade": 2, "count": 3}, {"grade": 1, "count": 0.4, "timeWindow": 2}),
        20,
        {"fails": [True, False, False]},
    ),
    "regex breakers": (
        degrade({"resource": "[ab]", "regex": True, "grade": 2, "count": 2}),
        30,
        {"resource": "abc", "fails": [True, False]},
    ),
    "allow list": (rules("authority", {"limitApp": "web,app"}), 3, {"origin": ["web", "app", "we", "Web"]}),
    "deny list": (rules("authority", {"limitApp": "web,app", "strategy": 1}), 3, {"origin": ORIGINS}),
    "inbound rate": ({"system": [{"qps": 10}]}, 30, {"resource": "ab", "inbound": [True, True, False]}),
    "inbound response time": ({"system": [{"avgRt": 150}]}, 30, {"inbound": [True], "lasts_ms": LASTING}),
    "all together": (
        flow({"count": 15}, {"count": 3, "limitApp": "web"})
        | param(count=2, grade=0)
        | degrade({"grade": 2, "count": 3})
        | rules("authority", {"limitApp": "batch", "strategy": 1})
        | {"system": [{"qps": 8}]},
        40,
        {
            "origin": ORIGINS,
            "args": USERS,
            "lasts_ms": LASTING,
            "fails": [True, False, False, False],
            "inbound": [True, False],
        },
    ),
}


def assert_same(ours, theirs, calls):
    assert None in theirs, "the traffic should have some calls refused"
    assert set(theirs) != {None}, "the traffic should have some calls admitted"
    for call, our_wait, their_wait in zip(calls, ours, theirs, strict=True):
        if our_wait != their_wait:
            assert our_wait == pytest.approx(their_wait, abs=0.01), call


@pytest.mark.parametrize("name", CALL_BY_CALL)
def test_every_decision_and_wait_is_the_same(stock, name):
    document, rate, choices = CALL_BY_CALL[name]
    for seed in SEEDS:
        calls = traffic(seed, rate, **choices)
        assert_same(replay(document, calls), stock.replay(document, calls), calls)


@pytest.mark.parametrize("seed", SEEDS)
def test_priority_is_the_same_when_sentinel_may_wait_for_one_bucket(stock, seed):
    # Sentinel forgets what was borrowed from a bucket in which no call comes.
    in_every_bucket = [Call(at_ms) for at_ms in range(50, 40_000, 100)]
    document = flow({"count": 20})
    calls = sorted(traffic(seed, 40, priority=[True, False]) + in_every_bucket, key=lambda call: call.at_ms)
    ours = replay(document, calls)
    assert any(ours), "some calls should have borrowed"
    assert_same(ours, stock.replay(document, calls, occupy_timeout_ms=101), calls)


@pytest.mark.parametrize("seed", SEEDS)
def test_inbound_concurrency_is_the_same_but_for_sentinels_extra_call(stock, seed):
    calls = traffic(seed, 30, inbound=[True, True, False], lasts_ms=LASTING)
    theirs = stock.replay({"system": [{"maxThread": 2}]}, calls)
    assert_same(replay({"system": [{"maxThread": 3}]}, calls), theirs, calls)


@pytest.mark.parametrize("rule", [{"highestSystemLoad": 2}, {"highestCpuUsage": 0.8}], ids=["load", "cpu"])
def test_a_busy_host_sheds_the_same_calls_and_a_calm_one_none(stock, monkeypatch, rule):
    document = {"system": [rule]}
    calls = traffic(0, 60, inbound=[True, True, False], lasts_ms=[30, 60, 200])

    monkeypatch.setattr(HostSampler, "__call__", lambda _: HostLoad(2.1, 0.81))
    assert_same(replay(document, calls), stock.replay(document, calls, host=(2.1, 0.81)), calls)

    monkeypatch.setattr(HostSampler, "__call__", lambda _: HostLoad(2, 0.8))
    assert replay(document, calls) == stock.replay(document, calls, host=(2, 0.8)) == [0] * len(calls)


def admitted_by(key, calls, waits):
    return Counter(key(call) for call, wait in zip(calls, waits, strict=True) if wait is not None)


def test_paced_warm_up_climbs_at_the_same_rate(stock):
    """Sentinel rounds each gap to a millisecond, so the turns drift apart, though the rates do not."""
    document = flow({"count": 40, "controlBehavior": 3, "warmUpPeriodSec": 6, "maxQueueingTimeMs": 100})
    calls = traffic(0, 200, 12, steady=True)
    ours, theirs = (
        admitted_by(lambda call: call.at_ms // 1000, calls, run(document, calls))
        for run in (replay, stock.replay)
    )
    assert theirs[1] < 16 < 38 < theirs[11]
    assert ours == pytest.approx(theirs, abs=2)


@pytest.mark.parametrize(
    "fields",
    [
        {"count": 5},
        {"count": 9, "durationInSec": 3},
        {"count": 5, "burstCount": 10},
        {"count": 3, "paramFlowItemList": [{"object": "ann", "count": 8}, {"object": "bob", "count": 0}]},
        {"count": 5, "paramIdx": -1},
        {"resource": "[ab]", "regex": True, "count": 5},
    ],
    ids=str,
)
def test_each_value_gets_the_same_total_over_many_periods(stock, fields):
    """Sentinel refills a value's bucket once a period, where we slide a window or refill evenly."""
    document, calls = param(**fields), traffic(0, 100, 60, steady=True, args=USERS)
    ours, theirs = (
        admitted_by(lambda call: call.args, calls, run(document, calls)) for run in (replay, stock.replay)
    )
    assert 0 < theirs.total() < len(calls) / 4
    assert ours == pytest.approx(theirs, rel=0.05)


def test_the_elements_of_a_collection_get_the_same_totals(stock):
    document = param(count=5)
    calls = traffic(0, 60, 60, steady=True, args=[(["ann", "bob"],), (["cy", "di"],)])
    ours, theirs = (
        admitted_by(lambda call: call.args[0][0], calls, run(document, calls))
        for run in (replay, stock.replay)
    )
    assert 0 < theirs.total() < len(calls) / 4
    assert ours == pytest.approx(theirs, rel=0.05)
