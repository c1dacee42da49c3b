"""Sentinel's wire protocol under wireload.c: our server on real Redis, beside the stock server."""

import functools
import json
import resource
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from bench import programs, servers
from bench.measure import OURS, Plan, Table, WrongAnswers, alternate, going_on, ratio, spread, warm_up
from bench.servers import MANY_FLOWS, SMALL_LIMIT, OurServer, Server

CALIBRATIONS = 2
WINDOW_SECONDS = 1.1
LEAST_SHARE_OF_LIMIT = 0.9  # The busiest window leaves out what was asked before it, or answered after.


class Load(NamedTuple):
    connections: int = 16
    in_flight: int = 16
    flow_id: int = servers.OPEN_FLOW
    flows: int = 1
    values: int = 0  # With any, `param_percent` of the requests carry one, for the rule `param_id`.
    param_id: int = servers.OPEN_VALUES
    param_percent: int = 100
    skewed: bool = False
    max_cost: int = 1
    limit: int | None = None  # None when the load never reaches it.
    demand: float | None = None  # Set each server's limit so that its own rate is this share of it.


MANY_RULES = Load(flow_id=MANY_FLOWS[0], flows=len(MANY_FLOWS))
OVER_LIMIT = Load(flow_id=servers.SMALL_FLOW, limit=SMALL_LIMIT)
HEADLINES = {
    "1x1": Load(1, 1),
    "64x1": Load(64, 1),
    "1000x1": Load(1000, 1),
    "16x16": Load(),
    "16x16-1000-rules": MANY_RULES,
    "16x16-over-limit": OVER_LIMIT,
    "16x16-at-90%": Load(flow_id=servers.ADJUSTED_FLOW, demand=0.9),
    "16x16-at-110%": Load(flow_id=servers.ADJUSTED_FLOW, demand=1.1),
    "16x16-100k-values": Load(values=100_000, param_id=servers.SMALL_VALUES),
    "8x128": Load(8, 128),
}
LOADS = HEADLINES | {
    "10-values": Load(values=10),
    "1m-values": Load(values=1_000_000),
    "1m-values-skewed": Load(values=1_000_000, skewed=True, param_id=servers.SMALL_VALUES, limit=SMALL_LIMIT),
    "10k-values-over-limit": Load(values=10_000, param_id=servers.TINY_VALUES, limit=servers.TINY_LIMIT),
    "mixed-costs-over-limit": OVER_LIMIT._replace(max_cost=100),
    "mixed-costs-and-kinds": MANY_RULES._replace(values=100_000, param_percent=50, skewed=True, max_cost=20),
}


class Run(NamedTuple):
    """What wireload.c prints, and then the CPU time of a decision."""

    per_second: int
    seconds: float
    ok: int
    blocked: int
    other: int
    p50_us: int
    p99_us: int
    over_20ms: int
    busiest_window: int
    server_us: float
    redis_us: float


def drive(server: Server, load: Load, seconds: float) -> Run:
    options = {"p": server.port, "c": load.connections, "d": load.in_flight, "t": seconds}
    options |= {"s": servers.NAMESPACE, "f": load.flow_id, "n": load.flows}
    options |= {"m": load.max_cost, "z": int(load.skewed)}
    if load.values:
        options |= {"x": load.param_percent, "g": load.param_id, "k": load.values}
    command = [programs.built("wireload"), *(f"-{name}{value}" for name, value in options.items())]
    before = servers.cpu_seconds(server)
    counts = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    decisions = max(1, counts["ok"] + counts["blocked"])
    server_us, redis_us = (
        (end - start) / decisions * 1e6
        for start, end in zip(before, servers.cpu_seconds(server), strict=True)
    )
    return Run(**counts, server_us=server_us, redis_us=redis_us)


def prepare(server: Server, load: Load, plan: Plan) -> int | None:
    """Warm a server up, and return the limit that the load will meet there."""
    limit = load.limit
    if load.demand:
        # The load is a closed loop, so demand is the server's own rate, which changes near the limit.
        server.load_rules(servers.rules())
        limit = set_limit(server, load, plan)
    if isinstance(server, OurServer):
        plan = plan.without_jvm()
    warm_up(lambda seconds: drive(server, load, seconds).per_second, plan)
    if load.demand:
        for _ in range(CALIBRATIONS):
            limit = set_limit(server, load, plan)
    return limit


def set_limit(server: Server, load: Load, plan: Plan) -> int:
    limit = round(drive(server, load, plan.seconds).per_second / load.demand)
    server.load_rules(servers.rules(limit))
    return limit


def timed_run(server: Server, load: Load, plan: Plan, alone: bool) -> Run:
    if (load.limit or load.demand) and (alone or plan.seconds < WINDOW_SECONDS):
        time.sleep(WINDOW_SECONDS)  # Begin with an empty window, as after a peer's turn.
    return drive(server, load, plan.seconds)


def check(who: str, runs: Sequence[Run], limit: int | None, excused: float) -> None:
    """Raise unless every answer was a decision and the limit held, but for `excused` tokens."""
    for run in runs:
        if run.other or not run.ok:
            raise WrongAnswers(f"{who} admitted nothing, or answered without deciding: {run}")
        if run.blocked and (limit is None or run.busiest_window + excused < limit * LEAST_SHARE_OF_LIMIT):
            raise WrongAnswers(f"{who} refused requests that were within the limit: {run}")
        if limit is not None and run.busiest_window > limit + excused:
            raise WrongAnswers(f"{who} admitted {run.busiest_window:,} in a window, at a limit of {limit:,}")


def describe_limit(runs: Sequence[Run], load: Load, limit: int | None) -> str:
    if limit is None:
        return ""
    got = f"got {max(run.busiest_window for run in runs) / limit:.1%}"
    return (
        f"asked {statistics.median(run.per_second for run in runs) / limit:.0%}, {got}"
        if load.demand
        else got
    )


def compare(name: str, load: Load, contestants: Mapping[str, Server], plan: Plan, table: Table) -> None:
    """The ratio is of the last contestant to the first. Ours are stopped, as they count fallbacks on exit."""
    if load.limit or load.demand:
        plan = plan.scaled(1.5)  # Longer than a window.
    ours = {who: server for who, server in contestants.items() if isinstance(server, OurServer)}
    limits = {who: prepare(server, load, plan) for who, server in contestants.items()}
    calls_before = {who: server.script_calls() for who, server in ours.items()}
    turn = functools.partial(timed_run, load=load, plan=plan, alone=len(contestants) == 1)
    results = alternate({who: functools.partial(turn, server) for who, server in contestants.items()}, plan)

    rates = {who: [run.per_second / 1000 for run in runs] for who, runs in results.items()}
    first, last = next(iter(rates)), next(reversed(rates))
    # The stock server does not claim to be exact: its overshoot is shown, and is no failure.
    excused = dict.fromkeys(contestants, float("inf"))
    for who, runs in results.items():
        megabytes, our_cells = servers.resident_megabytes(contestants[who]), ["", "", ""]
        if who in ours:
            scripts = (ours[who].script_calls() - calls_before[who]) / sum(r.ok + r.blocked for r in runs)
            decisions, in_fallback = servers.stop_and_count(ours[who])
            excused[who] = in_fallback * load.max_cost
            redis_us = round(statistics.median(run.redis_us for run in runs), 2)
            our_cells = [redis_us, f"{scripts:.5f}", f"{in_fallback:,} ({in_fallback / decisions:.2%})"]
        table.row(
            name,
            who,
            spread(rates[who]),
            ratio(rates[who], rates[first]) if who == last != first else "",
            round(statistics.median(run.p50_us for run in runs)),
            round(statistics.median(run.p99_us for run in runs)),
            sum(run.over_20ms for run in runs),
            round(megabytes),
            round(statistics.median(run.server_us for run in runs), 2),
            *our_cells,
            describe_limit(runs, load, limits[who]),
        )
    for who, runs in results.items():
        check(f"{name}: {who}", runs, limits[who], excused[who])


def new_table(title: str) -> Table:
    columns = {"load": 22, "server": 15, "thousands a second": 19, "ratio": 16, "p50 us": 0, "p99 us": 0}
    columns |= {"over 20 ms": 0, "MB": 4, "CPU us": 0, "Redis us": 0, "scripts a decision": 0}
    return Table(title, columns | {"in fallback": 15, "of the limit": 22})


def run(loads: Sequence[str], plan: Plan) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    table = new_table("Wire protocol: connections x requests in flight on each, 16x16 unless named")
    with servers.peers(plan.with_peers) as peers:
        for name in loads:
            with servers.our_server() as ours, going_on():
                compare(
                    name,
                    LOADS[name],
                    {**peers, OURS: ours},
                    plan if name in HEADLINES else plan.brief(),
                    table,
                )
