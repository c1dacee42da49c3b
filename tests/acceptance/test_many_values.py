"""A wide spread of values on the wire, which reaches Redis in columns, and the hashes that hold it."""

from tests.support.documents import flow_rule, param_rule
from tests.support.programs import wait_until
from tests.support.wire import Status, param
from token_server import Limiter

OK, BLOCKED = Status.OK, Status.BLOCKED
USERS = [f"user-{number}" for number in range(3000)]


def ask_for_each(client, users=USERS, count=1):
    replies = client.pipeline(param(1, user, count=count) for user in users)
    return [(reply.status, reply.remaining) for reply in replies]


def counter_keys(redis_server):
    return redis_server.client().keys("token-server:c1:*")


def test_the_wire_and_the_library_share_each_value(serve, redis_server):
    client = serve(rules={"param-flow": [param_rule(1, 5, durationInSec=60)]}).connect()
    with Limiter(redis_server.url, redis_timeout_ms=20_000) as limiter:
        assert all(limiter.acquire("rule-1", 3, args=(user,)) for user in USERS[:500])

        assert ask_for_each(client, count=3) == [(BLOCKED, 0)] * 500 + [(OK, 2)] * 2500
        assert {limiter.acquire("rule-1", args=(user,)).remaining for user in USERS[::10]} == {1}


def test_requests_for_one_value_keep_their_order_among_many(serve):
    client = serve(rules={"param-flow": [param_rule(1, 10, durationInSec=60)]}).connect()
    costs = (4, 4, 4, 2, 1)

    replies = client.pipeline(param(1, user, count=cost) for user in USERS for cost in costs)

    assert [reply.status for reply in replies] == [OK, OK, BLOCKED, OK, BLOCKED] * len(USERS)


def test_an_exception_has_its_own_count_among_many(serve):
    exceptions = [{"object": "user-7", "classType": "java.lang.String", "count": 100}]
    rule = param_rule(1, 1, durationInSec=60, paramFlowItemList=exceptions)

    answers = ask_for_each(serve(rules={"param-flow": [rule]}).connect(), USERS[:9], count=2)

    assert answers == [(BLOCKED, 0)] * 7 + [(OK, 98), (BLOCKED, 0)]


def test_refusals_create_nothing(serve, redis_server):
    client = serve(rules={"param-flow": [param_rule(1, 1, durationInSec=60)]}).connect()

    assert set(ask_for_each(client, count=2)) == {(BLOCKED, 0)}
    assert counter_keys(redis_server) == []


def test_a_refusal_keeps_a_bucket_for_as_long_as_its_new_rate_needs(serve, push, redis_server):
    push({"param-flow": [param_rule(1, 50, burstCount=50, durationInSec=100)]})
    client = serve().connect()
    assert ask_for_each(client, ["drained"], count=100) == [(OK, 0)]
    push(
        {"param-flow": [param_rule(1, 1, burstCount=99, durationInSec=100)], "flow": [flow_rule(2, 1)]},
    )
    wait_until(lambda: client.knows(2))

    assert ask_for_each(client, ["drained"], count=100) == [(BLOCKED, 0)]
    assert max(map(redis_server.client().ttl, counter_keys(redis_server))) > 5000


def test_script_flush_loses_no_value_and_charges_none_twice(serve, redis_server):
    server = serve(rules={"param-flow": [param_rule(1, 5, durationInSec=60)]})
    client = server.connect()
    for left in (4, 3, 2):
        assert set(ask_for_each(client)) == {(OK, left)}
        redis_server.client().script_flush()

    assert "Redis is away" not in server.log


def test_a_large_hash_that_has_ended_is_freed_without_stalling_redis(serve, redis_server):
    client = serve(rules={"param-flow": [param_rule(1, 5)]}).connect()

    def is_freed_in_the_background():
        assert set(ask_for_each(client)) == {(OK, 4)}
        wait_until(lambda: not counter_keys(redis_server), what="the hash to go")
        return redis_server.client().info("memory")["lazyfreed_objects"]

    # A server that is itself stalled for a second leaves the hash to expire.
    assert any(is_freed_in_the_background() for _ in range(3))


def test_usage_that_lasts_is_laid_out_as_a_cluster_needs_it(serve, redis_server):
    rules = [param_rule(1, 5, durationInSec=61), param_rule(2, 5, durationInSec=60)]
    client = serve(rules={"param-flow": rules}).connect()

    ask_for_each(client)
    assert len(counter_keys(redis_server)) == 8
    client.pipeline(param(2, user) for user in USERS)
    assert len(counter_keys(redis_server)) == 8 + 1
