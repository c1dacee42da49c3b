"""A Redis that is saving, and more connections, files, values and time than usual."""

import contextlib
import itertools
import resource
import socket
import time

import httpx
import psutil
import pytest

from tests.faults import form
from tests.faults.confined import confine, with_limit
from tests.faults.fleet import Fleet
from tests.support.documents import flow_rule, param_rule
from tests.support.programs import LOOPBACK, wait_until
from tests.support.token_server import PATIENT
from tests.support.wire import Status, WireClient, flow, frame, param

MIB = 2**20
CONNECTIONS = 10_000 if form.LONG else 1500
VALUES = 1_000_000 if form.LONG else 20_000


def memory(process):
    return psutil.Process(process.pid).memory_info().rss / MIB


def counter_keys(admin):
    return list(admin.scan_iter("token-server:c1:*"))


def test_snapshots_and_log_rewrites_degrade_under_one_decision_in_a_thousand(start_redis):
    redis = start_redis("--appendonly", "yes")
    admin = redis.client()
    for thousand in range(200 if form.LONG else 5):
        admin.mset({f"ballast-{thousand}-{number}": "x" * 100 for number in range(1000)})

    def is_idle():
        state = admin.info("persistence")
        return not state["rdb_bgsave_in_progress"] and not state["aof_rewrite_in_progress"]

    with (
        Fleet(redis.url, timeouts_ms=form.PATIENT_TIMEOUTS_MS) as fleet,
        fleet.under_load("BGSAVE and AOF rewrites") as run,
    ):
        for save in [admin.bgsave, admin.bgrewriteaof] * (3 if form.LONG else 1):
            save()
            run.until(lambda values: values and is_idle(), "the save to end")
    assert sum(event.degraded for event in run.events) < len(run.events) / 1000


@pytest.fixture
def many_files():
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, CONNECTIONS + 1000), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def stall(port):
    """Return a connection that has sent requests until the server stopped reading, and reads no reply."""
    reader = socket.socket()
    for option in (socket.SO_RCVBUF, socket.SO_SNDBUF):
        reader.setsockopt(socket.SOL_SOCKET, option, 4096)
    reader.connect((LOOPBACK, port))
    reader.settimeout(0.1)
    with contextlib.suppress(TimeoutError):
        while True:
            reader.sendall(frame(1, flow(1, count=2**30)) * 1000)
    return reader


def test_a_crowd_of_connections_and_slow_readers_leave_others_served(redis_server, many_files):
    with Fleet(redis_server.url) as fleet, contextlib.ExitStack() as crowd:
        server = fleet.servers[0]
        before, port = memory(server.process), server.port
        with fleet.under_load(f"{CONNECTIONS:,} connections, and slow readers") as run:
            clients = [crowd.enter_context(WireClient(port)) for _ in range(CONNECTIONS)]
            assert [client.ping("crowd").connections for client in clients][-1] == CONNECTIONS
            for _ in range(10 if form.LONG else 1):
                crowd.enter_context(stall(port))
            run.hold(degraded=False)
            grown = memory(server.process) - before
        form.report(f"the server grew by {grown:.0f} MiB")
        assert grown < 20 + CONNECTIONS / 100

        crowd.close()
        client = server.connect()
        wait_until(lambda: client.ping("crowd").connections == 1, what="the crowd to be counted out")


def test_a_server_out_of_files_serves_those_it_has_even_through_an_outage(
    redis_server, start_server, monkeypatch, tmp_path
):
    confine(monkeypatch, tmp_path, *with_limit("--nofile=200"))
    rules = [flow_rule(1, 100, durationInSec=3600), flow_rule(2, 1_000_000, onRedisFailure="deny")]
    server = start_server("--redis", redis_server.url, *PATIENT, rules={"flow": rules})
    early, process = server.connect("default"), psutil.Process(server.process.pid)

    with contextlib.ExitStack() as crowd:
        for _ in range(300):
            crowd.enter_context(WireClient(server.port))
        server.wait_for_log("open files")
        assert early.admitted(flow(1), 40) == 40

        redis_server.client().save()
        redis_server.kill()
        assert early.admitted(flow(1), 10) == 10
        busy_before = sum(process.cpu_times()[:2])
        time.sleep(1)
        assert sum(process.cpu_times()[:2]) - busy_before < 0.8, "it spins on the connections it cannot take"
        redis_server.start()
        wait_until(lambda: early.flow(2).status is Status.OK, what="decisions to be global again")
        assert httpx.get(f"http://{LOOPBACK}:{server.port_of('Console')}/readyz", timeout=30).is_success

    wait_until(lambda: early.ping("default") and process.num_fds() < 50, what="the crowd to be let go")
    assert server.connect().admitted(flow(1), 100) == 50


def test_a_flood_of_values_is_counted_and_then_leaves_nothing_behind(redis_server, start_server):
    rules = {"param-flow": [param_rule(1, 1), param_rule(2, 1, durationInSec=3600)]}
    server = start_server("--redis", redis_server.url, *PATIENT, rules=rules)
    client, admin = server.connect(), redis_server.client()
    assert client.param(2, "spent").status is Status.OK
    (lasting,) = counter_keys(admin)

    sizes = []
    for start in range(0, VALUES, VALUES // 10):
        replies = client.pipeline(
            param(1, f"value-{number}") for number in range(start, start + VALUES // 10)
        )
        assert {reply.status for reply in replies} == {Status.OK}
        assert all(admin.pttl(key) != -1 for key in counter_keys(admin))
        sizes.append((memory(server.process), admin.info("memory")["used_memory"] / MIB))
    form.report(f"{VALUES:,} values: MiB of the server and of Redis, by tenths: " + _listed(sizes))

    for by_tenths in zip(*sizes, strict=True):
        assert max(by_tenths[5:]) < max(by_tenths[:5]) * 1.25 + 8
    assert client.param(2, "spent").status is Status.BLOCKED
    wait_until(lambda: counter_keys(admin) == [lasting], what="the flood's keys to expire")


def _listed(rows):
    return ", ".join("/".join(f"{size:.0f}" for size in row) for row in rows)


def test_memory_levels_off_in_a_soak_of_load_edits_and_outages(redis_server):
    admin, sizes = redis_server.client(), []
    with Fleet(redis_server.url) as fleet:
        ends = time.monotonic() + form.SOAK_SECONDS
        for turn in itertools.count():
            with fleet.under_load(f"soak, round {turn + 1}") as run:
                fleet.publish({"authority": [{"resource": f"edit-{turn}", "limitApp": "billing"}]})
                redis_server.freeze()
                run.hold(degraded=True, briefly=True)
                redis_server.thaw()
                run.recovered()
            assert all(admin.pttl(key) != -1 for key in counter_keys(admin))
            sizes.append([memory(node.process) for node in fleet.nodes])
            if turn and time.monotonic() > ends:
                break
    form.report("MiB of each node, by round: " + _listed(sizes))
    for halfway, last in zip(sizes[(len(sizes) - 1) // 2], sizes[-1], strict=True):
        assert last < halfway * 1.1 + 2
