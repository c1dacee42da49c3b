"""Circuit breakers."""

import itertools

import pytest

from tests.library.helpers import admitted, breaker, enters, fail, hold, quota
from tests.support.programs import wait_until
from token_server import Blocked, BreakerGrade, BreakerState, Reason

CLOSED, OPEN, HALF_OPEN = BreakerState.CLOSED, BreakerState.OPEN, BreakerState.HALF_OPEN


def is_open(limiter, resource="a"):
    return limiter.acquire(resource).reason is Reason.BREAKER_OPEN


def take(limiter, clock, seconds):
    with limiter.entry("a"):
        clock.advance(seconds)


def test_an_error_count_opens_on_the_error_that_exceeds_it(manual):
    limiter = manual(breaker(count=2))
    fail(limiter, 2)
    assert not is_open(limiter)
    fail(limiter)
    assert is_open(limiter)


def test_an_error_ratio_opens_above_its_threshold(manual):
    limiter = manual(breaker(grade=BreakerGrade.ERROR_RATIO, count=0.5))
    assert all(enters(limiter) for _ in range(3))
    fail(limiter, 3)
    assert not is_open(limiter)
    fail(limiter)
    assert is_open(limiter)


def test_too_few_calls_never_open_it(manual):
    limiter = manual(breaker(grade=BreakerGrade.ERROR_RATIO, count=1, min_request_amount=5))
    fail(limiter, 4)
    assert not is_open(limiter)
    fail(limiter)
    assert is_open(limiter)


def test_a_slow_call_ratio_opens_above_its_threshold(manual, clock):
    rule = breaker(grade=BreakerGrade.SLOW_RATIO, count=50, slow_ratio_threshold=0.5)
    limiter = manual(rule)
    fail(limiter)
    for seconds in (0.05, 0.051, 0.051):
        take(limiter, clock, seconds)
    assert not is_open(limiter)
    take(limiter, clock, 0.051)
    assert is_open(limiter)


def test_errors_are_counted_afresh_in_each_interval(manual, clock):
    limiter = manual(breaker(count=1, stat_interval_ms=2000))
    fail(limiter)
    clock.advance(2)
    fail(limiter)
    assert not is_open(limiter)
    clock.advance(1.999)
    fail(limiter)
    assert is_open(limiter)


def test_an_open_breaker_says_when_it_will_probe(manual, clock):
    limiter = manual(rule := breaker())
    fail(limiter)
    clock.advance(4)
    with pytest.raises(Blocked, match="breaker is open; retry in 6 s") as refusal:
        hold(limiter)
    assert (refusal.value.decision.rule, refusal.value.decision.retry_after) == (rule, 6)
    clock.advance(5.999)
    assert not enters(limiter)
    clock.advance(0.001)
    assert enters(limiter)


def test_one_probe_decides_and_listeners_hear_each_change(manual, clock):
    limiter, changes = manual(rule := breaker()), []
    limiter.on_breaker_change(changes.append)
    fail(limiter)
    clock.advance(10)
    fail(limiter)
    clock.advance(10)
    end_probe = hold(limiter)
    assert not enters(limiter)
    end_probe()
    assert all(enters(limiter) for _ in range(3))

    states = [CLOSED, OPEN, HALF_OPEN, OPEN, HALF_OPEN, CLOSED]
    assert changes == [("a", rule, *pair) for pair in itertools.pairwise(states)]


def test_a_call_from_before_it_opened_does_not_decide_for_the_probe(manual, clock):
    limiter = manual(breaker())
    end_old_call = hold(limiter)
    fail(limiter)
    clock.advance(10)
    end_probe = hold(limiter)
    end_old_call()
    assert not enters(limiter)
    end_probe()
    assert enters(limiter)


def test_a_probe_that_another_rule_refuses_makes_way_for_the_next(make_limiter):
    limiter, changes = make_limiter(breaker(time_window=1), quota(0, limit_app="web")), []
    limiter.on_breaker_change(lambda change: changes.append(change.after))
    fail(limiter)
    wait_until(lambda: not is_open(limiter))
    assert not enters(limiter, origin="web")
    assert enters(limiter)
    assert changes == [OPEN, HALF_OPEN, CLOSED]


def test_a_cancelled_probe_makes_way_for_the_next(manual, clock, loop):
    limiter, changes = manual(breaker()), []
    limiter.on_breaker_change(lambda change: changes.append(change.after))
    fail(limiter)
    clock.advance(10)

    async def probe():
        async with limiter.entry("a"):
            await loop.sleep(60)

    loop.run(lambda: loop.cancel_after(0.01, probe))
    assert changes == [OPEN, HALF_OPEN, OPEN]
    assert enters(limiter)
    assert changes[3:] == [HALF_OPEN, CLOSED]


def test_a_probe_that_never_ends_is_replaced(manual, clock):
    limiter = manual(breaker())
    fail(limiter)
    clock.advance(10)
    hold(limiter)
    clock.advance(9.999)
    assert not enters(limiter)
    clock.advance(0.001)
    assert enters(limiter)


def test_acquire_is_never_the_probe(manual, clock):
    limiter = manual(breaker(count=1))
    fail(limiter, 2)
    clock.advance(10)
    assert admitted(limiter, 3) == 3
    fail(limiter)
    assert is_open(limiter)


def test_an_open_breaker_costs_other_rules_nothing(manual, clock):
    limiter = manual(breaker(), quota(3))
    fail(limiter)
    assert admitted(limiter, 9) == 0
    clock.advance(10)
    assert admitted(limiter, 9) == 2


@pytest.mark.parametrize(
    ("error", "options", "counts"),
    [
        (KeyError, {}, True),
        (KeyboardInterrupt, {}, False),
        (KeyError, {"errors": OSError}, False),
        (TimeoutError, {"errors": (OSError, EOFError)}, True),
        (KeyError, {"ignore": LookupError}, False),
        (FileNotFoundError, {"errors": OSError, "ignore": FileNotFoundError}, False),
    ],
)
def test_the_caller_chooses_which_exceptions_are_errors(manual, error, options, counts):
    limiter = manual(breaker())
    with pytest.raises(error), limiter.entry("a", **options):
        raise error
    assert is_open(limiter) is counts


def test_a_refusal_further_down_the_chain_is_no_error(manual):
    limiter = manual(breaker(), quota(0, "b"))
    with pytest.raises(Blocked), limiter.entry("a"), limiter.entry("b"):
        pass
    assert not is_open(limiter)


def test_a_regex_gives_each_resource_a_breaker(manual):
    limiter = manual(breaker("host-.*", regex=True))
    fail(limiter, resource="host-1")
    assert [is_open(limiter, each) for each in ("host-1", "host-2")] == [True, False]


def test_a_shadow_breaker_opens_and_refuses_nothing(manual):
    limiter, changes = manual(breaker(shadow=True)), []
    limiter.on_breaker_change(lambda change: changes.append(change.after))
    fail(limiter, 3)
    assert changes == [OPEN]


def test_a_listener_may_call_the_limiter_or_fail(manual, caplog):
    limiter, seen = manual(breaker()), []
    limiter.on_breaker_change(lambda _: 1 / 0)
    limiter.on_breaker_change(lambda _: seen.append(is_open(limiter)))
    fail(limiter)
    assert seen == [True]
    assert "ZeroDivisionError" in caplog.text
