import json
import os
import socket
import subprocess
import sys
from contextlib import closing

import pytest

from tests.sources.following import Following, counts_of, document, source_threads
from tests.support.documents import flow_rule
from tests.support.programs import LOOPBACK, free_port, wait_until
from token_server.rules.errors import RuleError
from token_server.rules.models import Kind

BREAKER = {"resource": "pay", "grade": 2, "count": 5, "timeWindow": 10}


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / "new").write_text(content if isinstance(content, str) else json.dumps(content))
        return f"{(tmp_path / 'new').replace(tmp_path / name)}?interval=0.05"

    return write


def test_sources_are_joined_into_one_update_for_each_namespace(follow, write, tmp_path):
    following = follow(
        write("a", document(orders=1)),
        write("b", {"flow": [{"resource": "cart", "count": 2}], "degrade": [BREAKER]}),
        write("c", document(search=3)) + "&namespace=web",
    )
    shop, web = following.updates
    assert (shop.namespace, shop.source) == ("shop", f"{tmp_path / 'a'}, {tmp_path / 'b'}")
    assert counts_of(shop.rules) == {"orders": 1, "cart": 2}
    assert counts_of(shop.rules, Kind.DEGRADE) == {"pay": 5}
    assert (web.namespace, list(web.rules), counts_of(web.rules)) == ("web", [Kind.FLOW], {"search": 3})
    assert following.feed.health()[1].kinds == (Kind.FLOW, Kind.DEGRADE)


def test_an_empty_list_clears_only_what_its_source_last_held(follow, write):
    following = follow(write("a", document(orders=1)), write("b", [BREAKER]))
    write("b", [])
    wait_until(lambda: following.rules[Kind.DEGRADE] == ())
    assert counts_of(following.rules) == {"orders": 1}


def test_an_empty_list_at_the_start_clears_only_a_kind_that_is_given(follow, write):
    assert follow(write("a", []) + "&kind=degrade").rules == {Kind.DEGRADE: ()}
    following = follow(write("b", []))
    assert following.updates == []
    assert "Add kind=" in following.warnings[0]


@pytest.mark.parametrize(
    ("published", "cleared"),
    [(["flow", "degrade"], [Kind.FLOW]), (["degrade"], []), (["flow", "system", "degrade"], [])],
)
def test_an_empty_list_at_the_start_clears_the_one_kind_that_it_had_published(
    write, caplog, published, cleared
):
    following = Following([write("a", []), write("b", [BREAKER])], caplog)
    name = ", ".join(health.name for health in following.feed.health())
    following.feed.write_back("shop", {}, name, {name: dict.fromkeys(published, "digest")})
    with closing(following.feed):
        following.feed.start()
    assert [kind for kind, rules in following.rules.items() if not rules] == cleared
    assert len(following.warnings) == (0 if cleared else 1)


def test_new_text_with_the_same_rules_is_no_update(follow, write):
    following = follow(write("a", document(orders=1)))
    write("a", "// A comment.\n" + document(orders=1))
    following.wait_for_reads()
    assert len(following.updates) == 1


def test_a_kind_waits_for_every_source_that_may_hold_it(follow, write, redis_server):
    redis_server.client().set("rules", document(cart=2))
    redis_server.client().save()
    redis_server.kill()
    local = write("a", {"flow": [{"resource": "orders", "count": 1}], "degrade": [BREAKER]})
    remote = f"{redis_server.url}?key=rules"
    of_any_kind, of_flow = follow(local, remote), follow(local, f"{remote}&kind=flow")
    assert of_any_kind.updates == []
    assert list(of_flow.rules) == [Kind.DEGRADE]
    assert any("wait until" in warning for warning in of_flow.warnings)
    assert counts_of(follow(local, remote, partial=True).rules) == {"orders": 1}

    redis_server.start()
    of_any_kind.wait_for(orders=1, cart=2)
    of_flow.wait_for(orders=1, cart=2)
    assert len(of_any_kind.updates) == 1


def test_a_flow_id_in_two_files_stops_the_start(follow, write):
    with pytest.raises(RuleError, match="flowId"):
        follow(write("a", [flow_rule(7, 1)]), write("b", [flow_rule(7, 2)]))
    wait_until(lambda: not source_threads())


def test_a_rule_can_move_between_sources_and_the_clash_holds_up_nothing_else(follow, write):
    following = follow(write("a", [flow_rule(7, 1)]), write("b", [flow_rule(8, 1)]))
    write("b", [flow_rule(8, 1), flow_rule(7, 5)])
    following.wait_for_error("flowId", index=1)
    write("a", [flow_rule(7, 2)])
    following.wait_for(**{"rule-7": 2, "rule-8": 1})
    write("a", [])
    following.wait_for(**{"rule-7": 5, "rule-8": 1})
    following.wait_until_well()
    assert len(following.warnings) == 1


def test_an_update_that_is_refused_is_reported_once_and_offered_again(follow, write, monkeypatch):
    refusals = []

    def refuse_twice(update):
        if counts_of(update.rules) == {"orders": 2} and len(refusals) < 2:
            refusals.append(update)
            raise RuleError("flowId 7 belongs to the namespace web")

    monkeypatch.setattr("token_server.sources.feed.RETRY_REFUSED", 0.1)
    following = follow(write("a", document(orders=1)), on_update=refuse_twice)
    write("a", document(orders=2))
    following.wait_for(orders=2)
    (warning,) = following.warnings
    assert "belongs to the namespace web" in warning


def test_a_source_that_never_answers_does_not_stop_the_start_or_the_close(follow):
    with socket.create_server((LOOPBACK, free_port())) as silent:
        following = follow(f"http://{LOOPBACK}:{silent.getsockname()[1]}/rules")
        assert not following.health.ok
        assert "no answer" in following.health.last_error
        following.feed.close()
        wait_until(lambda: not source_threads())


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_parent_and_child_both_follow_after_a_fork(follow, redis_server):
    client = redis_server.client()
    client.set("rules", document(orders=1))
    following = follow(f"{redis_server.url}?key=rules&channel=shop&interval=600")
    wait_until(lambda: client.pubsub_numsub("shop")[0][1] == 1)
    if not (child := os.fork()):
        try:
            following.feed.after_fork()
            following.wait_for(orders=2)
            following.feed.close()
            os._exit(len(following.updates))
        finally:
            os._exit(99)
    wait_until(lambda: client.pubsub_numsub("shop")[0][1] == 2)
    client.pipeline().set("rules", document(orders=2)).publish("shop", "").execute()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2
    client.pipeline().set("rules", document(orders=3)).publish("shop", "").execute()
    following.wait_for(orders=3)
    assert following.warnings == []


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


def test_following_a_file_loads_no_driver(write):
    loaded = run_python(
        "import sys; from token_server.sources.feed import Feed\n"
        f"Feed([{write('a', document(orders=1))!r}], 'shop', lambda update: None).start()\n"
        "print(*sys.modules)"
    ).split()
    assert "token_server.sources.file" in loaded
    assert not {"httpx", "redis", "sqlalchemy", "kazoo"} & set(loaded)


@pytest.mark.parametrize(
    ("driver", "url", "extra"),
    [
        ("pymysql", "mysql://127.0.0.1/db?table=t", "mysql"),
        ("psycopg", "gaussdb://127.0.0.1/db?app=shop", "postgresql"),
        ("kazoo", "zookeeper://127.0.0.1/rules", "zookeeper"),
    ],
)
def test_a_missing_driver_gives_its_install_line(driver, url, extra):
    said = run_python(
        f"import sys; sys.modules[{driver!r}] = None; from token_server.sources.feed import Feed\n"
        f"try: Feed([{url!r}], 'shop', print)\n"
        "except ValueError as error: print(error)"
    )
    assert said.endswith(f"Run: pip install 'token-server[{extra}]'\n")
