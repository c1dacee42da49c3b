"""One Redis that dies, hangs, loses data or refuses to work, under two servers and an embedded process."""

import contextlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis as redis_py

from tests.faults.fleet import Fleet
from tests.support.programs import LOOPBACK, free_port, wait_until
from tests.support.redis_server import RedisServer


@pytest.fixture(scope="module")
def redis():
    with RedisServer("--lua-time-limit", 100) as server:
        yield server


@pytest.fixture(scope="module")
def fleet(redis):
    with Fleet(redis.url) as fleet:
        yield fleet


@contextlib.contextmanager
def frozen(redis):
    redis.freeze()
    try:
        yield
    finally:
        redis.thaw()


@contextlib.contextmanager
def demoted(redis):
    redis.client().replicaof(LOOPBACK, free_port())
    try:
        yield
    finally:
        redis.client().replicaof("NO", "ONE")


@contextlib.contextmanager
def out_of_memory(redis):
    redis.client().config_set("maxmemory", 1)
    try:
        yield
    finally:
        redis.client().config_set("maxmemory", 0)


@contextlib.contextmanager
def busy(redis):
    def kill_script():
        with contextlib.suppress(redis_py.ResponseError):
            return redis.client().script_kill()

    with ThreadPoolExecutor() as pool:
        pool.submit(redis.client(socket_timeout=None).eval, "while true do end", 0)
        try:
            yield
        finally:
            wait_until(kill_script)


FAULTS = {"frozen": frozen, "READONLY": demoted, "OOM": out_of_memory, "BUSY": busy}


@pytest.mark.parametrize("name", FAULTS)
def test_redis_cannot_be_used_for_a_while(fleet, redis, name):
    with fleet.under_load(f"Redis {name}") as run:
        with FAULTS[name](redis):
            run.hold(degraded=True)
        run.recovered()


def test_redis_is_killed_and_comes_back_empty(fleet, redis):
    (redis.directory / "dump.rdb").unlink(missing_ok=True)
    reported = [server.log.count("has lost data") for server in fleet.servers]
    with fleet.under_load("Redis killed, and restarted empty") as run:
        with run.losing_usage():
            redis.kill()
        run.hold(degraded=True)
        redis.start()
        run.recovered()
    for server, before in zip(fleet.servers, reported, strict=True):
        server.wait_for_log("has lost data", before + 1)


def test_redis_comes_back_from_an_older_snapshot(fleet, redis, tmp_path):
    redis.client().save()
    shutil.move(redis.directory / "dump.rdb", tmp_path)
    for _ in range(360):  # Nodes tell a snapshot's age by the heartbeats since, and these are a minute's.
        fleet.deciding_nodes()
    fleet.publish({"authority": [{"resource": "newer", "limitApp": "billing"}]})
    for node in fleet.nodes:
        wait_until(lambda node=node: not node.ask(resource="newer", origin="other")["allowed"])
    reported = [server.log.count("has lost data") for server in fleet.servers]

    with fleet.under_load("Redis restarted from an older snapshot") as run:
        with run.losing_usage():
            redis.kill()
        run.hold(degraded=True)
        shutil.move(tmp_path / "dump.rdb", redis.directory)
        redis.start()
        run.recovered()

    assert not any(node.ask(resource="newer", origin="other")["allowed"] for node in fleet.nodes)
    for server, before in zip(fleet.servers, reported, strict=True):
        server.wait_for_log("has lost data", before + 1)


def test_redis_is_killed_and_slowly_loads_its_log(start_redis):
    redis = start_redis("--appendonly", "yes", "--key-load-delay", 100)
    admin = redis.client()
    # While it loads, Redis answers once for every 2 MB.
    admin.mset({f"ballast-{number}": os.urandom(4000) for number in range(5000)})
    admin.bgrewriteaof()
    wait_until(lambda: not admin.info("persistence")["aof_rewrite_in_progress"])
    with Fleet(redis.url) as fleet:
        with fleet.under_load("Redis killed, then LOADING its log") as run:
            redis.kill()
            run.hold(degraded=True)
            redis.start()
            run.recovered()
        assert admin.info("errorstats")["errorstat_LOADING"]["count"] > 0
        assert not any("has lost data" in server.log for server in fleet.servers)
