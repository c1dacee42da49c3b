"""What an open console and a scrape each second cost a server with 1,000 busy rules."""

import contextlib
import http.client
import json
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from bench import servers, wire
from bench.measure import Plan, Table, WrongAnswers, alternate, ratio, spread, warm_up
from bench.servers import OurServer
from tests.support.programs import LOOPBACK, wait_until

LOADS = {
    "16x16": wire.MANY_RULES,
    "64x1": wire.MANY_RULES._replace(connections=64, in_flight=1),
}
FIGURES = f"/v1/namespaces/{servers.NAMESPACE}/figures"
EACH_SECOND = ("/v1/cluster", FIGURES, "/metrics")  # What the overview asks for, and the scrape.
QUOTAS, QUOTAS_EVERY = f"/v1/namespaces/{servers.NAMESPACE}/quotas", 5


def fetch(server: OurServer, paths: Sequence[str]) -> bytes:
    """Return the last reply."""
    headers = {"Authorization": f"Bearer {(server.state_dir / 'admin-token').read_text().strip()}"}
    with contextlib.closing(
        http.client.HTTPConnection(LOOPBACK, server.port_of("Console"), timeout=30)
    ) as link:
        for path in paths:
            link.request("GET", path, headers=headers)
            reply = link.getresponse()
            body = reply.read()
            if reply.status != 200:
                raise WrongAnswers(f"{path} answered {reply.status}: {body!r}")
    return body


@contextlib.contextmanager
def watching(server: OurServer) -> Iterator[None]:
    done = threading.Event()

    def watch() -> None:
        began, seconds = time.monotonic() + 0.5, 0
        while not done.wait(began + seconds - time.monotonic()):
            fetch(server, (*EACH_SECOND, QUOTAS) if seconds % QUOTAS_EVERY == 0 else EACH_SECOND)
            seconds += 1

    fetch(server, EACH_SECOND)  # Catch up, as a console that is already open has.
    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield
        finally:
            done.set()
        watcher.result()


def check_figures(server: OurServer, run: wire.Run, load: wire.Load, since: int) -> None:
    """The load generator leaves its last requests unanswered, so the server may have decided a few more."""
    counted, in_flight = run.ok, load.connections * load.in_flight

    def shown() -> int:
        figures: dict[str, Any] = json.loads(fetch(server, [FIGURES]))
        return sum(figures["series"]["admitted"][max(0, since - figures["start"]) :])

    try:
        wait_until(lambda: counted <= shown() <= counted + in_flight, 10, interval=0.5)
    except AssertionError:
        raise WrongAnswers(
            f"the console shows {shown():,} admitted, and the load counted {counted:,}"
        ) from None


def compare(name: str, server: OurServer, plan: Plan, table: Table) -> None:
    load = LOADS[name]

    def watched() -> wire.Run:
        with watching(server):
            return wire.drive(server, load, plan.seconds)

    warm_up(lambda seconds: wire.drive(server, load, seconds).per_second, plan)
    results = alternate({"nobody": lambda: wire.drive(server, load, plan.seconds), "watched": watched}, plan)
    rates = {who: [run.per_second / 1000 for run in runs] for who, runs in results.items()}
    for who, runs in results.items():
        table.row(
            name,
            "a console and a scrape" if who == "watched" else who,
            spread(rates[who]),
            ratio(rates[who], rates["nobody"]) if who == "watched" else "",
            round(statistics.median(run.p99_us for run in runs)),
            sum(run.over_20ms for run in runs),
            round(servers.resident_megabytes(server)),
        )
        wire.check(f"{name}: {who}", runs, None, 0)
    time.sleep(2)  # So that the next run has its seconds to itself.
    since = int(time.time())
    check_figures(server, wire.drive(server, load, 1), load, since)


def run(loads: Sequence[str], plan: Plan) -> None:
    columns = {"load": 5, "watched by": 22, "thousands a second": 19, "ratio": 16, "p99 us": 0}
    table = Table("Watching a server with 1,000 busy rules", columns | {"over 20 ms": 0, "MB": 4})
    for name in loads:
        with servers.our_server() as server:
            compare(name, server, plan, table)
