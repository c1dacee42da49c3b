import json

import pytest

from tests.admin.client import READ_TOKEN, TOKEN, ok
from tests.support.documents import flow_rule
from tests.support.programs import free_port
from tests.support.token_server import run_command
from tests.support.wire import flow
from token_server.cli.remote import Remote


def through(api, token=TOKEN):
    return "--server", api.url, "--admin-token", token, "--namespace", api.namespace


def output(*arguments, **options):
    finished = run_command(*arguments, **options)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def test_the_rules_commands_work_through_a_server(api, tmp_path):
    api.namespace, file = "..", tmp_path / "rules.json"
    file.write_text(json.dumps({"flow": [flow_rule(2**62 + 1, 5)]}))
    assert "Published version 1" in output("rules", "push", file, "-m", "why & 为何", *through(api))
    file.write_text(json.dumps({"flow": [flow_rule(2**62 + 1, 6)]}))
    assert "changed: count" in output("rules", "push", file, "--if-version", 1, *through(api))
    assert "changed: count" in output("rules", "diff", 1, 2, *through(api))

    stale = run_command("rules", "rollback", 1, "--if-version", 1, *through(api))
    assert (stale.returncode, "at version 2, not 1" in stale.stderr) == (1, True)
    assert "Published version 3" in output("rules", "rollback", 1, *through(api))
    history = output("rules", "history", "--json", *through(api))
    assert json.loads(history)[-1]["message"] == "why & 为何"
    on_disk = ("--state-dir", api.server.state_dir, "--namespace", "..")
    assert history == output("rules", "history", "--json", *on_disk)
    unused_redis = {"TOKEN_SERVER_REDIS": "redis://:0"}
    shown = output("rules", "show", "--json", *through(api, READ_TOKEN), env=unused_redis)
    assert json.loads(shown)["flow"][0]["clusterConfig"]["flowId"] == 2**62 + 1


def test_a_push_through_a_server_leaves_the_other_kinds(api, tmp_path):
    ok(api.save({"system": [{"qps": 5}]}))
    (file := tmp_path / "rules.json").write_text(json.dumps({"flow": [{"resource": "a", "count": 1}]}))
    output("rules", "push", file, *through(api))
    assert api.read("entries")["counts"] == {"flow": 1, "system": 1}


def test_status_shows_nodes_figures_and_problems_as_text(api):
    ok(api.save({"flow": [flow_rule(301, 3, durationInSec=3600) | {"resource": "a\x1b[2J\nb"}]}))
    client = api.server.connect("ruleless")
    assert client.admitted(flow(301), 1500) == 3
    api.wait_for_totals(3, 1497)

    text = output("status", *through(api))
    assert f"(pid {api.server.process.pid})  server  standalone" in text
    (row,) = (line.split() for line in text.splitlines() if line.startswith(r"a\x1b[2J\nb "))
    assert row[-3:] == ["3", "1,497", "0"]
    assert "namespace ruleless, which has no rules\n    Fix: " in text
    assert "\x1b" not in text
    client.close()


def test_status_does_not_take_a_misspelt_namespace_for_a_quiet_one(api):
    ok(api.save({"system": [{"qps": 5}]}))
    assert f"Namespace {api.namespace}: no decisions" in output("status", *through(api))
    text = output("status", *through(api), "--namespace", "misspelt")
    assert api.namespace in text.partition("Namespace misspelt is unknown here; these are known: ")[2]


def test_a_failed_call_is_one_line_that_says_what_to_do(api):
    failures = {
        "--admin-token": ("status", "--server", api.url),
        "no answer": ("status", "--server", f"127.0.0.1:{free_port()}"),
        "refused the token": ("status", *through(api, "x" * 32)),
        "(timed out); give --server": ("status", "--server", f"127.0.0.1:{api.server.port}"),
        "404, and not as expected; give --server": ("status", "--server", api.server.http_url),
        "belongs to --redis": ("rules", "show", "--server", "redis://:0"),
        "read-only": ("rules", "rollback", 1, *through(api, READ_TOKEN)),
        "not both": ("rules", "show", "--redis", "redis://:0", *through(api)),
    }
    for advice, arguments in failures.items():
        finished = run_command(*arguments)
        assert (finished.returncode, finished.stderr.count("\n"), advice in finished.stderr) == (1, 1, True)


@pytest.mark.parametrize(
    ("url", "sent"), [("localhost:1", True), ("http://[::1]", True), ("other.test", False)]
)
def test_this_machines_token_is_only_for_this_machine(tmp_path, url, sent):
    (tmp_path / "admin-token").write_text("local\n")
    assert Remote(url, None, tmp_path)._headers == ({"Authorization": "Bearer local"} if sent else {})
