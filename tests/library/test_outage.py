"""What `onRedisFailure` does."""

import pytest

from tests.library.helpers import PATIENT_MS, admitted, quota
from tests.support.programs import wait_until
from token_server import Blocked, OnRedisFailure, Reason, StoreError


@pytest.fixture
def limiter(open_limiter, redis_server):
    """It has spent 2 of 5 on a resource named after each choice, and then lost Redis."""
    rules = [quota(5, choice.value, on_redis_failure=choice) for choice in OnRedisFailure]
    own = quota(5, "own", cluster_mode=False, on_redis_failure=OnRedisFailure.DENY)
    limiter = open_limiter(redis_server.url, rules=[*rules, own], redis_timeout_ms=PATIENT_MS)
    assert [admitted(limiter, 2, rule.resource) for rule in rules] == [2, 2, 2]
    redis_server.kill()
    return limiter


@pytest.mark.parametrize(
    ("resource", "expected", "reason", "degraded"),
    [
        ("local", 3, Reason.OVER_LIMIT, True),
        ("allow", 9, Reason.STORE_DOWN, True),
        ("deny", 0, Reason.STORE_DOWN, True),
        ("own", 5, Reason.OVER_LIMIT, False),
    ],
)
def test_each_rule_does_as_it_says_while_redis_is_away(limiter, resource, expected, reason, degraded):
    assert admitted(limiter, 9, resource) == expected
    decision = limiter.acquire(resource)
    assert (decision.reason, decision.degraded) == (reason, degraded)


def test_a_denied_call_is_told_why_and_passes_once_redis_is_back(limiter, redis_server):
    with pytest.raises(Blocked, match="Redis is away; retry later"):
        limiter.entry("deny").__enter__()
    redis_server.start()
    assert not wait_until(lambda: limiter.acquire("deny")).degraded


@pytest.mark.parametrize("method", ["usage", "refund", "reset"])
def test_quotas_are_never_guessed(limiter, method):
    with pytest.raises(StoreError, match="Redis is away"):
        getattr(limiter, method)("local")
    assert limiter.usage("own")[0].used == 0
