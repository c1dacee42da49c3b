"""Servers on one Redis hold one exact quota."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.documents import PER_CLIENT, flow_rule, param_rule
from tests.support.programs import wait_until
from tests.support.wire import Status, flow, param

OK, BLOCKED = Status.OK, Status.BLOCKED


def test_a_refused_cost_takes_nothing(serve):
    client = serve(rules={"flow": [flow_rule(1, 10, durationInSec=60)]}).connect()

    assert [client.flow(1, cost).status for cost in (4, 4, 4, 2, 1)] == [OK, OK, BLOCKED, OK, BLOCKED]


def test_usage_outlives_a_killed_server_and_a_raised_limit(serve, push):
    push({"flow": [flow_rule(1, 10, durationInSec=60)]})
    first, second = serve(), serve().connect()
    assert first.connect().admitted(flow(1), 6) == 6

    first.kill()
    assert second.admitted(flow(1), 30) == 4

    push({"flow": [flow_rule(1, 20, durationInSec=60), flow_rule(2, 1)]})
    wait_until(lambda: second.knows(2))
    assert second.admitted(flow(1), 30) == 10


def test_two_servers_admit_each_of_20000_values_once(serve, push):
    push({"param-flow": [param_rule(1, 1, durationInSec=60)]})
    clients = [serve().connect(), serve().connect()]
    requests = [param(1, f"user-{number}") for number in range(20_000)]

    with ThreadPoolExecutor() as pool:
        replies = pool.map(lambda client: client.pipeline(requests), clients)

    outcomes = [{one.status, other.status} for one, other in zip(*replies, strict=True)]
    assert outcomes.count({OK, BLOCKED}) == 20_000


def test_busy_servers_together_get_a_large_limit_and_no_more(serve, push):
    limit = 50_000
    push({"flow": [flow_rule(1, limit, durationInSec=3600)]})
    clients = [server.connect() for server in (serve(), serve()) for _ in range(2)]

    with ThreadPoolExecutor() as pool:
        admitted = sum(pool.map(lambda client: client.admitted(flow(1), limit // 2), clients))

    assert limit * 0.99 <= admitted <= limit


def test_a_per_client_threshold_counts_the_clients_of_every_server(serve, push):
    # Rule 2 allows 1,000 a second for each client, so the largest cost it admits shows how many it counts.
    rules = [
        flow_rule(1, 5, threshold=PER_CLIENT, durationInSec=3600),
        flow_rule(2, 1000, threshold=PER_CLIENT),
    ]
    push({"flow": rules}, "--namespace", "shop")
    first, second = serve(), serve()
    second.connect("another-app")
    clients = [first.connect("shop"), first.connect("shop"), second.connect("shop")]
    for client in clients[1:]:
        wait_until(
            lambda client=client: client.flow(2, 2001).status is OK, what="three clients to be counted"
        )

    assert clients[0].admitted(flow(1), 8) == 8
    assert clients[2].admitted(flow(1), 30) == 7


def test_a_client_that_leaves_is_no_longer_counted(serve):
    server = serve(rules={"flow": [flow_rule(1, 5, threshold=PER_CLIENT, durationInSec=3600)]})
    staying, leaving = server.connect("default"), server.connect("default")
    assert staying.ping("default").connections == 2

    leaving.close()
    wait_until(lambda: staying.ping("default").connections == 1)

    assert staying.admitted(flow(1), 30) == 5


def test_script_flush_goes_unnoticed(serve, redis_server):
    server = serve(rules={"flow": [flow_rule(1, 10, durationInSec=3600)]})
    client = server.connect()
    assert client.admitted(flow(1), 3) == 3

    redis_server.client().script_flush()

    assert client.admitted(flow(1), 4) == 4
    assert serve().connect().admitted(flow(1), 30) == 3
    assert "Redis is away" not in server.log
