import uuid

import pytest

from tests.sources.daemons import Mariadb
from tests.sources.following import PASSWORD, QUOTED_PASSWORD, counts_of
from tests.support.programs import wait_until
from token_server.rules.models import Kind, Threshold

pytestmark = pytest.mark.xdist_group("mariadb")


@pytest.fixture(scope="module")
def mariadb():
    with Mariadb() as mariadb:
        yield mariadb


@pytest.fixture
def table(mariadb):
    name = f"qps_{uuid.uuid4().hex}"
    mariadb.sql(
        f"CREATE TABLE {name} (id BIGINT PRIMARY KEY AUTO_INCREMENT, app_id VARCHAR(64), api VARCHAR(200),"
        " limit_qps DECIMAL(12, 2), create_at BIGINT)"
    )
    mariadb.sql(
        f"INSERT INTO {name} VALUES (9007199254740993, 'billing', '/订单', 10, 1), (4, NULL, '7', 2.5, 1)"
    )
    return name


def test_rows_are_followed_until_there_are_none(mariadb, table, follow):
    following = follow(f"{mariadb.url}?table={table}&interval=0.05")
    following.wait_for(**{"7": 2.5, "/订单": 10})
    rules = following.rules[Kind.FLOW]
    assert [(rule.limit_app, rule.cluster_mode) for rule in rules] == [("default", False), ("billing", False)]
    mariadb.sql(f"UPDATE {table} SET limit_qps = 20")
    following.wait_for(**{"7": 20, "/订单": 20})
    mariadb.sql(f"DELETE FROM {table}")
    following.wait_for()
    assert len(following.updates) == 3


def test_with_cluster_a_rows_id_is_its_flow_id(mariadb, table, follow):
    following = follow(f"{mariadb.url}?table=shop.{table}&cluster=true")
    rules = wait_until(lambda: following.rules)[Kind.FLOW]
    assert [rule.flow_id for rule in rules] == [4, 9007199254740993]
    assert {rule.cluster_config.threshold_type for rule in rules} == {Threshold.GLOBAL}


def test_a_query_reads_any_schema_and_kind(mariadb, table, follow):
    query = (
        "SELECT id, api AS resource, limit_qps AS count, 0 AS param_idx, 60 AS durationInSec, b'1' AS shadow,"
        f" 5 AS sample_count FROM {table} WHERE api LIKE '/%25' AND api <> ':x'"
    )
    following = follow(f"{mariadb.url}?query={query}&cluster=true&interval=0.05")
    (rule,) = wait_until(lambda: following.rules)[Kind.PARAM_FLOW]
    assert (rule.resource, rule.duration_in_sec, rule.shadow) == ("/订单", 60, True)
    assert (rule.flow_id, rule.cluster_config.sample_count) == (9007199254740993, 5)
    mariadb.sql(f"DELETE FROM {table}")
    wait_until(lambda: following.rules == {Kind.PARAM_FLOW: ()})


def test_breakers_have_no_flow_id(mariadb, table, follow):
    query = f"SELECT id, api AS resource, limit_qps AS count, 2 AS grade, 10 AS time_window FROM {table}"
    following = follow(f"{mariadb.url}?query={query}&cluster=true")
    wait_until(lambda: counts_of(following.rules, Kind.DEGRADE) == {"7": 2.5, "/订单": 10})


def test_a_bad_row_or_a_lost_table_changes_nothing(mariadb, table, follow):
    following = follow(f"{mariadb.url}?table={table}&interval=0.05")
    wait_until(lambda: following.rules)
    mariadb.sql(f"UPDATE {table} SET limit_qps = NULL WHERE id = 4")
    following.wait_for_error("count")
    mariadb.sql(f"DROP TABLE {table}")
    following.wait_for_error("doesn't exist")
    assert len(following.updates) == 1


def test_an_outage_is_reported_once_and_ends_by_itself(mariadb, table, follow):
    following = follow(f"{mariadb.url}?table={table}&interval=0.05")
    wait_until(lambda: following.rules)
    known = len(following.warnings)
    mariadb.stop()
    try:
        following.wait_for_error("Can't connect")
    finally:
        mariadb.start()
    mariadb.sql(f"UPDATE {table} SET limit_qps = 3")
    following.wait_for(**{"7": 3, "/订单": 3})
    assert len(following.warnings) - known == 1
    assert PASSWORD not in following.everything_shown
    assert QUOTED_PASSWORD not in following.everything_shown


def test_a_wrong_password_is_named_and_not_shown(mariadb, follow):
    following = follow(f"{mariadb.url.replace(QUOTED_PASSWORD, 'hunter2')}?table=rules")
    following.wait_for_error("Access denied")
    assert "hunter2" not in following.everything_shown
