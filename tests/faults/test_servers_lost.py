"""Token servers that are killed, frozen and replaced, behind the example HAProxy configuration."""

import contextlib
import os
import signal
import subprocess
import time

from tests.deployment.test_door import deafen
from tests.faults import form
from tests.faults.fleet import auditing
from tests.support.documents import flow_rule
from tests.support.java import JavaClient
from tests.support.programs import LOOPBACK, ROOT, free_port, require, wait_until
from tests.support.token_server import PATIENT
from tests.support.wire import Status, WireClient, flow

PORT_OPTIONS = {"SENTINEL": "--port", "HTTP": "--http-port", "ADMIN": "--admin-port"}
LIMIT, THREADS = 10_000, 2
QUOTA, PROBE = 1, 2
RULES = {"flow": [flow_rule(QUOTA, LIMIT, durationInSec=3600), flow_rule(PROBE, 1_000_000)]}


def freeze(server):
    server.process.send_signal(signal.SIGSTOP)
    os.waitpid(server.process.pid, os.WUNTRACED)


def thaw(server):
    server.process.send_signal(signal.SIGCONT)


class Balancer:
    def __init__(self, server_ports, log, **settings):
        self.port, self._log = free_port(), log
        ports = {"SENTINEL_BIND": self.port, "HTTP_BIND": free_port(), "ADMIN_BIND": free_port()}
        for number, by_kind in enumerate(server_ports, 1):
            ports |= {f"{kind}_{number}": port for kind, port in by_kind.items()}
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [require("haproxy"), "-db", "-f", ROOT / "examples" / "haproxy.cfg"],
                env={name: f"{LOOPBACK}:{port}" for name, port in ports.items()} | settings,
                stdout=output,
                stderr=subprocess.DEVNULL,
            )

    def wait_until_it_finds(self, number, state):
        def latest():
            said = self._log.read_text().split(f"Server sentinel/{('one', 'two')[number]} is ")
            return said[-1] if said[1:] else "UP"

        wait_until(lambda: latest().startswith(state), what=f"HAProxy to find server {number} {state}")

    def close(self):
        self._process.kill()
        self._process.wait()


def test_a_java_client_gets_one_quota_through_kills_a_freeze_and_a_rolling_restart(
    redis_server, start_server, tmp_path
):
    ports = [{kind: free_port() for kind in PORT_OPTIONS} for _ in range(2)]
    options = [[word for kind, port in each.items() for word in (PORT_OPTIONS[kind], port)] for each in ports]
    servers = [start_server("--redis", redis_server.url, *PATIENT, *each, rules=RULES) for each in options]
    kill, stop, start = (getattr(type(servers[0]), name) for name in ("kill", "stop", "start"))
    faults = [("killed", kill, start), ("frozen", freeze, thaw), *[("restarted", stop, start)] * 2]
    runs = []

    with contextlib.closing(Balancer(ports, tmp_path / "haproxy.log")) as balancer:
        # With the second one down, the client is on the first. Each fault then moves it to the other.
        freeze(servers[1])
        balancer.wait_until_it_finds(1, "DOWN")
        with JavaClient(balancer.port) as client:
            wait_until(lambda: client.run(PROBE, calls=1).admitted, 60)
            thaw(servers[1])
            for turn, (name, fail, mend) in enumerate(faults):
                number = turn % 2
                balancer.wait_until_it_finds(1 - number, "UP")
                runs.append(client.run(QUOTA, threads=THREADS, calls=500))
                client.begin(QUOTA, threads=THREADS, calls=500, seconds=1)
                failed_at = time.monotonic()
                fail(servers[number])
                runs.append(client.finish())
                wait_until(lambda: client.run(PROBE, calls=1).admitted, 60, what="the client to be served")
                form.report(
                    f"a server {name}: its Java client was served again in {time.monotonic() - failed_at:.1f} s"
                )
                balancer.wait_until_it_finds(number, "DOWN")
                mend(servers[number])

            def is_spent():
                runs.append(client.run(QUOTA, threads=THREADS, calls=1000))
                return runs[-1].blocked

            wait_until(is_spent, 120, what="the quota to be spent")

    admitted, unanswered = sum(run.admitted for run in runs), sum(run.timed_out for run in runs)
    form.report(f"the Java client was admitted {admitted:,} times of {LIMIT:,}")
    # A lost server takes its lease with it, and a call that timed out may have been charged.
    assert LIMIT - len(faults) * LIMIT // 100 - unanswered <= admitted <= LIMIT


def test_a_client_that_dies_before_it_acknowledges_a_reply_is_counted_out(start_server, tmp_path):
    server = start_server()
    ports = {"SENTINEL": server.port, "HTTP": server.http_port, "ADMIN": server.port_of("Console")}
    watcher = server.connect("default")
    balancer = Balancer([ports] * 2, tmp_path / "haproxy.log", DEAD_AFTER="1s")
    with contextlib.closing(balancer), contextlib.ExitStack() as clients:

        def connect():
            with contextlib.suppress(OSError):
                client = clients.enter_context(WireClient(balancer.port))
                return client.ping("default") and client

        dead = wait_until(connect, 60)
        deafen(dead.socket)
        dead.send([flow(QUOTA)])
        wait_until(lambda: watcher.ping("default").connections == 1, what="HAProxy to drop the client")


def test_a_frozen_server_spends_no_stale_lease_when_it_wakes(redis_server, start_server):
    rules = {"flow": [flow_rule(QUOTA, 100_000_000, durationInSec=3600, onRedisFailure="deny")]}
    server = start_server("--redis", redis_server.url, *PATIENT, rules=rules)
    client, admitted = server.connect(), 0

    with auditing(redis_server.url) as auditor:

        def is_frozen_with_a_lease():
            nonlocal admitted
            thaw(server)
            admitted += sum(client.admitted(flow(QUOTA), 20) for _ in range(20))
            freeze(server)
            return auditor.usage("rule-1")[0].used > admitted

        wait_until(is_frozen_with_a_lease)

    redis_server.kill()  # From here on, only that lease could admit a call.
    time.sleep(0.1)
    waiting = client.send([flow(QUOTA)] * 50)
    thaw(server)
    assert {reply.status for reply in client.collect(waiting)} == {Status.BLOCKED}
