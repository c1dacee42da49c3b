"""The stock Java client, through `SphU.entry`.

It can drop a reply that comes very fast. That call times out, though it may have been charged, so the
tokens handed out lie between the calls admitted and those plus the calls that timed out.
"""

import token_server
from tests.support.documents import flow_rule, param_rule
from tests.support.java import JavaClient
from tests.support.programs import wait_until

TIMEOUT_MS = 1000
THREADS = 8


def test_java_clients_on_two_servers_and_python_share_one_limit(serve, push, redis_server):
    limit = 1500
    push({"flow": [flow_rule(1, limit, durationInSec=3600)]}, "--namespace", "shop")
    with (
        JavaClient(serve().port, "shop", TIMEOUT_MS) as first,
        JavaClient(serve().port, "shop", TIMEOUT_MS) as second,
        token_server.Limiter(redis_server.url, namespace="shop", redis_timeout_ms=20_000) as limiter,
    ):

        def all_at_once(calls):
            for client in (first, second):
                client.begin(1, threads=THREADS, calls=calls)
            in_python = sum(limiter.acquire("rule-1").allowed for _ in range(calls))
            return [first.finish(), second.finish()], in_python

        early, early_in_python = all_at_once(200)
        late, late_in_python = all_at_once(limit)
        runs = early + late
        admitted = sum(run.admitted for run in runs) + early_in_python + late_in_python
        timed_out = sum(run.timed_out for run in runs)

    assert early_in_python == 200
    assert all(run.admitted > 100 and run.blocked == 0 for run in early)
    assert not any(run.fell_back for run in runs)
    assert timed_out < limit / 10
    assert limit * 0.99 - timed_out <= admitted <= limit


def test_java_and_python_spend_the_same_value_and_its_exception(serve, redis_server):
    exception = {"object": "7", "classType": "long", "count": 30}
    server = serve(
        rules={"param-flow": [param_rule(1, 10, durationInSec=3600, paramFlowItemList=[exception])]}
    )
    with (
        JavaClient(server.port, timeout_ms=TIMEOUT_MS) as java,
        token_server.Limiter(redis_server.url, redis_timeout_ms=20_000) as limiter,
    ):
        for in_java, in_python, left in [("long:7", 7, 26), ("float:0.1", 0.1, 6), ("String:Zoë", "Zoë", 6)]:
            assert limiter.acquire("rule-1", count=4, args=(in_python,))
            calls = java.run(1, in_java, threads=THREADS, calls=200)

            assert left - calls.timed_out <= calls.admitted <= left
            assert calls.blocked > 100
            assert not limiter.acquire("rule-1", args=(in_python,))


def test_a_java_client_is_counted_under_its_app_name_and_falls_back_on_an_unknown_id(serve):
    server = serve(rules={"flow": [flow_rule(1, 10)]})
    with JavaClient(server.port, "shop", TIMEOUT_MS) as java:
        calls = java.run(404, threads=THREADS, calls=50)
        observer = server.connect()
        wait_until(lambda: observer.ping("shop").connections == 2)

    assert calls.fell_back > 0
    assert calls.admitted == calls.blocked == 0
