"""The stock Java client through `SphU.entry`, on our server and on the stock one.

The client sends a request before it registers for the reply, so it drops a reply that comes very fast.
With a timeout far longer than any reply takes, the calls that time out are those.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple

from bench import servers
from bench.measure import OURS, Plan, Table, WrongAnswers, alternate, going_on, ratio, spread, warm_up
from bench.servers import STOCK, OurServer, Server
from tests.support.java import JavaClient

COLD_CALLS = 300


class Load(NamedTuple):
    threads: int
    timeout_ms: int


HEADLINE = "32-threads"
LOADS = {
    HEADLINE: Load(32, timeout_ms=20),  # The client's default.
    "dropped-1-thread": Load(1, timeout_ms=250),
    "dropped-32-threads": Load(32, timeout_ms=250),
}


def rate(client: JavaClient, load: Load, seconds: float) -> float:
    calls = client.run(servers.OPEN_FLOW, threads=load.threads, seconds=seconds)
    return calls.total / calls.seconds


def compare(name: str, ours: OurServer, peers: dict[str, Server], plan: Plan, table: Table) -> None:
    load = LOADS[name]
    cold, turns = {}, {}
    with contextlib.ExitStack() as stack:
        for who, server in {**peers, OURS: ours}.items():
            client = stack.enter_context(JavaClient(server.port, servers.NAMESPACE, load.timeout_ms))
            turns[who] = functools.partial(client.run, servers.OPEN_FLOW, threads=load.threads)
            cold[who] = turns[who](calls=COLD_CALLS).timed_out
            warm_up(functools.partial(rate, client, load), plan)
        results = alternate({who: functools.partial(turns[who], seconds=plan.seconds) for who in turns}, plan)
    _, in_fallback = servers.stop_and_count(ours)

    rates = {who: [run.total / run.seconds / 1000 for run in runs] for who, runs in results.items()}
    for who, runs in results.items():
        if any(run.blocked or run.fell_back for run in runs):
            raise WrongAnswers(f"{name}: {who} did not admit calls that were within the limit: {runs}")
        timed_out, total = sum(run.timed_out for run in runs), sum(run.total for run in runs)
        table.row(
            name,
            who,
            spread(rates[who], 1),
            ratio(rates[OURS], rates[STOCK]) if who == OURS and peers else "",
            f"{timed_out / total * 100_000:,.1f} ({timed_out:,} of {total:,})",
            cold[who],
            f"{in_fallback:,}" if who == OURS else "",
        )


def run(loads: Sequence[str], plan: Plan) -> None:
    columns = {"load": 18, "server": 12, "thousands a second": 0, "ratio": 16, "timeouts in 100,000": 26}
    columns |= {f"in a new JVM's first {COLD_CALLS}": 0, "in fallback": 0}
    table = Table("The stock Java client", columns)
    with servers.peers(plan.with_peers) as peers:
        for name in loads:
            with servers.our_server() as ours, going_on():
                compare(name, ours, peers, plan if name == HEADLINE else plan.brief(), table)
