"""A node's copy follows Redis, refills it, and gives way to it without losing anything."""

import json

import pytest

from tests.store.helpers import count_of, counts, push
from token_server.rules.reader import read_data
from token_server.store.disk_shelf import DiskShelf
from token_server.store.publishing import publish
from token_server.store.replica import Replica


class Follower:
    def __init__(self, shelf, directory, namespace=None):
        self.in_force = {}
        self.mirror = DiskShelf(directory)
        self.replica = Replica(namespace, self.mirror, self._adopt)
        self._shelf = shelf

    def _adopt(self, stored):
        self.in_force[stored.version.namespace] = count_of(stored)

    def sync(self):
        self.replica.sync(self._shelf, thorough=True)
        return self


@pytest.fixture
def follower(redis_shelf, tmp_path):
    return lambda name, **options: Follower(redis_shelf, tmp_path / name, **options)


@pytest.fixture
def three_versions(redis_shelf):
    for count in (10, 20, 30):
        push(redis_shelf, count)
    return {1: 10, 2: 20, 3: 30}


def test_a_server_copies_the_whole_history_and_puts_it_back(
    three_versions, follower, redis_shelf, redis_server
):
    history, server = redis_shelf.history("shop"), follower("server").sync()
    assert counts(server.mirror) == three_versions
    redis_server.client().flushall()

    server.sync()

    assert (counts(redis_shelf), redis_shelf.history("shop")) == (three_versions, history)


def test_a_limiter_follows_and_refills_only_its_own_namespace(
    three_versions, follower, redis_shelf, redis_server
):
    push(redis_shelf, 5, namespace="billing", flow_id=2)
    limiter = follower("limiter", namespace="shop").sync()
    redis_server.client().flushall()

    assert limiter.sync().in_force == {"shop": 30}
    assert set(redis_shelf.heads().by_namespace) == {"shop"}
    assert counts(redis_shelf) == {3: 30}


@pytest.mark.parametrize("namespace", [None, "shop"])
def test_an_older_snapshot_is_brought_up_to_date(
    three_versions, follower, redis_shelf, redis_server, namespace
):
    redis_server.client().save()
    push(redis_shelf, 40)
    node = follower("node", namespace=namespace).sync()
    redis_server.restart()
    assert counts(redis_shelf) == three_versions

    assert node.sync().in_force == {"shop": 40}
    assert counts(redis_shelf) == three_versions | {4: 40}


@pytest.mark.parametrize("order", [1, -1])
def test_the_newest_copy_wins_whichever_node_refills_first(
    three_versions, follower, redis_shelf, redis_server, order
):
    behind = follower("behind").sync()
    push(redis_shelf, 40)
    ahead = follower("ahead").sync()
    redis_server.client().flushall()

    for node in [behind, ahead][::order] * 2:
        node.sync()

    assert behind.in_force == ahead.in_force == {"shop": 40}
    assert counts(redis_shelf) == three_versions | {4: 40}


def test_a_push_that_beats_the_refill_wins_and_the_rest_can_be_pushed_again(
    three_versions, follower, redis_shelf, redis_server, caplog
):
    server = follower("server").sync()
    redis_server.client().flushall()
    push(redis_shelf, 99)

    assert server.sync().in_force == {"shop": 99}
    assert counts(server.mirror) == counts(redis_shelf) == {1: 99}
    files = sorted((server.mirror.directory / "set-aside").iterdir())
    for file in files:
        assert str(file) in caplog.text
        publish(redis_shelf, "shop", read_data(json.loads(file.read_text()), source="test"), author="ci")
    assert counts(redis_shelf) == {1: 99, 2: 10, 3: 20, 4: 30}


def test_a_torn_file_is_kept_and_the_version_before_it_serves_until_redis_answers(three_versions, follower):
    torn = next(follower("server").sync().mirror.directory.rglob("3.version"))
    torn.write_bytes(torn.read_bytes()[:-5])
    restarted = follower("server")

    restarted.replica.load_mirror()

    assert restarted.in_force == {"shop": 20}
    assert torn.with_suffix(".damaged").exists()
    assert restarted.sync().in_force == {"shop": 30}
    assert counts(restarted.mirror) == three_versions


def test_an_unusable_state_directory_is_reported_once_and_stops_nothing(
    three_versions, follower, redis_shelf, redis_server, tmp_path, caplog
):
    (tmp_path / "a-file").touch()
    server = follower("a-file").sync()
    redis_server.client().flushall()

    assert server.sync().in_force == {"shop": 30}
    assert counts(redis_shelf) == three_versions
    assert caplog.text.count("state directory") == 1
