import json
import os
import signal

import pytest

from tests.sources.daemons import Postgres
from tests.sources.following import QUOTED_PASSWORD, counts_of, document, history, rules_command
from tests.support.documents import flow_rule
from tests.support.programs import wait_until
from tests.support.token_server import PATIENT
from tests.support.wire import Status
from token_server.rules.models import Kind
from token_server.rules.normal_form import to_normal_form
from token_server.rules.reader import read_data
from token_server.store.disk_shelf import DiskShelf
from token_server.store.publishing import publish

pytestmark = pytest.mark.xdist_group("postgresql")

BOOKKEEPING = """create_user_id int, update_user_id int, create_time timestamp, update_time timestamp,
    enabled smallint, deleted smallint"""
SCHEMA = f"""
DROP SCHEMA IF EXISTS sentinel CASCADE;
CREATE SCHEMA sentinel;
CREATE TABLE sentinel.sentinel_app (id serial PRIMARY KEY, name varchar(100) NOT NULL, chn_name text,
    description text, host_name text, ip text, port int, {BOOKKEEPING});
CREATE TABLE sentinel.sentinel_flow_rule (id bigserial PRIMARY KEY, app_id int NOT NULL, resource varchar(30),
    resource_type text, description text, limit_app text, grade int, count numeric(10, 1), strategy int,
    ref_resource text, control_behavior int, warm_up_period_sec int, change_status int, {BOOKKEEPING},
    max_queueing_time_ms int);
INSERT INTO sentinel.sentinel_app (name, port, enabled, deleted)
    VALUES ('shop', 1, 1, 0), ('shop', 2, 1, 0), ('web', 1, 1, 0), ('shop', 3, 0, 0), ('shop', 4, 1, 1);
INSERT INTO sentinel.sentinel_flow_rule (app_id, resource, limit_app, count, description, enabled, deleted)
    VALUES (1, 'orders', NULL, 10, 'note', 1, 0), (2, 'orders', 'default', 10, NULL, 1, 0),
    (2, 'cart', '', 5, NULL, 1, 0), (3, 'of-web', NULL, 1, NULL, 1, 0), (1, 'off', NULL, 1, NULL, 0, 0),
    (1, 'gone', NULL, 1, NULL, 1, 1), (4, 'app-off', NULL, 1, NULL, 1, 0),
    (5, 'app-gone', NULL, 1, NULL, 1, 0);
"""
RULES = "sentinel.sentinel_flow_rule"


@pytest.fixture(scope="module")
def running():
    with Postgres() as postgres:
        yield postgres


@pytest.fixture
def postgres(running):
    running.sql(SCHEMA)
    return running


def rows(postgres, where="TRUE"):
    return postgres.sql(f"SELECT id, resource, count::float, deleted FROM {RULES} WHERE {where} ORDER BY id")


def test_each_enabled_rule_of_the_app_is_read_once(postgres, follow):
    following = follow(f"{postgres.url}?app=shop&cluster=true&interval=0.05")
    rules = wait_until(lambda: following.rules)[Kind.FLOW]
    assert [(rule.flow_id, rule.resource, rule.count) for rule in rules] == [
        (1, "orders", 10),
        (3, "cart", 5),
    ]
    postgres.sql(f"UPDATE {RULES} SET control_behavior = 2, max_queueing_time_ms = 70 WHERE id = 3")
    wait_until(lambda: following.rules[Kind.FLOW][1].paced)
    assert following.rules[Kind.FLOW][1].max_queueing_time_ms == 70
    postgres.sql(f"UPDATE {RULES} SET deleted = 1")
    following.wait_for()


def test_a_server_with_gaussdbs_banner_is_read(postgres, follow):
    postgres.sql("CREATE DATABASE gauss")
    banner = "(openGauss 5.0.2 build 48a25b11) compiled at 2024-05-14 10:53:45"
    version = (
        f"CREATE OR REPLACE FUNCTION pg_catalog.version() RETURNS text AS $$SELECT '{banner}'$$ LANGUAGE sql"
    )
    postgres.sql(SCHEMA + version, database="gauss")
    follow(f"gaussdb://admin:{QUOTED_PASSWORD}@{postgres.address}/gauss?app=shop").wait_for(orders=10, cart=5)


def test_a_wrong_password_is_named_and_not_shown(postgres, follow):
    following = follow(f"{postgres.url.replace(QUOTED_PASSWORD, 'hunter2')}?app=shop")
    following.wait_for_error("password authentication failed")
    assert "hunter2" not in following.everything_shown


def test_a_hung_connection_is_reported_and_replaced(postgres, follow, monkeypatch):
    monkeypatch.setattr("token_server.sources.postgresql.READ_TIMEOUT", 2)
    query = "SELECT 'backend' AS resource, pg_backend_pid() AS count"
    following = follow(f"{postgres.url}?query={query}&interval=0.05")
    backend = int(counts_of(wait_until(lambda: following.rules))["backend"])
    os.kill(backend, signal.SIGSTOP)
    try:
        wait_until(lambda: counts_of(following.rules)["backend"] != backend)
    finally:
        os.kill(backend, signal.SIGCONT)
    assert any("no answer in 2 s" in warning for warning in following.warnings)


class Servers:
    """Feeds that share one history of versions, as servers on one Redis do."""

    def __init__(self, follow, url, count=1):
        self.versions, self.feeds, self._last_published = [], [], None
        self.all = [follow(url, on_update=self._publish) for _ in range(count)]
        self.first = self.all[0]
        wait_until(lambda: all(each.updates for each in self.all))
        self.feeds = [each.feed for each in self.all]
        for feed in self.feeds:
            feed.write_back("shop", *self.versions[-1])

    def _publish(self, update):
        if update.rules != self._last_published:
            self._last_published = update.rules
            self._add(update.rules, update.source)

    def _add(self, rules, source):
        self.versions.append((rules, source))
        for feed in self.feeds:
            feed.write_back("shop", rules, source)

    def push(self, rules):
        self._add(read_data(rules, source="test", kind=Kind.FLOW), None)

    def push_counts(self, **counts):
        self.push([{"resource": resource, "count": count} for resource, count in counts.items()])


@pytest.fixture
def servers(postgres, follow):
    def start(options="app=shop", count=1):
        return Servers(follow, f"{postgres.url}?write=true&interval=600&{options}", count)

    return start


def test_an_edit_keeps_ids_and_other_columns_and_deletes_softly(postgres, servers):
    others = rows(postgres, "id BETWEEN 4 AND 8")
    cluster = servers()
    cluster.push_counts(orders=20, **{"a'); --%s": 1})
    cluster.first.wait_for(orders=20, **{"a'); --%s": 1})
    edited = [(1, "orders", 20, 0), (2, "orders", 20, 0), (3, "cart", 5, 1)]
    assert rows(postgres) == [*edited, *others, (9, "a'); --%s", 1, 0)]
    assert postgres.sql(f"SELECT description, update_time IS NOT NULL FROM {RULES} WHERE id = 1") == [
        ("note", True)
    ]


def test_several_servers_write_an_edit_once_and_do_not_loop(postgres, follow):
    cluster = Servers(follow, f"{postgres.url}?app=shop&write=true&interval=0.05", count=3)
    cluster.push_counts(orders=10, cart=5, search=1)
    for each in cluster.all:
        each.wait_for(orders=10, cart=5, search=1)
    settled = postgres.sql(f"SELECT xmin::text, * FROM {RULES} ORDER BY id")
    for each in cluster.all:
        each.wait_for_reads()
        assert each.health.ok
    assert postgres.sql(f"SELECT xmin::text, * FROM {RULES} ORDER BY id") == settled
    assert rows(postgres, "id > 8 OR update_time IS NOT NULL") == [(9, "search", 1, 0)]
    assert len(cluster.versions) == 3


def test_the_last_of_several_quick_edits_wins(postgres, servers):
    cluster = servers()
    for count in range(11, 20):
        cluster.push_counts(orders=count)
    cluster.first.wait_for(orders=19)
    assert rows(postgres, "id = 1") == [(1, "orders", 19, 0)]


def test_an_app_is_registered_by_its_first_write(postgres, servers):
    cluster = servers("app=new")
    cluster.push_counts(orders=1)
    cluster.first.wait_for(orders=1)
    assert postgres.sql("SELECT id, enabled, deleted FROM sentinel.sentinel_app WHERE name = 'new'") == [
        (6, 1, 0)
    ]
    assert rows(postgres, "app_id = 6") == [(9, "orders", 1, 0)]


def test_a_disabled_app_is_not_registered_again(postgres, servers):
    postgres.sql("UPDATE sentinel.sentinel_app SET enabled = 0")
    cluster = servers()
    cluster.push_counts(orders=1)
    cluster.first.wait_for_error("is disabled")


def test_an_outside_change_that_was_not_seen_is_not_overwritten(postgres, servers):
    cluster = servers()
    postgres.sql(f"UPDATE {RULES} SET count = 6 WHERE id = 3")
    cluster.push_counts(orders=20, cart=5)
    cluster.first.wait_for(orders=10, cart=6)
    assert any("someone else changed the table" in warning for warning in cluster.first.warnings)
    cluster.push_counts(orders=20, cart=6)
    cluster.first.wait_for(orders=20, cart=6)
    cluster.first.wait_until_well()


def test_the_version_found_at_the_start_is_not_written(postgres, follow):
    before = rows(postgres)
    following = follow(f"{postgres.url}?app=shop&write=true&interval=0.05")
    following.wait_for(orders=10, cart=5)
    following.feed.write_back("shop", read_data([{"resource": "old", "count": 1}], source="test"), None)
    following.feed.write_back("web", read_data([{"resource": "other", "count": 1}], source="test"), None)
    following.wait_for_reads()
    assert rows(postgres) == before


@pytest.mark.parametrize(("published_cart", "expected"), [(5, [20, 20, 4]), (4, [10, 10, 5])])
def test_only_a_state_that_was_published_is_replaced(postgres, follow, tmp_path, published_cart, expected):
    def rules(orders, cart):
        return read_data(json.loads(document(orders=orders, cart=cart)), source="test")

    following = follow(f"{postgres.url}?app=shop&write=true&interval=0.05")
    following.wait_for(orders=10, cart=5)
    published = publish(
        DiskShelf(tmp_path), "shop", rules(10, published_cart), author="", source=following.health.name
    )
    for orders in (15, 20):  # The version on a server's disk, then the one in Redis.
        following.feed.write_back("shop", rules(orders, 4), None, published.after.version.sources)
    following.wait_for_reads()
    assert [count for _, _, count, _ in rows(postgres, "id <= 3")] == expected
    assert any("someone else" in warning for warning in following.warnings) == (published_cart == 4)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"period": "day"}, "cannot hold new (period)"),
        ({"shadow": True, "durationInSec": 60}, "new (shadow, durationInSec)"),
        ({"clusterMode": True}, "without cluster=true"),
        ({"count": 1.25}, "would round, cut or merge new"),
        ({"resource": "x" * 31}, "value too long"),
    ],
)
def test_what_the_table_cannot_hold_is_refused_whole(postgres, servers, fields, words):
    before = rows(postgres)
    cluster = servers()
    cluster.push([{"resource": "orders", "count": 20}, {"resource": "new", "count": 1} | fields])
    cluster.first.wait_for_error(words)
    assert (rows(postgres), len(cluster.versions)) == (before, 2)
    cluster.push_counts(orders=20)
    cluster.first.wait_for(orders=20)
    cluster.first.wait_until_well()


def test_flow_ids_survive_edits_and_a_rollback(postgres, servers):
    cluster = servers("app=shop&cluster=true")
    original = to_normal_form(cluster.first.rules)
    cluster.push({"flow": [flow_rule(1, 11), flow_rule(50, 12), {"resource": "no-id", "count": 13}]})
    cluster.first.wait_for(**{"rule-1": 11, "rule-50": 12, "no-id": 13})
    assert [rule.flow_id for rule in cluster.first.rules[Kind.FLOW]] == [1, 50, 51]
    cluster.push(original)
    wait_until(lambda: to_normal_form(cluster.first.rules) == original)
    cluster.push([flow_rule(4, 1)])
    cluster.first.wait_for_error("another app's row")


def test_an_edit_made_during_an_outage_is_written_after_it(postgres, servers):
    cluster = servers()
    postgres.stop()
    try:
        cluster.push_counts(orders=20)
        cluster.first.wait_for_error("cannot be read")
    finally:
        postgres.start()
    cluster.first.wait_for(orders=20)


def test_a_push_and_its_rollback_reach_the_table_through_two_servers(
    postgres, redis_server, start_server, tmp_path
):
    def wait_for_versions(count):
        wait_until(lambda: len(history(redis_server)) >= count, 60)

    source = f"{postgres.url}?app=shop&cluster=true&write=true&interval=0.1"
    servers = [start_server("--redis", redis_server.url, "--rules", source, *PATIENT) for _ in range(2)]
    before = rows(postgres)
    wait_for_versions(1)
    (tmp_path / "edit.json").write_text(json.dumps([flow_rule(1, 0, resource="orders")]))
    rules_command(redis_server, "push", tmp_path / "edit.json")
    wait_for_versions(3)
    assert rows(postgres, "id <= 3") == [(1, "orders", 0, 0), (2, "orders", 0, 0), (3, "cart", 5, 1)]

    rules_command(redis_server, "rollback", 1)
    wait_for_versions(5)
    assert rows(postgres) == before
    postgres.sql(f"UPDATE {RULES} SET count = 0 WHERE id = 3")
    for server in servers:
        client = server.connect()
        wait_until(lambda client=client: client.flow(3).status is Status.BLOCKED, interval=0.5)
        assert "not written back" not in server.log
    assert len(history(redis_server)) == 6


def test_a_server_started_without_redis_writes_no_older_push_over_the_table(
    postgres, redis_server, start_server, tmp_path
):
    source = f"{postgres.url}?app=shop&write=true&interval=0.1"
    server = start_server("--redis", redis_server.url, "--rules", source, *PATIENT)
    server.wait_for_log("at version 1")
    server.stop()
    (tmp_path / "edit.json").write_text(document(orders=20, cart=5))
    rules_command(redis_server, "push", tmp_path / "edit.json")
    redis_server.client().save()
    redis_server.kill()
    postgres.sql(f"UPDATE {RULES} SET count = 6 WHERE id = 3")
    edited = rows(postgres)

    server.start()
    server.wait_for_log("on this server only")
    redis_server.start()
    server.wait_for_log("someone else changed the table")
    server.wait_for_log("at version 3")
    assert rows(postgres) == edited


def test_another_sources_edit_does_not_hide_that_a_push_was_not_written(postgres, follow, tmp_path):
    def add_version(rules, source=None):
        stored = publish(shelf, "shop", rules, author="", source=source, several_sources=True).after
        following.feed.write_back("shop", stored.rules(), source, stored.version.sources)

    shelf, breakers = DiskShelf(tmp_path / "store"), tmp_path / "breakers.json"
    breakers.write_text("[]")
    following = follow(f"{postgres.url}?app=shop&write=true&interval=0.05", f"{breakers}?kind=degrade")
    following.wait_for(orders=10, cart=5)
    name = following.updates[-1].source
    add_version(following.rules, name)
    add_version(read_data([{"resource": "orders", "count": 1, "period": "day"}], source="test"))
    following.wait_for_error("cannot hold")
    breaker = read_data({"degrade": [{"resource": "pay", "count": 5, "timeWindow": 10}]}, source="test")
    add_version(following.rules | breaker, name)
    assert "cannot hold" in following.health.last_error
