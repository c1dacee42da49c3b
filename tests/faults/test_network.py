"""Each node reaches Redis through a proxy of its own, which cuts it off, loses its replies or delays them."""

import contextlib

import pytest

from tests.faults import form
from tests.faults.fleet import Fleet, auditing
from tests.faults.history import NODES, QUOTA, admitted, share
from tests.faults.proxy import Proxy
from tests.support.programs import wait_until
from tests.support.redis_server import RedisServer

ADVICE = "raise it with --redis-timeout-ms"


@pytest.fixture(scope="module")
def fleet():
    with RedisServer() as redis, contextlib.ExitStack() as stack:
        proxies = [stack.enter_context(Proxy(redis.port)) for _ in range(NODES)]
        with Fleet(redis.url, routes=[proxy.url for proxy in proxies]) as fleet:
            fleet.proxies = proxies
            yield fleet


@pytest.fixture
def proxies(fleet):
    yield fleet.proxies
    for proxy in fleet.proxies:
        proxy.mend()


@pytest.mark.parametrize(("node", "kind"), [(0, "a server"), (2, "an embedded process")])
def test_one_node_is_cut_off_without_a_word(fleet, proxies, node, kind):
    with fleet.under_load(f"{kind} cut off") as run:
        proxies[node].cut = True
        run.hold(degraded=[number == node for number in range(NODES)])
        proxies[node].mend()
        run.recovered()
    assert QUOTA + share(QUOTA) in map(admitted, run.history.by_value.values())


def test_replies_are_lost_under_load(fleet, proxies):
    with fleet.under_load("replies lost after their scripts ran") as run:
        for proxy in proxies:
            proxy.loses_replies = True
        run.hold(degraded=True)
        for proxy in proxies:
            proxy.mend()
            proxy.hang_up()
        run.recovered()


@pytest.mark.parametrize("node", [0, 2], ids=["server", "embedded"])
def test_a_charge_whose_reply_was_lost_is_counted_once(fleet, proxies, node):
    def ask(count, value=f"lost-{node}"):
        return fleet.nodes[node].ask(resource="quota", count=count, args=[value])

    fleet.wait_until_acquainted()
    with auditing(fleet.url) as auditor:
        proxies[node].loses_replies = True
        unanswered = ask(7)
        assert (unanswered["allowed"], unanswered["degraded"]) == (True, True)
        wait_until(lambda: auditor.usage("quota", f"lost-{node}")[0].used == 7, what="the script to run")
        assert ask(2)["allowed"]

        proxies[node].mend()
        proxies[node].hang_up()
        wait_until(lambda: not ask(QUOTA + 1, "probe")["degraded"])
        assert ask(1)["remaining"] == QUOTA - 7 - 2 - 1


def test_two_milliseconds_of_delay_leave_limits_exact(fleet, proxies):
    with fleet.under_load("2 ms of delay") as run:
        for proxy in proxies:
            proxy.delay = 0.002
        run.hold(degraded=False)


def test_a_steadily_slow_redis_is_named_once_in_the_log(fleet, proxies):
    delay = 0.05 if form.LONG else form.TIMEOUTS_MS[0] / 1000 + 0.05
    with fleet.under_load("50 ms of delay, to the servers") as run:
        run.hears_late = True
        for proxy in proxies[:2]:
            proxy.delay = delay
        for server in fleet.servers:
            server.wait_for_log(ADVICE)
        run.until(lambda values: len(values) > 5, "more values")
        for proxy in proxies:
            proxy.mend()
        run.recovered()
    assert [server.log.count(ADVICE) for server in fleet.servers] == [1, 1]
