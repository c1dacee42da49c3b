"""Two token servers and an embedded process, under a steady load whose every decision is recorded."""

import contextlib
import http.client
import itertools
import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.faults import form
from tests.faults.history import NODES, QUOTA, RATE, Event, History, admitted, share
from tests.support.documents import flow_rule, param_rule
from tests.support.programs import LOOPBACK, wait_until
from tests.support.token_server import TokenServer
from token_server.node.clock import Clock
from token_server.node.node import Node
from token_server.node.quotas import Quotas
from token_server.rules.reader import read_data
from token_server.store.home import RedisHome
from token_server.store.members import Members
from token_server.store.publishing import publish
from token_server.store.redis_shelf import RedisShelf

RULES = {
    "flow": [flow_rule(1, RATE, resource="rate")],
    "param-flow": [param_rule(2, QUOTA, resource="quota", durationInSec=3600)],
}
CALLS_PER_VALUE = 2 * QUOTA
PAUSE_SECONDS = 0.004  # Each node is asked under the rate up to 250 times a second, and as often for a value.
PATIENCE = 60


@contextlib.contextmanager
def auditing(url):
    """Read usage as `token-server usage` does, without being counted among the nodes."""
    with contextlib.closing(
        Node(url, namespace=None, timeout=PATIENCE, state_dir=None, clock=Clock())
    ) as node:
        node.visit("default")
        yield Quotas(node, "default")


class Server:
    def __init__(self, url, env, timeout_ms, state_dir):
        self.timeout = timeout_ms / 1000
        self.server = TokenServer(
            "--redis", url, "--redis-timeout-ms", timeout_ms, env=env, state_dir=state_dir
        )
        self._connection = None

    def start(self):
        self.process = self.server.start().process
        self._connection = http.client.HTTPConnection(LOOPBACK, self.server.http_port, timeout=PATIENCE)

    def ask(self, **call):
        self._connection.request("POST", "/v1/namespaces/default/acquire", json.dumps(call).encode())
        reply = self._connection.getresponse()
        assert reply.status in (200, 429), reply.read()
        return json.load(reply)

    def close(self):
        if self._connection:
            self._connection.close()
            print(self.server.log * (not form.LONG))  # pytest shows it when a test fails.
        self.server.close()


class Embedded:
    def __init__(self, url, env, timeout_ms, state_dir):
        self.timeout = timeout_ms / 1000
        self.process = subprocess.Popen(
            [sys.executable, Path(__file__).with_name("embedded.py"), url, str(timeout_ms)],
            env=os.environ | env | {"TOKEN_SERVER_STATE_DIR": str(state_dir)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL if form.LONG else None,
            text=True,
        )

    def start(self):
        self.ask(resource="none")

    def ask(self, **call):
        print(json.dumps(call), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def close(self):
        self.process.kill()
        self.process.communicate()


class Fleet(contextlib.ExitStack):
    """`routes` and `envs` give each node its own way to Redis and its own environment."""

    def __init__(self, url, routes=None, envs=({},) * NODES, timeouts_ms=form.TIMEOUTS_MS):
        super().__init__()
        self.url = url
        kinds, timeouts = (Server, Server, Embedded), (timeouts_ms[0], *timeouts_ms)
        self._plans = list(zip(kinds, routes or [url] * NODES, envs, timeouts, strict=True))

    def __enter__(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.home = self.enter_context(contextlib.closing(RedisHome(self.url, PATIENCE)))
            self.shelf = RedisShelf(self.home)
            self.publish({"flow": []})
            self.publish(RULES)
            scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="fleet-")))
            self.nodes = [
                self.enter_context(contextlib.closing(kind(*plan, scratch / str(number))))
                for number, (kind, *plan) in enumerate(self._plans)
            ]
            self.servers = [node.server for node in self.nodes[:2]]
            with ThreadPoolExecutor() as pool:
                list(pool.map(lambda node: node.start(), self.nodes))
            on_failure.pop_all()
        return self

    def publish(self, document):
        publish(self.shelf, "default", read_data(document, source="rules"), author="faults")

    def versions(self):
        with contextlib.closing(RedisHome(self.url, PATIENCE)) as home:
            return RedisShelf(home).history("default")

    def deciding_nodes(self):
        self.home.refresh()
        return Members(self.home, 0).beat({}, leaving=True).census.totals.get("default", [0])[0]

    def wait_until_acquainted(self):
        """Return once every node decides globally and has had time to count the others."""

        def are_counted():
            decisions = [node.ask(resource="quota", args=[secrets.token_hex()]) for node in self.nodes]
            return self.deciding_nodes() == NODES and not any(decision["degraded"] for decision in decisions)

        wait_until(are_counted, PATIENCE, what="the nodes to meet")
        # The count is announced. A node whose subscription is new hears it at its next beat.
        time.sleep(0.6)

    @contextlib.contextmanager
    def under_load(self, name):
        """Run the load around a fault, then check the record and print what it measured."""
        self.wait_until_acquainted()
        run = Run(self)
        with run.loading():
            run.hold(degraded=False)
            yield run
            run.hold(degraded=False)
        run.check(name)


class Run:
    def __init__(self, fleet):
        self.events = []
        self.forgotten_at = []
        self.hears_late = False  # Whether late replies keep renewing the nodes' shares, unseen.
        self._fleet = fleet
        self._versions = fleet.versions()
        self._recoveries = []
        self._name = secrets.token_hex(4)
        self._calls = itertools.count()
        self._done = threading.Event()

    @contextlib.contextmanager
    def loading(self):
        with ThreadPoolExecutor() as pool:
            self._loads = [pool.submit(self._keep_asking, number) for number in range(NODES)]
            try:
                yield
            finally:
                self._done.set()
            for load in self._loads:
                load.result()

    def _keep_asking(self, number):
        node = self._fleet.nodes[number]
        while not self._done.wait(PAUSE_SECONDS):
            for value in (None, f"{self._name}-{next(self._calls) // CALLS_PER_VALUE}"):
                sent = time.time()
                said = node.ask(resource="quota", args=[value]) if value else node.ask(resource="rate")
                assert said["reason"] != "no_rule", "the rules are gone"
                verdict = said["allowed"], said["degraded"], said["remaining"]
                self.events.append(Event(number, value, sent, time.time(), *verdict))

    def hold(self, degraded, briefly=False):
        """Go on until the nodes have been refused a new value, each in the mode that `degraded` gives it."""
        modes = degraded if isinstance(degraded, list) else [degraded] * NODES

        def is_as_wanted(events):
            refused = {event.node for event in events if not event.allowed}
            return len(refused) == NODES and all(event.degraded == modes[event.node] for event in events)

        what = f"a value decided with degraded={degraded}"
        for events in self.until(lambda values: [*filter(is_as_wanted, values)], what, briefly):
            for node in itertools.compress(range(NODES), modes):
                assert admitted(events, node=node) == share(QUOTA), events

    def until(self, condition, what, briefly=False):
        """Go on until `condition` holds for the values that were begun and finished since now."""
        start, began = len(self.events), time.monotonic()

        def is_met():
            for load in self._loads:
                assert not load.done(), load.result()
            values = History(self.events[start:]).by_value.values()
            return condition([events for events in values if len(events) == CALLS_PER_VALUE])

        result = wait_until(is_met, PATIENCE, what=what, interval=0.05)
        time.sleep(max(0, began + form.HOLD_SECONDS * (not briefly) - time.monotonic()))
        return result

    def recovered(self):
        """Say that Redis can be used again from now on."""
        self._recoveries.append(time.time())

    @contextlib.contextmanager
    def losing_usage(self):
        start = time.time()
        yield
        self.forgotten_at.append((start, time.time()))

    def check(self, name):
        fleet = self._fleet
        self.history = history = History(self.events)
        history.check_quotas(self.forgotten_at)
        history.check_rate(self.forgotten_at)
        timeouts = [node.timeout for node in fleet.nodes]
        if not self.hears_late:
            history.check_shares(timeouts)
        history.check_answers(timeouts)
        recovery = max(map(history.recovery, self._recoveries), default=0)
        assert recovery < form.RECOVERY_SECONDS
        wait_until(lambda: fleet.versions()[-len(self._versions) :] == self._versions, what="whole rules")
        self._audit()

        quota, rate = history.overshoot()
        slowest = [f"{history.slowest(node) * 1000:.0f}" for node in range(NODES)]
        degraded = sum(event.degraded for event in self.events)
        form.report(
            f"{name}: {len(self.events):,} decisions, {degraded:,} degraded; overshoot {quota:.0%} of a quota, "
            f"{rate:.0%} of a rate; slowest answers {'/'.join(slowest)} ms"
            + (f"; global again in {recovery:.2f} s" if self._recoveries else "")
        )

    def _audit(self):
        """Redis holds what was admitted: nothing is charged twice, and debts are paid."""
        forgotten_by = max((end for _, end in self.forgotten_at), default=0)
        kept = {
            value: events for value, events in self.history.by_value.items() if events[0].sent > forgotten_by
        }
        # The call in flight when a connection went may have been charged, or not, whatever its answer was.
        doubts = dict.fromkeys(kept, 0)
        for node in range(NODES):
            own = [event for event in self.events if event.node == node and event.value]
            for before, event in itertools.pairwise(own):
                waited = event.answered - event.sent >= self._fleet.nodes[node].timeout
                if event.degraded and (waited or not before.degraded) and event.value in kept:
                    doubts[event.value] += 1

        with auditing(self._fleet.url) as auditor:
            for value, events in kept.items():

                def is_settled(value=value, events=events):
                    used = auditor.usage("quota", value)[0].used
                    assert used <= admitted(events) + doubts[value], f"{used} were charged for {events}"
                    return used >= admitted(events) - doubts[value]

                wait_until(
                    is_settled, form.RECOVERY_SECONDS, what=f"the {admitted(events)} of {value} to be paid"
                )
