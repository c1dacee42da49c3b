"""Quotas that people bill on: calendar periods, usage, refunds and resets."""

import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.library.helpers import LONG, admitted, per_value, quota
from token_server import FlowRule, ManualClock, ParamFlowRule, Period

# A period, its zone, a moment in it, and the hours from then to each of the next resets.
CALENDARS = {
    "a day of 23 hours": ("day", "Europe/Paris", "2027-03-27T23:00+01:00", [1, 23, 24]),
    "a day of 25 hours": ("day", "America/Chicago", "2027-11-06T12:00-05:00", [12, 25, 24]),
    "a skipped midnight": ("day", "America/Havana", "2027-03-13T12:00-05:00", [12, 23, 24]),
    "a repeated midnight": ("day", "America/Havana", "2027-11-06T12:00-04:00", [12, 25, 24]),
    "a repeated last hour": ("day", "America/Santiago", "2027-04-02T12:00-03:00", [12, 25, 24]),
    "a skipped day": ("day", "Pacific/Apia", "2011-12-29T12:00-10:00", [12, 24, 24]),
    "a skipped hour": ("hour", "Europe/Paris", "2027-03-28T00:30+01:00", [0.5, 1, 1, 1]),
    "a repeated hour": ("hour", "Europe/Paris", "2027-10-31T01:30+02:00", [0.5, 1, 1, 1]),
    "an offset of 45 minutes": ("hour", "Asia/Kathmandu", "2027-01-01T00:00Z", [0.25, 1]),
    "half an hour forward": ("hour", "Australia/Lord_Howe", "2027-10-03T01:00+10:30", [1, 0.5, 1]),
    "month ends": ("month", "UTC", "2027-01-31T00:00Z", [24, 28 * 24, 31 * 24, 30 * 24]),
    "a new year and a leap day": ("month", "Asia/Tokyo", "2027-12-31T23:00+09:00", [1, 31 * 24, 29 * 24]),
    "a month with a clock change": ("month", "Europe/Paris", "2027-02-28T00:00+01:00", [24, 31 * 24 - 1]),
}


@pytest.mark.parametrize("name", CALENDARS)
@pytest.mark.parametrize("by_value", [False, True], ids=["flow", "value"])
def test_a_quota_starts_afresh_exactly_when_its_period_does(open_limiter, name, by_value):
    period, zone, start, resets = CALENDARS[name]
    fields = {"resource": "a", "count": 3, "period": period, "timezone": zone}
    rule = ParamFlowRule(param_idx=0, **fields) if by_value else FlowRule(**fields)
    clock = ManualClock(datetime.fromisoformat(start).timestamp())
    limiter = open_limiter(rules=rule, clock=clock)
    for hours in resets:
        assert admitted(limiter, 5, args=["ann"]) == 3
        assert limiter.acquire("a", args=["ann"]).retry_after == pytest.approx(hours * 3600, abs=1e-3)
        clock.advance(hours * 3600 - 0.001)
        assert not limiter.acquire("a", args=["ann"])
        clock.advance(0.001)


def test_a_quota_left_alone_for_years_starts_afresh_once(manual, clock):
    limiter = manual(FlowRule(resource="a", count=2, period=Period.MONTH))
    assert admitted(limiter, 5) == 2
    clock.advance(1000 * 86400)
    assert admitted(limiter, 5) == 2
    clock.advance(5)
    assert admitted(limiter, 5) == 0


def test_a_quota_ends_at_its_zones_midnight_on_the_real_clock(make_limiter):
    zones = map(ZoneInfo, ("Asia/Kolkata", "America/Chicago"))
    now = next(now for now in map(datetime.now, zones) if now.hour < 23)
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
    limiter = make_limiter(FlowRule(resource="a", count=2, period=Period.DAY, timezone=now.tzinfo.key))
    assert admitted(limiter, 5) == 2
    assert time.time() + limiter.acquire("a").retry_after == pytest.approx(midnight.timestamp(), abs=30)


def used(limiter, value=None, **options):
    return [each.used for each in limiter.usage("a", value, **options)]


def test_usage_reads_without_spending(make_limiter):
    limiter = make_limiter(total := quota(10), each := per_value(4))
    limiter.acquire("a", 3, ["ann"])
    for _ in range(3):
        (whole,), (ann,) = limiter.usage("a"), limiter.usage("a", "ann")
        assert (whole[:4], ann[:4]) == ((total, 3, 10, 7), (each, 3, 4, 1))
    assert 0.8 * LONG < ann.reset_after <= LONG
    assert (used(limiter, "bob"), limiter.usage("unknown")) == ([0], [])


def test_usage_leaves_out_the_tokens_that_this_limiter_has_only_leased(make_limiter):
    limiter = make_limiter(quota(1_000_000))
    assert admitted(limiter, 500) == 500
    assert used(limiter) == [500]


@pytest.mark.parametrize(
    "rule",
    [per_value(5), per_value(3, burst_count=2), per_value(5, duration_in_sec=1, period=Period.MONTH)],
    ids=["window", "burst", "calendar"],
)
def test_a_refund_gives_back_at_once_and_never_more_than_was_used(make_limiter, rule):
    limiter = make_limiter(rule)
    assert [admitted(limiter, 9, args=[user]) for user in ("ann", "bob")] == [5, 5]
    limiter.refund("a", 2, "ann")
    assert [admitted(limiter, 9, args=[user]) for user in ("ann", "bob")] == [2, 0]
    limiter.refund("a", 100, "ann")
    assert admitted(limiter, 9, args=["ann"]) == 5


def test_a_refund_goes_to_the_limits_that_usage_shows(make_limiter):
    limiter = make_limiter(quota(10), per_value(10))
    limiter.acquire("a", 6, ["ann"])
    limiter.refund("a", 1)
    limiter.refund("a", 4, "ann")
    assert (used(limiter), used(limiter, "ann")) == ([5], [2])


def test_reset_forgets_one_value_or_the_whole_resource_and_no_other(make_limiter):
    limiter = make_limiter(quota(100), per_value(2), per_value(2, "b"))
    users = [f"user-{number}" for number in range(20)]
    assert admitted(limiter, 3, args=[users]) == admitted(limiter, 3, "b", args=[users]) == 2

    limiter.reset("a", users[0])
    assert (used(limiter), used(limiter, users[0]), used(limiter, users[1])) == ([2], [0], [2])
    limiter.reset("a")
    assert used(limiter) == [0]
    assert [admitted(limiter, 3, resource, args=[users]) for resource in "ab"] == [2, 0]


def test_an_origin_selects_its_plans_limits(make_limiter):
    limiter = make_limiter(per_value(5, limit_app="pro"), per_value(2, limit_app="other"))
    assert [admitted(limiter, 9, args=["ann"], origin=plan) for plan in ("pro", "free")] == [5, 2]
    limiter.reset("a", "ann", origin="free")
    assert [used(limiter, "ann", origin=plan) for plan in ("pro", "free")] == [[5], [0]]


def test_each_other_origin_is_reset_alone_or_with_the_resource(make_limiter):
    limiter = make_limiter(quota(2, limit_app="other"))
    assert [admitted(limiter, 9, origin=each) for each in ("web", "app")] == [2, 2]
    limiter.reset("a", origin="web")
    assert [used(limiter, origin=each) for each in ("web", "app")] == [[0], [2]]
    limiter.reset("a")
    assert used(limiter, origin="app") == [0]


def test_a_regex_rules_values_are_reset_one_at_a_time(make_limiter):
    limiter = make_limiter(per_value(1, "a|b", regex=True))
    assert [admitted(limiter, 2, resource, args=["ann"]) for resource in "ab"] == [1, 1]
    with pytest.raises(ValueError, match="one value at a time"):
        limiter.reset("a")
    limiter.reset("a", "ann")
    assert [admitted(limiter, 2, resource, args=["ann"]) for resource in "ab"] == [1, 0]


def test_another_node_sees_usage_and_refunds(on_redis):
    first, second = on_redis(quota(5)), on_redis(quota(5))
    assert admitted(first, 5) == 5
    second.refund("a", 2)
    assert used(first) == [3]
    assert admitted(first, 5) == 2


@pytest.mark.parametrize(
    ("rule", "misuse", "name"),
    [
        (per_value(5), lambda limiter: limiter.refund("a"), "value"),
        (per_value(5), lambda limiter: limiter.refund("a", 1, ["ann", "bob"]), "value"),
        (quota(5), lambda limiter: limiter.reset("a", "ann"), "value"),
        (quota(5, limit_app="other"), lambda limiter: limiter.refund("a"), "origin"),
    ],
)
def test_a_refund_or_reset_that_would_reach_no_limit_says_so(manual, rule, misuse, name):
    with pytest.raises(ValueError, match=f"^{name}"):
        misuse(manual(rule))
