import json

import pytest

from tests.support.token_server import run_command

RULE = {"resource": "orders", "count": 5}
SHARED = RULE | {"clusterMode": True}


@pytest.fixture
def write(tmp_path):
    def write(document):
        (file := tmp_path / "rules.json").write_text(json.dumps(document))
        return file

    return write


def test_every_command_on_the_state_directory_says_so(write, tmp_path):
    note = f"Using the state directory {tmp_path}, as no --redis or --server is given"
    file = write({"flow": [RULE]})
    steps = [
        (("show",), "has no rules"),
        (("push", file), "Published version 1"),
        (("push", file), "Nothing changed"),
        (("show",), "orders: 5 a second"),
        (("diff", 1, 1), "No rule differs"),
        (("rollback", 7), "has no version 7"),
    ]
    for arguments, outcome in steps:
        finished = run_command("rules", *arguments, "--state-dir", tmp_path)
        assert finished.stderr.splitlines()[0] == note
        assert outcome in finished.stdout + finished.stderr

    shown, history = (
        run_command("rules", name, "--json", "--state-dir", tmp_path) for name in ("show", "history")
    )
    assert json.loads(shown.stdout)["flow"][0]["resource"] == "orders"
    assert [entry["version"] for entry in json.loads(history.stdout)] == [1]
    assert shown.stderr == history.stderr == note + "\n"


def test_a_command_on_redis_names_no_directory(write, redis_server):
    finished = run_command("rules", "push", write({"flow": [RULE]}), "--redis", redis_server.url)
    assert (finished.returncode, finished.stderr) == (0, "")


@pytest.mark.parametrize(
    ("rule", "advice"),
    [
        (SHARED, "set clusterConfig.flowId, with thresholdType 1 to keep the count a total"),
        (SHARED | {"paramIdx": 0, "clusterConfig": {"thresholdType": 1}}, "set clusterConfig.flowId"),
    ],
)
def test_check_warns_of_a_bare_cluster_rule_with_no_flow_id(write, rule, advice):
    finished = run_command("rules", "check", write([rule]), "--json")
    (warning,) = finished.stderr.splitlines()
    assert warning.startswith("warning: ")
    assert "orders" in warning
    assert warning.endswith(f"has no flowId, so Java clients cannot reach it; {advice}")
    assert (finished.returncode, len(json.loads(finished.stdout))) == (0, 1)


@pytest.mark.parametrize(
    "document",
    [[RULE], [SHARED | {"clusterConfig": {"flowId": 1}}], [SHARED | {"intervalSec": 2}], {"flow": [SHARED]}],
    ids=["per process", "with a flowId", "a gateway rule", "keyed by kind"],
)
def test_check_asks_for_no_flow_id_where_none_is_missed(write, document):
    finished = run_command("rules", "check", write(document))
    assert (finished.returncode, finished.stderr) == (0, "")


def test_diff_with_one_version_compares_it_with_the_newest(write):
    for count in (5, 6, 7):
        run_command("rules", "push", write([RULE | {"count": count}]))
    removed, added, _ = run_command("rules", "diff", 1).stdout.splitlines()
    assert removed.startswith("- flow orders: 5 ")
    assert added.startswith("+ flow orders: 7 ")


def test_an_empty_history_names_the_namespaces_that_have_one(write):
    run_command("rules", "push", write([RULE]), "--namespace", "shop")
    assert "Namespace default has no versions; these have: shop" in run_command("rules", "history").stderr


def test_a_fault_in_standard_input_names_it():
    assert run_command("rules", "check", "-").stderr.startswith("token-server: standard input: is empty")
