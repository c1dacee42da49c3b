"""Authority and system rules."""

import collections
import os
import time

import psutil
import pytest

from tests.library.helpers import admitted, enters, hold, quota
from token_server import AuthorityRule, AuthorityStrategy, Blocked, Reason, SystemRule

ORIGINS = ("web", "app", "Web", "we", None)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [(AuthorityStrategy.ALLOW, {"web", "app"}), (AuthorityStrategy.DENY, {"Web", "we", None})],
)
def test_a_list_matches_whole_origins_exactly(manual, strategy, expected):
    limiter = manual(AuthorityRule(resource="a", limit_app="web, app", strategy=strategy))
    assert {origin for origin in ORIGINS if limiter.acquire("a", origin=origin)} == expected


def test_a_caller_that_is_not_authorized_costs_nothing_and_is_told_not_to_retry(manual):
    limiter = manual(AuthorityRule(resource="a.*", regex=True, limit_app=["web"]), quota(1))
    with pytest.raises(Blocked, match="retrying will not help") as refusal:
        hold(limiter, origin="app")
    assert refusal.value.decision.reason is Reason.NOT_AUTHORIZED
    assert admitted(limiter, 3, origin="web") == 1


def test_a_shadow_list_refuses_nobody(manual):
    assert manual(AuthorityRule(resource="a", limit_app="web", shadow=True)).acquire("a", origin="app")


def test_the_inbound_rate_is_the_smallest_given_and_spans_resources(manual, clock):
    limiter = manual(SystemRule(qps=5), SystemRule(qps=3), SystemRule(max_thread=9))
    assert [enters(limiter, name, inbound=True) for name in "abcd"] == [True, True, True, False]
    with pytest.raises(Blocked) as refusal:
        hold(limiter, inbound=True)
    assert refusal.value.decision.reason is Reason.SYSTEM_OVERLOAD
    assert enters(limiter)
    clock.advance(1)
    assert enters(limiter, inbound=True)


def test_inbound_concurrency(manual):
    limiter = manual(SystemRule(max_thread=2))
    hold(limiter, "outbound")
    hold(limiter, "b", inbound=True)
    end = hold(limiter, "c", inbound=True)
    assert not enters(limiter, inbound=True)
    end()
    assert enters(limiter, inbound=True)


def test_slow_responses_shed_inbound_calls_for_a_second(manual, clock):
    limiter = manual(SystemRule(avg_rt=50))
    for seconds in (0.04, 0.06, 0.06):
        with limiter.entry("a", inbound=True):
            clock.advance(seconds)
    assert not enters(limiter, inbound=True)
    assert enters(limiter)
    clock.advance(1)
    assert enters(limiter, inbound=True)


@pytest.mark.parametrize(("load", "sheds"), [(4.0, False), (4.1, True)])
def test_high_load_sheds_calls_only_once_they_pile_up(manual, monkeypatch, load, sheds):
    monkeypatch.setattr(os, "getloadavg", lambda: (load, 0, 0))
    limiter = manual(SystemRule(highest_system_load=4))
    assert enters(limiter, inbound=True)
    hold(limiter, inbound=True)
    hold(limiter, inbound=True)
    assert enters(limiter, inbound=True) is not sheds


def test_cpu_is_sampled_each_second(manual, clock, monkeypatch):
    times = collections.namedtuple("Times", "user idle")
    spent = [0, 0]
    monkeypatch.setattr(psutil, "cpu_times", lambda: times(*spent))
    monkeypatch.setattr(time, "process_time", lambda: 0)
    limiter = manual(SystemRule(highest_cpu_usage=0.8))
    assert enters(limiter, inbound=True)
    for busy, expected in [(79, True), (81, False), (10, True)]:
        spent[:] = spent[0] + busy, spent[1] + 100 - busy
        clock.advance(1)
        assert enters(limiter, inbound=True) is expected


def test_the_real_cpu_is_measured(manual, clock):
    limiter = manual(SystemRule(highest_cpu_usage=0))
    assert enters(limiter, inbound=True)
    busy_until = time.process_time() + 0.05
    while time.process_time() < busy_until:
        pass
    clock.advance(1)
    assert not enters(limiter, inbound=True)
