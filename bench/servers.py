"""The two token servers under test, behind one interface."""

import contextlib
import json
import re
import time
from collections.abc import Iterator
from typing import Any

import psutil

from bench.measure import WrongAnswers
from tests.support.documents import flow_rule, param_rule
from tests.support.java import StockServer
from tests.support.redis_server import RedisServer
from tests.support.token_server import TokenServer, run_command

STOCK = "Sentinel"
NAMESPACE = "bench"
NEVER_REACHED = 1_000_000_000
SMALL_LIMIT = 1000

OPEN_FLOW, SMALL_FLOW, ADJUSTED_FLOW, PER_VALUE = 1, 2, 3, 4
MANY_FLOWS = range(1001, 2001)


def rules(adjusted_limit: int = NEVER_REACHED) -> dict[str, list[dict[str, Any]]]:
    counts = dict.fromkeys([OPEN_FLOW, *MANY_FLOWS], NEVER_REACHED)
    counts |= {SMALL_FLOW: SMALL_LIMIT, ADJUSTED_FLOW: adjusted_limit}
    return {
        "flow": [flow_rule(flow_id, count) for flow_id, count in counts.items()],
        "param-flow": [param_rule(PER_VALUE, SMALL_LIMIT)],
    }


class OurServer(TokenServer):
    """`token-server serve` with default settings."""

    def __init__(self, redis: RedisServer) -> None:
        self._store = ["--redis", redis.url, "--namespace", NAMESPACE]
        self._redis = redis.client()
        super().__init__(*self._store, rules=rules())

    def load_rules(self, document: dict[str, Any]) -> None:
        file = self.rules_file.with_name("pushed.json")
        file.write_text(json.dumps(document))
        pushed = run_command("rules", "push", file, *self._store)
        if pushed.returncode:
            raise WrongAnswers(f"rules push failed: {pushed.stderr}")
        time.sleep(0.2)  # A push reaches every node within this time.

    def script_calls(self) -> int:
        commands = self._redis.info("commandstats")
        return sum(
            stats["calls"] for name, stats in commands.items() if re.match("cmdstat_(eval|fcall)", name)
        )

    def stop_and_count(self) -> tuple[int, int]:
        """Stop the server, and return how many decisions it made in all, and in fallback."""
        self.stop()
        counts = re.search(r"stopped after ([\d,]+) decisions?, ([\d,]+) in fallback", self.log)
        if not counts:
            raise WrongAnswers(f"the server did not stop cleanly:\n{self.log}")
        return int(counts[1].replace(",", "")), int(counts[2].replace(",", ""))


Server = OurServer | StockServer


@contextlib.contextmanager
def our_server() -> Iterator[OurServer]:
    with RedisServer() as redis, OurServer(redis) as server:
        yield server


@contextlib.contextmanager
def stock_server() -> Iterator[StockServer]:
    with StockServer(NAMESPACE) as server:
        server.load_rules(rules())
        yield server


@contextlib.contextmanager
def peers(wanted: bool) -> Iterator[dict[str, Server]]:
    with contextlib.ExitStack() as stack:
        yield {STOCK: stack.enter_context(stock_server())} if wanted else {}


def resident_megabytes(server: Server) -> float:
    return psutil.Process(server.process.pid).memory_info().rss / 1e6
