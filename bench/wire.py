"""Sentinel's wire protocol under wireload.c: our server on real Redis, beside the stock server."""

import functools
import json
import resource
import statistics
import subprocess
import time
from collections.abc import Sequence
from typing import NamedTuple

from bench import servers
from bench.measure import OURS, Plan, Table, WrongAnswers, alternate, ratio, spread, warm_up
from bench.servers import STOCK, OurServer, Server
from tests.support.programs import ROOT, require

CALIBRATIONS = 2
RUNS_PER_CALIBRATION = 3


class Load(NamedTuple):
    connections: int
    in_flight: int
    flow_id: int = servers.OPEN_FLOW
    flows: int = 1
    values: int = 0
    limit: int | None = None  # None when the load never reaches it.
    demand: float | None = None  # Set each server's limit so that its own rate is this share of it.


LOADS = {
    "1x1": Load(1, 1),
    "64x1": Load(64, 1),
    "1000x1": Load(1000, 1),
    "16x16": Load(16, 16),
    "16x16-1000-rules": Load(16, 16, servers.MANY_FLOWS[0], flows=len(servers.MANY_FLOWS)),
    "16x16-at-90%": Load(16, 16, servers.ADJUSTED_FLOW, demand=0.9),
    "16x16-at-110%": Load(16, 16, servers.ADJUSTED_FLOW, demand=1.1),
    "16x16-over-limit": Load(16, 16, servers.SMALL_FLOW, limit=servers.SMALL_LIMIT),
    "16x16-100k-values": Load(16, 16, servers.PER_VALUE, values=100_000),
    "8x128": Load(8, 128),
}


class Run(NamedTuple):
    """What wireload.c prints."""

    per_second: int
    seconds: float
    ok: int
    blocked: int
    other: int
    p50_us: int
    p99_us: int
    over_20ms: int
    busiest_window: int


@functools.cache
def wireload() -> str:
    program = ROOT / "build" / "wireload"
    program.parent.mkdir(exist_ok=True)
    subprocess.run([require("cc"), "-O2", "-o", program, ROOT / "bench" / "wireload.c"], check=True)
    return str(program)


def drive(server: Server, load: Load, seconds: float) -> Run:
    options = {"p": server.port, "c": load.connections, "d": load.in_flight, "t": seconds}
    options |= {"f": load.flow_id, "n": load.flows, "k": load.values, "s": servers.NAMESPACE}
    command = [wireload(), *(f"-{name}{value}" for name, value in options.items())]
    return Run(**json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout))


def prepare(server: Server, load: Load, plan: Plan) -> int | None:
    """Warm a server up, and return the limit that the load will meet there."""
    limit = load.limit
    if load.demand:
        # The load is a closed loop, so demand is the server's own rate, which changes near the limit.
        server.load_rules(servers.rules())
        warm_up(lambda seconds: drive(server, load, seconds).per_second, plan)
        for _ in range(CALIBRATIONS):
            rates = [drive(server, load, plan.seconds).per_second for _ in range(RUNS_PER_CALIBRATION)]
            limit = round(statistics.median(rates) / load.demand)
            server.load_rules(servers.rules(limit))
    warm_up(lambda seconds: drive(server, load, seconds).per_second, plan)
    return limit


def timed_run(server: Server, load: Load, plan: Plan) -> Run:
    if load.limit or load.demand:
        time.sleep(1.1)  # Begin with an empty window, whether or not a peer ran in between.
    return drive(server, load, plan.seconds)


def check(who: str, runs: Sequence[Run], limit: int | None, excused: float) -> None:
    """Raise unless every answer was a decision and the limit held, but for `excused` decisions."""
    for run in runs:
        if run.other or not run.ok:
            raise WrongAnswers(f"{who} admitted nothing, or answered without deciding: {run}")
        if run.blocked and (limit is None or run.ok + run.blocked <= limit * 0.99):
            raise WrongAnswers(f"{who} refused requests that were within the limit: {run}")
        if limit is not None and run.busiest_window > limit + excused:
            raise WrongAnswers(f"{who} admitted {run.busiest_window:,} in a window, at a limit of {limit:,}")


def describe_limit(runs: Sequence[Run], limit: int | None) -> str:
    if limit is None:
        return ""
    demand = statistics.median(run.per_second for run in runs) / limit
    return f"asked {demand:.0%}, got {max(run.busiest_window for run in runs) / limit:.1%}"


def compare(name: str, ours: OurServer, peers: dict[str, Server], plan: Plan, table: Table) -> None:
    load = LOADS[name]
    contestants = {**peers, OURS: ours}
    limits = {who: prepare(server, load, plan) for who, server in contestants.items()}
    calls_before = ours.script_calls()
    turns = {who: functools.partial(timed_run, server, load, plan) for who, server in contestants.items()}
    results = alternate(turns, plan)
    script_calls = (ours.script_calls() - calls_before) / sum(run.ok + run.blocked for run in results[OURS])
    memory = {who: servers.resident_megabytes(server) for who, server in contestants.items()}
    decisions, in_fallback = ours.stop_and_count()

    rates = {who: [run.per_second / 1000 for run in runs] for who, runs in results.items()}
    for who, runs in results.items():
        table.row(
            name,
            who,
            spread(rates[who]),
            ratio(rates[OURS], rates[STOCK]) if who == OURS and peers else "",
            round(statistics.median(run.p50_us for run in runs)),
            round(statistics.median(run.p99_us for run in runs)),
            sum(run.over_20ms for run in runs),
            round(memory[who]),
            f"{script_calls:.5f}" if who == OURS else "",
            f"{in_fallback:,} ({in_fallback / decisions:.2%})" if who == OURS else "",
            describe_limit(runs, limits[who]),
        )
        # The stock server does not claim to be exact: its overshoot is shown, and is no failure.
        check(f"{name}: {who}", runs, limits[who], in_fallback if who == OURS else float("inf"))


def run(loads: Sequence[str], plan: Plan) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    columns = {"load": 17, "server": 12, "thousands a second": 19, "ratio": 16, "p50 us": 0, "p99 us": 0}
    columns |= {"over 20 ms": 0, "MB": 4, "scripts a decision": 0, "in fallback": 15, "of the limit": 26}
    table = Table("Wire protocol: connections x requests in flight on each", columns)
    with servers.peers(plan.with_peers) as peers:
        for name in loads:
            with servers.our_server() as ours:  # A new one each time, as it counts its fallbacks on exit.
                compare(name, ours, peers, plan, table)
