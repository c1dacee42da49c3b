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


def test_sources_in_another_order_neither_add_a_version_nor_undo_a_push(
    serve, push, stored_counts, version_count, tmp_path
):
    first, second = tmp_path / "first.json", tmp_path / "second.json"
    first.write_text(json.dumps(hourly(1, 10)))
    second.write_text(json.dumps(hourly(2, 20)))
    serve("--rules", first, "--rules", second)
    push(hourly(1, 30))

    serve("--rules", second, "--rules", first)

    assert (stored_counts(), version_count()) == ([30], 2)


def test_a_changed_file_replaces_a_push_whatever_other_namespaces_have(serve, push, stored_counts, tmp_path):
    other = tmp_path / "other.json"
    other.write_text(json.dumps(hourly(2, 20)))
    server = serve("--rules", f"{other}?namespace=other", rules=hourly(1, 10))
    push(hourly(1, 30))
    server.stop()

    server.rules_file.write_text(json.dumps(hourly(1, 10) | {"system": [{"qps": 5}]}))
    server.start()

    assert stored_counts() == [10]


def test_push_and_rollback_list_the_changes_that_diff_does(push, rules_command, tmp_path):
    kept, copied, gone, new = ({"resource": name, "count": 1} for name in ("kept", "copied", "gone", "new"))
    push({"flow": [kept, copied, gone, flow_rule(1, 10)], "system": [{"qps": 5}]})
    file = tmp_path / "edited.json"
    file.write_text(json.dumps({"flow": [new, flow_rule(1, 20), copied, copied, kept]}))

    pushed, rolled_back = rules_command("push", file).stdout, rules_command("rollback", 1).stdout

    assert [line.partition(":")[0] for line in pushed.splitlines()[1:]] == [
        "+ flow new",
        "- flow rule-1",
        "+ flow rule-1",
        "  changed",
        "+ flow copied",
        "- flow gone",
    ]
    assert pushed.partition("\n")[2] == rules_command("diff", 1, 2).stdout
    assert rolled_back.partition("\n")[2] == rules_command("diff", 2, 3).stdout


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
