import contextlib
import time

import pytest

from token_server.store import reports as limits
from token_server.store.home import RedisHome
from token_server.store.reports import Reports
from token_server.store.samples import Sample

MOST = 200_000


@pytest.fixture
def home(redis_server, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STREAM_BYTES", MOST)
    with contextlib.closing(RedisHome(redis_server.url, 60)) as home:
        yield home


def send(reports, node, numbers, size):
    status = {"id": node, "at": time.time(), "own_digest": ""}
    reports.send(status, [Sample(node, number, 0, 0, bytes(size)) for number in numbers])


def test_one_busy_node_does_not_push_out_the_figures_of_many_quiet_ones(home):
    quiet, busy = Reports(home), Reports(home)
    send(quiet, "quiet", range(500), 100)
    for number in range(3):
        send(busy, "busy", [number], 20_000)
    assert len(list(busy.samples_after("0"))) == 503


def test_the_stream_keeps_about_its_cap_of_all_nodes_newest_bytes(home):
    nodes = [Reports(home) for _ in range(4)]
    for number in range(100):
        send(nodes[number % 4], str(number % 4), [number], 10_000)
        time.sleep(0.002)  # Entries are trimmed by their millisecond.
    kept = [sample.number for _, sample in nodes[0].samples_after("0")]
    assert kept == list(range(kept[0], 100))
    assert MOST <= len(kept) * 10_000 <= MOST * 1.5


def test_reports_are_kept_under_the_names_that_other_releases_read(redis_server):
    with contextlib.closing(RedisHome(f"{redis_server.url}?prefix=shop", 60)) as home:
        reports = Reports(home)
        send(reports, "n1", [0], 10)
        reports.put_own_rules("d1", b"rules")
        moment = reports.claim_millisecond()
        names = {name.decode() for name in home.client(home.keys.index).scan_iter()}
    parts = ("nodes", "samples", "written", "node:n1", "own:d1", f"claimed:{moment}")
    assert names == {"shop:{rules}:live1:" + part for part in parts}
