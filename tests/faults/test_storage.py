"""No acknowledged rule version is lost or half applied, whatever befalls the disk or the writers."""

import json
import random
import secrets
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.faults import form
from tests.faults.confined import confine, heeding_permissions, with_limit
from tests.support.documents import flow_rule
from tests.support.programs import wait_until
from tests.support.token_server import PATIENT, run_command
from token_server.rules.reader import read_data
from token_server.store.disk_shelf import DiskShelf, shelf_directory
from token_server.store.home import RedisHome
from token_server.store.publishing import publish
from token_server.store.redis_shelf import RedisShelf

MOST_FILE_BYTES = 4096


def document(flow_id):
    """Too large for a file of MOST_FILE_BYTES, however it is compressed."""
    padding = [{"resource": secrets.token_hex(50), "count": 1} for _ in range(200)]
    return {"flow": [flow_rule(flow_id, 10), *padding]}


def push(shelf, flow_id):
    publish(shelf, "default", read_data(document(flow_id), source="rules"), author="faults")


@pytest.fixture
def shelf(redis_server):
    return RedisShelf(RedisHome(redis_server.url, 30))


@pytest.fixture(params=["full", "read-only"])
def spoil(request, monkeypatch, tmp_path):
    """Return a function after which commands cannot write a version to a directory."""

    def spoil(directory):
        if request.param == "full":  # A write fails part of the way through, as on a full disk.
            return confine(monkeypatch, tmp_path, *with_limit(f"--fsize={MOST_FILE_BYTES}"))
        for folder in [directory, *filter(Path.is_dir, directory.rglob("*"))]:
            folder.chmod(0o555)
        return confine(monkeypatch, tmp_path, *heeding_permissions())

    return spoil


def test_a_server_that_cannot_write_follows_redis_and_keeps_its_old_copy(
    redis_server, shelf, start_server, spoil
):
    push(shelf, 1)
    server = start_server("--redis", redis_server.url, *PATIENT)
    assert server.stop() == 0
    spoil(server.state_dir)

    client = server.start().connect()
    push(shelf, 2)
    wait_until(lambda: client.knows(2))
    server.wait_for_log("a start while Redis is away may lack the newest rules")

    redis_server.client().flushall()
    wait_until(lambda: [version.number for version in shelf.history("default")] == [2, 1])

    server.kill()
    redis_server.kill()
    assert server.start().connect().knows(1)
    assert "damaged" not in server.log


def test_a_push_that_cannot_be_written_fails_and_changes_nothing(tmp_path, spoil):
    state, file = tmp_path / "state", tmp_path / "rules.json"
    shelf = DiskShelf(shelf_directory(state, None))
    push(shelf, 1)
    before = shelf.history("default"), sorted(state.rglob("*"))
    file.write_text(json.dumps(document(2)))
    spoil(state)

    result = run_command("rules", "push", file, "--state-dir", state)

    assert result.returncode == 1
    assert f"state directory {shelf.directory}" in result.stderr
    assert (shelf.history("default"), sorted(state.rglob("*"))) == before


def test_a_corrupt_state_directory_is_passed_over_and_then_mended(redis_server, shelf, start_server):
    for flow_id in (1, 2, 3):
        push(shelf, flow_id)
    server = start_server("--redis", redis_server.url, *PATIENT)
    assert server.stop() == 0
    redis_server.client().save()
    redis_server.kill()

    (newest,), (second,) = (server.state_dir.rglob(f"{number}.version") for number in (3, 2))
    whole = newest.read_bytes()
    newest.write_bytes(whole[:-100] + bytes(100))
    second.write_bytes(whole[:100])
    for other in server.state_dir.rglob("*.json"):
        other.write_bytes(b"\xff{")

    client = server.start().connect()
    assert client.knows(1)
    assert server.log.count("is damaged") == 2

    redis_server.start()
    wait_until(lambda: client.knows(3) and newest.exists() and second.exists())
    assert newest.read_bytes() == whole


class Store(NamedTuple):
    shelf: object
    options: list
    scratch: Path

    def start_writers(self, writers, pushes):
        arguments = map(str, [self.scratch, writers, pushes, *self.options])
        command = [sys.executable, Path(__file__).with_name("pusher.py"), *arguments]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def whole_versions(self):
        """The names of the pushes that are stored, each checked to be in both kinds."""
        versions = self.shelf.history("default")
        assert [version.number for version in versions] == [*range(len(versions), 0, -1)]
        assert self.shelf.heads().by_namespace["default"] == versions[0].head
        for version in versions:
            kinds = self.shelf.get("default", version.number).normal_form()
            assert [rule["resource"] for rules in kinds.values() for rule in rules] == [version.message] * 2
        return [version.message for version in versions]


@pytest.fixture(params=["redis", "disk"])
def store(request, tmp_path):
    if request.param == "disk":
        return Store(DiskShelf(shelf_directory(tmp_path, None)), ["--state-dir", tmp_path], tmp_path)
    url = request.getfixturevalue("redis_server").url
    return Store(request.getfixturevalue("shelf"), ["--redis", url], tmp_path)


def test_twenty_writers_at_once_each_get_a_version_of_their_own(store):
    with store.start_writers(20, 2) as writers:
        acknowledged = writers.stdout.read().split()
    assert len(acknowledged) == 40
    assert sorted(store.whole_versions()) == sorted(acknowledged)


def test_a_writer_killed_during_a_push_leaves_only_whole_versions(store):
    acknowledged, moments = [], random.Random(7)
    for _ in range(15 if form.LONG else 3):
        with store.start_writers(1, 5) as writer:
            acknowledged.append(writer.stdout.readline().strip())
            time.sleep(moments.uniform(0, 0.02))
            writer.kill()
            acknowledged += writer.stdout.read().split()
        assert set(acknowledged) <= set(store.whole_versions())
