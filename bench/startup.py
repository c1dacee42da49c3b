"""The time from starting a server to its first decision, and its memory then."""

import functools
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

from bench import servers
from bench.measure import OURS, Plan, Table, WrongAnswers, alternate, spread
from bench.servers import STOCK, OurServer, Server
from tests.support.java import classpath
from tests.support.redis_server import RedisServer
from tests.support.wire import Status, WireClient

LOADS = ["1000-rules"]


def first_answer(start: Callable[[], AbstractContextManager[Server]]) -> tuple[float, float]:
    began = time.perf_counter()
    with start() as server, WireClient(server.port) as client:
        status = client.flow(servers.MANY_FLOWS[-1]).status
        if status is not Status.OK:
            raise WrongAnswers(f"a new server's first answer was {status.name}")
        return time.perf_counter() - began, servers.resident_megabytes(server)


def our_first_answer() -> tuple[float, float]:
    with RedisServer() as redis:
        return first_answer(lambda: OurServer(redis))


def run(loads: Sequence[str], plan: Plan) -> None:
    contestants = {OURS: our_first_answer}
    if plan.with_peers:
        classpath()  # Compiling is not part of a start.
        contestants = {STOCK: functools.partial(first_answer, servers.stock_server), **contestants}
    table = Table("Start to first answer, with 1,000 rules", {"server": 12, "seconds": 16, "MB": 14})
    for who, starts in alternate(contestants, plan).items():
        seconds, megabytes = zip(*starts, strict=True)
        table.row(who, spread(seconds, 2), spread(megabytes))
