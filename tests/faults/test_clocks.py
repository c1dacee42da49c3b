"""Nodes whose clocks are wrong, and a Redis whose clock steps."""

import contextlib
import struct
import subprocess
import time
from pathlib import Path

import pytest

from tests.faults.fleet import Fleet
from tests.faults.history import QUOTA
from tests.support.programs import require

HOUR = 3600


class WrongClock:
    def __init__(self, library, file, seconds):
        self.env = {"LD_PRELOAD": str(library), "CLOCK_OFFSET_FILE": str(file)}
        self._file = file
        file.touch()
        self.set(seconds)

    def set(self, seconds):
        with self._file.open("r+b") as file:
            file.write(struct.pack("q", seconds))


@pytest.fixture
def wrong_clock(tmp_path):
    library, source = tmp_path / "wrong_clock.so", Path(__file__).with_name("wrong_clock.c")
    subprocess.run([require("cc"), "-std=c23", "-shared", "-fPIC", "-o", library, source], check=True)
    return lambda seconds: WrongClock(library, tmp_path / f"offset{seconds}", seconds)


def test_nodes_whose_clocks_are_an_hour_wrong_keep_the_limits(redis_server, wrong_clock):
    ahead, behind = wrong_clock(HOUR), wrong_clock(-HOUR)
    with Fleet(redis_server.url, envs=[ahead.env, behind.env, ahead.env]) as fleet:
        with fleet.under_load("nodes' clocks an hour wrong, then set during an outage") as run:
            redis_server.freeze()
            run.hold(degraded=True)
            ahead.set(2 * HOUR)
            behind.set(-2 * HOUR)
            run.hold(degraded=True)
            redis_server.thaw()
            run.recovered()
        first, second = (time.mktime(time.strptime(each.log[:19], "%Y-%m-%d %X")) for each in fleet.servers)
        assert first - second == pytest.approx(2 * HOUR, abs=120)


def test_the_clock_of_redis_steps_back_and_forward(start_redis, wrong_clock, monkeypatch):
    clock = wrong_clock(0)
    with monkeypatch.context() as patch:
        for name, value in clock.env.items():
            patch.setenv(name, value)
        redis = start_redis()

    with Fleet(redis.url) as fleet:
        assert fleet.nodes[0].ask(resource="quota", count=QUOTA, args=["spent"])["allowed"]
        for name, seconds in (("back", -600), ("forward", 600)):
            with fleet.under_load(f"Redis's clock stepped {name}, then Redis frozen") as run:
                # A step forward is time passing, as far as anyone can tell, and ends a second's window.
                with run.losing_usage() if seconds > 0 else contextlib.nullcontext():
                    clock.set(seconds)
                run.hold(degraded=False)
                redis.freeze()  # The nodes now go by what they have learned of its clock.
                run.hold(degraded=True)
                redis.thaw()
                run.recovered()
            assert redis.client().time()[0] - time.time() == pytest.approx(seconds, abs=60)
            assert not any(node.ask(resource="quota", args=["spent"])["allowed"] for node in fleet.nodes)
