"""Servers keep answering, within their shares, while Redis is away."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.documents import PER_CLIENT, flow_rule
from tests.support.programs import free_port, wait_until
from tests.support.redis_server import RedisServer
from tests.support.wire import Status, flow

AWAY, BACK = "Redis is away", "Redis is back"
TIMEOUT = ("--redis-timeout-ms", 1500)  # Longer than a busy machine stalls Redis, short enough to wait out.

BUSY, PART_SPENT, SPENT, UNTOUCHED, ONLY_WITH_REDIS, BY_CLIENT = range(1, 7)
RULES = {
    "flow": [
        flow_rule(BUSY, 1_000_000_000),
        flow_rule(PART_SPENT, 90, durationInSec=3600),
        flow_rule(SPENT, 10, durationInSec=3600),
        flow_rule(UNTOUCHED, 60, durationInSec=3600),
        flow_rule(ONLY_WITH_REDIS, 1_000_000, onRedisFailure="deny"),
        flow_rule(BY_CLIENT, 1000, threshold=PER_CLIENT),
    ]
}


@pytest.fixture
def redis_server(start_redis):
    """A Redis that keeps its data when it is killed."""
    return start_redis("--appendonly", "yes", "--appendfsync", "no")


@contextlib.contextmanager
def steady_load(servers):
    """Keep every server deciding, and fail if a request goes unanswered or is refused."""
    done = threading.Event()

    def keep_asking(client):
        while not done.wait(0.005):
            assert client.admitted(flow(BUSY), 20) == 20

    clients = [server.connect() for server in servers]
    assert all(client.flow(BUSY).status is Status.OK for client in clients)
    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(keep_asking, client) for client in clients]
        try:
            yield
        finally:
            done.set()
        for load in loads:
            load.result()


def connect_once_acquainted(servers):
    """Return a client of each server, once each server has heard of the other's."""
    clients = [server.connect("default") for server in servers]
    for client in clients:
        wait_until(lambda client=client: client.flow(BY_CLIENT, 1001).status is Status.OK)
    return clients


def wait_until_global(client):
    wait_until(lambda: client.flow(ONLY_WITH_REDIS).status is Status.OK, what="decisions to be global again")


@pytest.mark.parametrize(
    ("fail", "recover"),
    [(RedisServer.kill, RedisServer.start), (RedisServer.freeze, RedisServer.thaw)],
    ids=["killed", "frozen"],
)
def test_each_server_keeps_to_its_share_until_redis_returns(redis_server, start_server, push, fail, recover):
    push(RULES)
    servers = [start_server("--redis", redis_server.url, *TIMEOUT) for _ in range(2)]
    with steady_load(servers):
        first, second = clients = connect_once_acquainted(servers)
        assert first.flow(PART_SPENT, 21).status is first.flow(SPENT, 10).status is Status.OK
        assert second.flow(PART_SPENT, 70).status is second.flow(SPENT).status is Status.BLOCKED

        fail(redis_server)
        for server in servers:
            server.wait_for_log(AWAY)

        assert [client.admitted(flow(PART_SPENT), 200) for client in clients] == [
            35,
            35,
        ]  # 69 / 2, rounded up.
        assert [client.admitted(flow(SPENT), 200) for client in clients] == [0, 0]
        assert [first.admitted(flow(UNTOUCHED), 7), second.admitted(flow(UNTOUCHED), 5)] == [7, 5]

        recover(redis_server)
        for client in clients:
            wait_until_global(client)

        assert first.admitted(flow(UNTOUCHED), 200) == 48  # More than a share, less what both admitted.
        for flow_id in (UNTOUCHED, PART_SPENT, SPENT):
            assert second.admitted(flow(flow_id), 200) == 0

    for server in servers:
        server.wait_for_log(BACK)
        assert (server.log.count(AWAY), server.log.count(BACK)) == (1, 1)


def test_a_charge_that_a_frozen_redis_received_is_not_sent_again(redis_server, start_server):
    client = start_server("--redis", redis_server.url, *TIMEOUT, rules=RULES).connect()
    assert client.flow(UNTOUCHED).status is Status.OK

    redis_server.freeze()
    assert client.flow(UNTOUCHED, 9).status is Status.OK
    redis_server.thaw()
    wait_until_global(client)

    assert client.admitted(flow(UNTOUCHED), 200) == 50


def test_a_second_outage_grants_nothing_new(redis_server, start_server):
    server = start_server("--redis", redis_server.url, *TIMEOUT, rules=RULES)
    client = server.connect()
    assert client.flow(SPENT, 4).status is Status.OK

    for outage, expected in enumerate([6, 0], start=1):
        redis_server.kill()
        assert client.admitted(flow(SPENT), 50) == expected
        server.wait_for_log(AWAY, times=outage)
        redis_server.start()
        server.wait_for_log(BACK, times=outage)


def test_a_server_started_during_an_outage_serves_the_rules_on_its_disk(redis_server, start_server, push):
    push(RULES)
    server = start_server("--redis", redis_server.url, *TIMEOUT)
    assert server.connect().knows(SPENT)
    assert server.stop() == 0
    redis_server.kill()

    client = server.start().connect()
    assert client.admitted(flow(SPENT), 50) == 10

    redis_server.start()
    wait_until_global(client)
    assert client.admitted(flow(SPENT), 50) == 0


def test_a_redis_that_was_never_reached_does_not_stop_the_start(start_server):
    server = start_server("--redis", f"redis://127.0.0.1:{free_port()}", rules=RULES)

    assert server.connect().admitted(flow(SPENT), 50) == 10
    server.wait_for_log(AWAY)
