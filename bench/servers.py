"""The two token servers under test, behind one interface."""

import contextlib
import json
import re
import time
from collections.abc import Iterator
from typing import Any

import psutil

from bench import programs
from bench.measure import WrongAnswers
from tests.support.documents import flow_rule, param_rule
from tests.support.java import StockServer
from tests.support.redis_server import RedisServer
from tests.support.token_server import TokenServer, run_command

STOCK = "Sentinel"
NAMESPACE = "bench"
NEVER_REACHED = 1_000_000_000
SMALL_LIMIT = 1000
TINY_LIMIT = 2

OPEN_FLOW, SMALL_FLOW, ADJUSTED_FLOW = 1, 2, 3
OPEN_VALUES, SMALL_VALUES, TINY_VALUES = 4, 5, 6
MANY_FLOWS = range(1001, 2001)


def rules(adjusted_limit: int = NEVER_REACHED, at_least: int = 0) -> dict[str, list[dict[str, Any]]]:
    counts = dict.fromkeys([OPEN_FLOW, *MANY_FLOWS], NEVER_REACHED)
    counts |= {SMALL_FLOW: SMALL_LIMIT, ADJUSTED_FLOW: adjusted_limit}
    per_value = {OPEN_VALUES: NEVER_REACHED, SMALL_VALUES: SMALL_LIMIT, TINY_VALUES: TINY_LIMIT}
    idle = range(MANY_FLOWS.stop, MANY_FLOWS.stop + at_least - len(counts) - len(per_value))
    counts |= dict.fromkeys(idle, SMALL_LIMIT)
    return {
        "flow": [flow_rule(flow_id, count) for flow_id, count in counts.items()],
        "param-flow": [param_rule(flow_id, count) for flow_id, count in per_value.items()],
    }


class OurServer(TokenServer):
    """`token-server serve` with default settings."""

    def __init__(self, redis: RedisServer, url: str | None = None, rule_count: int = 0) -> None:
        self.redis_process = redis.process
        self._store = ["--redis", url or redis.url, "--namespace", NAMESPACE]
        self._redis = redis.client()
        super().__init__(*self._store, rules=rules(at_least=rule_count))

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


def stop_and_count(server: TokenServer) -> tuple[int, int]:
    """Stop the server, and return how many decisions it made in all, and in fallback."""
    server.stop()
    counts = re.search(r"stopped after ([\d,]+) decisions?, ([\d,]+) in fallback", server.log)
    if not counts:
        raise WrongAnswers(f"the server did not stop cleanly:\n{server.log}")
    return int(counts[1].replace(",", "")), int(counts[2].replace(",", ""))


Server = OurServer | StockServer


@contextlib.contextmanager
def our_server(rule_count: int = 0, redis_ms: float = 0) -> Iterator[OurServer]:
    with (
        RedisServer() as redis,
        programs.distant(redis, redis_ms) as url,
        OurServer(redis, url, rule_count) as server,
    ):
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


def cpu_seconds(server: Server) -> tuple[float, float]:
    """Return what the server has used, and what its Redis has."""

    def used(process: Any) -> float:
        return sum(psutil.Process(process.pid).cpu_times()[:2])

    return used(server.process), used(server.redis_process) if isinstance(server, OurServer) else 0


def resident_megabytes(server: Server) -> float:
    return psutil.Process(server.process.pid).memory_info().rss / 1e6
