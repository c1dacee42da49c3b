"""Hot-parameter rules."""

import enum

import pytest

from tests.library.helpers import LONG, admitted, enters, hold, per_value, quota
from token_server import Behavior, Grade, ParamException


class Plan(enum.Enum):
    FREE = "free"


def test_each_value_has_its_own_limit(make_limiter):
    limiter = make_limiter(per_value(2))
    assert [admitted(limiter, 5, args=[user]) for user in ("ann", "bob", "", "\ud800", "x" * 9999)] == [2] * 5


@pytest.mark.parametrize("args", [(), (None,), ([],), ([None],)], ids=str)
def test_a_call_without_the_value_passes(make_limiter, args):
    assert admitted(make_limiter(per_value(0)), 3, args=args) == 3


def test_the_index_may_count_from_the_end_of_each_call(make_limiter):
    limiter = make_limiter(per_value(1, param_idx=-2))
    calls = [("ann", 1), (2, "ann", 3), ("ann", "bob", 4), ("ann",)]
    assert [limiter.acquire("a", args=args).allowed for args in calls] == [True, False, True, True]


def test_values_compare_by_their_text(make_limiter):
    limiter = make_limiter(per_value(1))
    for value, same in [(7, "7"), (True, "true"), (0.1, "0.1"), (b"key", "key"), (Plan.FREE, "free")]:
        assert limiter.acquire("a", args=[value])
        assert not limiter.acquire("a", args=[same])
    assert limiter.acquire("a", args=[1])


@pytest.mark.parametrize("collection", [list, tuple, set, frozenset])
def test_a_collection_is_charged_for_every_element_or_for_none(make_limiter, collection):
    limiter = make_limiter(per_value(1))
    assert limiter.acquire("a", args=[collection(["ann", "bob"])])
    others = [f"user-{number}" for number in range(30)]
    assert not limiter.acquire("a", args=[collection([*others, None, "bob"])])
    assert limiter.acquire("a", args=[collection(others)])


def test_a_repeated_element_costs_once_for_each_copy(make_limiter):
    limiter = make_limiter(per_value(2))
    assert not limiter.acquire("a", args=[["ann"] * 3])
    assert limiter.acquire("a", args=[["ann"] * 2])
    assert not limiter.acquire("a", args=["ann"])


def test_a_call_holds_at_most_a_thousand_values(make_limiter):
    limiter = make_limiter(per_value(1), quota(1))
    with pytest.raises(ValueError, match=r"args.*1001.*1000"):
        limiter.acquire("a", args=[list(range(1001))])
    assert limiter.acquire("a", args=[list(range(1000))])


def test_an_exception_replaces_the_count_for_its_value(make_limiter):
    exceptions = [
        ParamException(object="partner", count=5),
        ParamException(object="scraper", count=0),
        ParamException(object="007", class_type="long", count=3),
    ]
    limiter = make_limiter(per_value(1, param_flow_item_list=exceptions))
    values = ("partner", "scraper", 7, "007", "ann")
    assert [admitted(limiter, 9, args=[value]) for value in values] == [5, 0, 3, 1, 1]


def test_a_plan_can_be_an_origin(make_limiter):
    limiter = make_limiter(per_value(5, limit_app="pro"), per_value(2, limit_app="other"))
    calls = [("pro", "ann"), ("pro", "bob"), ("free", "cy"), ("free", "di"), ("trial", "cy"), (None, "cy")]
    assert [admitted(limiter, 9, args=[user], origin=plan) for plan, user in calls] == [5, 5, 2, 2, 0, 9]


def test_rules_on_two_arguments_both_apply(make_limiter):
    limiter = make_limiter(per_value(2), per_value(3, param_idx=1))
    assert [admitted(limiter, 9, args=[user, "acme"]) for user in ("ann", "bob")] == [2, 1]
    assert admitted(limiter, 9, args=["bob", "initech"]) == 1


def test_a_regex_keeps_each_resources_values_apart(make_limiter):
    limiter = make_limiter(per_value(1, "a.*", regex=True))
    calls = [("a", "bc"), ("ab", "c"), ("ab", "bc")]
    assert [admitted(limiter, 3, resource, args=[value]) for resource, value in calls] == [1, 1, 1]


def test_a_burst_adds_to_the_count_but_does_not_rescue_zero(make_limiter):
    limiter = make_limiter(per_value(2, burst_count=3), per_value(0, "b", burst_count=3))
    assert [admitted(limiter, 9, resource, args=["ann"]) for resource in "ab"] == [5, 0]


def test_a_burst_refills_evenly_up_to_its_capacity(manual, clock):
    limiter = manual(per_value(5, burst_count=3, duration_in_sec=2))
    for step, expected in [(0, 8), (0.399, 0), (0.001, 1), (2, 5), (60, 8)]:
        clock.advance(step)
        assert admitted(limiter, 20, args=["ann"]) == expected


def test_a_values_window_lasts_its_duration(manual, clock):
    limiter = manual(per_value(2, duration_in_sec=60))
    for step, expected in [(0, 2), (59.999, 0), (0.001, 2)]:
        clock.advance(step)
        assert admitted(limiter, 5, args=["ann"]) == expected


def test_each_value_is_paced_by_itself(make_limiter):
    limiter = make_limiter(per_value(2, control_behavior=Behavior.PACE))
    assert [admitted(limiter, 3, args=[user]) for user in ("ann", "bob")] == [1, 1]
    assert limiter.acquire("a", args=["ann"]).retry_after == pytest.approx(LONG / 2, abs=60)


def test_a_paced_value_waits_less_than_its_queueing_time(sleepless):
    limiter, _ = sleepless(
        per_value(10, duration_in_sec=1, control_behavior=Behavior.PACE, max_queueing_time_ms=300)
    )
    waits = [limiter.acquire("a", args=["ann"]).wait for _ in range(3)]
    assert waits == pytest.approx([0, 0.1, 0.2], abs=1e-5)
    assert not limiter.acquire("a", args=["ann"])


def test_each_value_has_its_own_slots(make_limiter):
    limiter = make_limiter(per_value(1, grade=Grade.CONCURRENCY, duration_in_sec=1))
    end = hold(limiter, args=[["ann", "bob"]], count=5)
    assert [enters(limiter, args=[user]) for user in ("ann", "bob", ["cy", "ann"], "cy")] == [0, 0, 0, 1]
    end()
    assert enters(limiter, args=[["ann", "bob", "cy"]])


def test_values_do_not_appear_in_redis(on_redis, shared_redis, namespace):
    assert on_redis(per_value(1)).acquire("a", args=["secret-key"])
    client = shared_redis.client()
    stored = [key + b"".join(client.hgetall(key)) for key in client.scan_iter(f"*{namespace}*", _type="hash")]
    assert stored
    assert b"secret-key" not in b"".join(stored)
