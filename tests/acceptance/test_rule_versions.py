"""Running servers follow the rule versions in Redis, and never lose them."""

import json

import pytest

from tests.support.documents import flow_rule
from tests.support.programs import wait_until
from tests.support.token_server import run_command
from tests.support.wire import Status, flow


@pytest.fixture
def rules_command(redis_server):
    return lambda *arguments: run_command("rules", *arguments, "--redis", redis_server.url)


@pytest.fixture
def stored_counts(rules_command):
    def read():
        shown = rules_command("show", "--json")
        return [rule["count"] for rule in json.loads(shown.stdout or "{}").get("flow", [])]

    return read


@pytest.fixture
def version_count(rules_command):
    return lambda: len(json.loads(rules_command("history", "--json").stdout))


def hourly(flow_id, count):
    return {"flow": [flow_rule(flow_id, count, durationInSec=3600)]}


def test_a_push_and_a_rollback_reach_every_server(serve, push, rules_command):
    push(hourly(1, 10))
    first, second = clients = [serve().connect(), serve().connect()]
    assert first.admitted(flow(1), 3) == 3

    push(hourly(2, 5))
    wait_until(lambda: all(client.knows(2) for client in clients))
    assert [client.flow(1).status for client in clients] == [Status.NO_RULE_EXISTS] * 2

    assert rules_command("rollback", 1).returncode == 0
    wait_until(lambda: all(client.knows(1) for client in clients))
    assert second.admitted(flow(1), 30) == 7


def test_a_server_serves_a_namespace_that_is_made_after_its_start(serve, push):
    client = serve().connect()

    push(hourly(1, 3), "--namespace", "later")

    wait_until(lambda: client.knows(1))
    assert client.admitted(flow(1), 10) == 3


def test_a_flow_id_of_another_namespace_is_refused_by_name(push, rules_command, stored_counts, tmp_path):
    push(hourly(1, 10), "--namespace", "billing")
    file = tmp_path / "clash.json"
    file.write_text(json.dumps(hourly(1, 99)))

    refused = rules_command("push", file)

    assert refused.returncode != 0
    assert "billing" in refused.stderr
    assert stored_counts() == []


def test_a_restart_neither_adds_a_version_nor_undoes_a_push(serve, push, stored_counts, version_count):
    server = serve(rules=hourly(1, 10))
    assert server.connect().admitted(flow(1), 4) == 4
    push(hourly(1, 20))

    server.stop()
    server.start()

    assert server.connect().admitted(flow(1), 50) == 16
    assert (stored_counts(), version_count()) == ([20], 2)


def test_a_restart_publishes_a_file_that_changed(serve, stored_counts, version_count):
    server = serve(rules=hourly(1, 10))
    assert server.connect().admitted(flow(1), 4) == 4
    server.stop()

    server.rules_file.write_text(json.dumps(hourly(1, 30)))
    server.start()

    assert server.connect().admitted(flow(1), 50) == 26
    assert (stored_counts(), version_count()) == ([30], 2)


def test_a_running_server_brings_the_rules_back_after_flushall(serve, push, redis_server, stored_counts):
    push(hourly(1, 10))
    client = serve().connect()
    assert client.knows(1)

    redis_server.client().flushall()

    assert client.knows(1)
    wait_until(lambda: stored_counts() == [10], what="the rules to be back in Redis")
    assert serve().connect().admitted(flow(1), 4) == 4
    assert client.admitted(flow(1), 30) == 6


def test_a_starting_server_refills_an_empty_redis_from_its_disk(serve, push, redis_server, stored_counts):
    push(hourly(1, 10))
    server = serve()
    assert server.connect().knows(1)
    server.stop()
    redis_server.restart()

    assert server.start().connect().admitted(flow(1), 30) == 10
    wait_until(lambda: stored_counts() == [10], what="the rules to be back in Redis")


def test_with_no_redis_the_state_directory_keeps_the_rules(start_server):
    first = start_server(rules=hourly(1, 10))
    assert first.stop() == 0

    second = start_server(state_dir=first.state_dir)

    assert second.connect().admitted(flow(1), 30) == 10
