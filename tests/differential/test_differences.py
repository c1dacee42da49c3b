"""Where we part from Sentinel 1.8.9 on purpose, as docs/sentinel.md lists it. Both sides are run."""

import pytest

from tests.differential.traffic import Call, replay


def one(kind, **fields):
    return {kind: [{"resource": "a", **fields}]}


def param(**fields):
    return one("param-flow", paramIdx=0, **fields)


def at(*times, **fields):
    return [Call(at_ms, **fields) for at_ms in times]


ANN, BOB = ("ann",), ("bob",)

# Rules, calls, and which of the calls Sentinel admits (y) and which we do.
DIFFERENCES = {
    "a rate below one": (one("flow", count=0.5), at(0, 1000, 2000), "---", "y-y"),
    "a value's rate below one": (param(count=0.5), at(0, 1000, 2000, args=ANN), "---", "y-y"),
    "a value's window slides": (param(count=2), at(0, 900, 1001, 1002, args=ANN), "yyyy", "yyy-"),
    "a burst refills evenly": (param(count=2, burstCount=1), at(0, 0, 0, 500, args=ANN), "yyy-", "yyyy"),
    "a refused call costs a value nothing": (
        param(count=1, durationInSec=60) | one("flow", count=1),
        [Call(0, args=ANN), Call(1, args=BOB), Call(2000, args=BOB)],
        "y--",
        "y-y",
    ),
    "a refused collection costs nothing": (
        param(count=1),
        [Call(0, args=BOB), Call(1, args=(["ann", "bob"],)), Call(2, args=ANN)],
        "y--",
        "y-y",
    ),
    "a negative index follows each call's length": (
        one("param-flow", paramIdx=-1, count=1),
        [Call(0, args=ANN), Call(1, args=("x", "ann"))],
        "yy",
        "y-",
    ),
    "a value's rule may name an origin": (param(count=1, limitApp="web"), at(0, 1, args=ANN), "y-", "yy"),
    "fast pacing of values still limits": (
        param(count=5000, controlBehavior=2),
        at(0, 0, 0, args=ANN),
        "yyy",
        "y--",
    ),
    "a small warm-up admits": (one("flow", count=2, controlBehavior=1), at(0, 1, 5000), "---", "y-y"),
    "paced warm-up of 0 refuses": (one("flow", count=0, controlBehavior=3), at(0, 1), "yy", "--"),
    "a large paced call pays its excess afterwards": (
        one("flow", count=10, controlBehavior=2, maxQueueingTimeMs=1),
        [Call(0, count=30), Call(1000), Call(2100)],
        "yyy",
        "y-y",
    ),
    "priority borrows from the next bucket only": (
        one("flow", count=1),
        [Call(0), Call(750, priority=True)],
        "yy",
        "y-",
    ),
    "borrowed tokens count though their bucket is quiet": (
        one("flow", count=1),
        [Call(0), Call(950, priority=True), Call(1100)],
        "yyy",
        "yy-",
    ),
    "an error ratio of 1 opens": (
        one("degrade", grade=1, count=1, timeWindow=1, minRequestAmount=2),
        at(0, 1, 2, fails=True),
        "yyy",
        "yy-",
    ),
    "only the probe closes a breaker": (
        one("degrade", grade=2, count=0, timeWindow=1, minRequestAmount=1),
        [Call(0, lasts_ms=1200), Call(1, fails=True), Call(1100, lasts_ms=500), Call(1300)],
        "yyyy",
        "yyy-",
    ),
    "a probe that hangs is replaced": (
        one("degrade", grade=2, count=0, timeWindow=1, minRequestAmount=1),
        [Call(0, fails=True), Call(1000, lasts_ms=60_000), Call(1500), Call(2500)],
        "yy--",
        "yy-y",
    ),
    "an allow list refuses no origin": (one("authority", limitApp="web"), at(0), "y", "-"),
    "spaces in a list do not count": (one("authority", limitApp="web, app"), at(0, origin="app"), "-", "y"),
    "every authority rule applies": (
        {"authority": [{"resource": "a", "limitApp": name, "strategy": 1} for name in ("web", "app")]},
        [Call(0, origin="web"), Call(1, origin="app")],
        "-y",
        "--",
    ),
    "maxThread is the most in flight": (
        {"system": [{"maxThread": 2}]},
        at(0, 1, 2, 3, inbound=True, lasts_ms=10),
        "yyy-",
        "yy--",
    ),
    "an empty system rule switches nothing off": (
        {"system": [{"qps": 1}, {"qps": -1}]},
        at(0, 1, inbound=True),
        "yy",
        "y-",
    ),
}


def verdicts(waits):
    return "".join("-" if wait is None else "y" for wait in waits)


@pytest.mark.parametrize("name", DIFFERENCES)
def test_a_listed_difference_is_real(stock, name):
    rules, calls, theirs, ours = DIFFERENCES[name]
    assert verdicts(stock.replay(rules, calls)) == theirs
    assert verdicts(replay(rules, calls)) == ours
