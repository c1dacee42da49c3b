"""Sources and the export as users reach them: through `token-server serve` and `Limiter`."""

import json

import pytest

from tests.sources.following import PASSWORD, QUOTED_PASSWORD, history, rules_command
from tests.support.documents import flow_rule
from tests.support.programs import wait_until
from tests.support.token_server import PATIENT, run_command
from tests.support.wire import Status
from token_server import Limiter


def hourly(count):
    return json.dumps([flow_rule(7, count, durationInSec=3600)])


def wait_for_count(redis_server, count):
    def is_stored():
        shown = run_command("rules", "show", "--json", "--redis", redis_server.url).stdout
        return shown and [rule["count"] for rule in json.loads(shown).get("flow", [])] == [count]

    wait_until(is_stored, 60)


def test_two_servers_on_one_source_make_one_version_for_each_change(start_redis, start_server):
    store, dashboard = start_redis(), start_redis(password=PASSWORD)
    source = f"redis://:{QUOTED_PASSWORD}@127.0.0.1:{dashboard.port}?key=rules&channel=shop"
    dashboard.client().set("rules", hourly(1))
    servers = [start_server("--redis", store.url, "--rules", source, *PATIENT) for _ in range(2)]
    first, second = (server.connect() for server in servers)
    assert [first.flow(7).status, second.flow(7).status] == [Status.OK, Status.BLOCKED]

    dashboard.client().pipeline().set("rules", hourly(3)).publish("shop", hourly(3)).execute()
    for client in (first, second):
        wait_until(lambda client=client: client.flow(7).status is Status.OK)
    assert first.flow(7).status is Status.BLOCKED

    dashboard.kill()
    for server in servers:
        server.wait_for_log("cannot be read")
    assert second.flow(7).status is Status.BLOCKED
    versions = history(store)
    assert len(versions) == 2
    shown = json.dumps(versions) + "".join(server.banner + server.log for server in servers)
    assert f"127.0.0.1:{dashboard.port}" in json.dumps(versions)
    assert PASSWORD not in shown
    assert QUOTED_PASSWORD not in shown


def test_a_source_replaces_only_its_kinds_and_a_restart_undoes_no_push(redis_server, start_server, tmp_path):
    followed, pushed = tmp_path / "followed.json", tmp_path / "pushed.json"
    followed.write_text(hourly(1))
    breaker = {"resource": "pay", "count": 5, "timeWindow": 10}
    pushed.write_text(json.dumps({"flow": json.loads(hourly(2)), "degrade": [breaker]}))
    server = start_server("--redis", redis_server.url, "--rules", followed, *PATIENT)
    rules_command(redis_server, "push", pushed)
    server.stop()
    server.start()
    assert len(history(redis_server)) == 2

    followed.write_text(hourly(3))
    wait_for_count(redis_server, 3)
    assert len(json.loads(rules_command(redis_server, "show", "--json"))["degrade"]) == 1


def test_a_file_emptied_while_the_server_was_stopped_clears_its_kind(redis_server, start_server):
    server = start_server("--redis", redis_server.url, *PATIENT, rules=json.loads(hourly(1)))
    server.wait_for_log("version 1")
    server.stop()
    server.rules_file.write_text("[]")
    server.start()
    server.wait_for_log("version 2, with 0 rules")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--rules", "redis://:hunter2@127.0.0.1?key=k&chanel=c"), "Did you mean channel?"),
        (("--export", "redis://:hunter2@127.0.0.1?key=k"), "add the option channel="),
        (("--rules", "redis://127.0.0.1?key=k", "--export", "redis://localhost?key=k&channel=c"), "a source"),
    ],
)
def test_a_bad_url_stops_the_server_with_one_line(arguments, words):
    done = run_command("serve", *arguments)
    assert done.returncode != 0
    (line,) = done.stderr.splitlines()
    assert words in line
    assert "hunter2" not in line


def test_a_limiter_follows_a_source_and_publishes_nothing(redis_server):
    client = redis_server.client()
    client.set("rules", hourly(1))
    source = f"{redis_server.url}?key=rules&channel=shop"
    with Limiter(redis_server.url, rules=source, redis_timeout_ms=20_000) as limiter:
        assert [limiter.acquire("rule-7").allowed for _ in range(2)] == [True, False]
        client.pipeline().set("rules", hourly(2)).publish("shop", "").execute()
        wait_until(lambda: limiter.acquire("rule-7"))
        assert not limiter.acquire("rule-7")
    assert "rule-7" not in run_command("rules", "show", "--redis", redis_server.url).stdout


def test_a_limiter_applies_its_file_while_another_source_is_down(redis_server, tmp_path):
    redis_server.kill()
    (tmp_path / "rules.json").write_text(hourly(1))
    with Limiter(rules=[tmp_path / "rules.json", f"{redis_server.url}?key=rules"]) as limiter:
        assert [limiter.acquire("rule-7").allowed for _ in range(2)] == [True, False]
