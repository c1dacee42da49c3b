"""The time that 1 to 100,000 rules take to read, to publish and to start with."""

import json
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from bench.measure import Plan, Table, WrongAnswers, alternate, going_on, spread
from tests.support.documents import flow_rule, param_rule
from tests.support.redis_server import RedisServer
from tests.support.token_server import TokenServer, run_command
from token_server import Limiter

LOADS = {"1": 1, "100": 100, "10k": 10_000, "100k": 100_000}
ONE_ROUND_FROM = 100_000  # Rules. Each step then takes seconds, which vary little.
STEPS = (
    "limiter, JSON",
    "limiter, YAML",
    "rules push",
    "push of one edit",
    "limiter, Redis",
    "server, Redis",
)


def document(size: int, first_count: int) -> dict[str, list[dict[str, Any]]]:
    """A quarter of the rules are per value, and no two have the same count."""
    numbers = range(2, size + 1)
    return {
        "flow": [
            flow_rule(1, first_count),
            *(flow_rule(n, n, durationInSec=n % 60 + 1) for n in numbers if n % 4),
        ],
        "param-flow": [param_rule(n, n) for n in numbers if not n % 4],
    }


def start_limiter(url: str | None, file: Path | None, limit: int) -> float:
    began = time.perf_counter()
    with Limiter(url, rules=file) as limiter:
        if (decision := limiter.acquire("rule-1")).limit != limit:
            raise WrongAnswers(f"a new limiter's first decision was {decision}")
        return time.perf_counter() - began


def push(url: str, file: Path) -> float:
    began = time.perf_counter()
    if (pushed := run_command("rules", "push", file, "--redis", url, timeout=300)).returncode:
        raise WrongAnswers(f"rules push failed: {pushed.stderr}")
    return time.perf_counter() - began


def start_server(url: str, limit: int) -> float:
    began = time.perf_counter()
    with TokenServer("--redis", url) as server:
        if not 0 < (reply := server.connect().flow(1)).remaining < limit:
            raise WrongAnswers(f"a new server's first answer was {reply}")
        return time.perf_counter() - began


def steps(size: int, folder: Path) -> Callable[[], list[float]]:
    as_json, as_yaml, edited = folder / "rules.json", folder / "rules.yaml", folder / "edited.json"
    as_json.write_text(json.dumps(document(size, 10)))
    as_yaml.write_text(yaml.dump(document(size, 10), Dumper=yaml.CSafeDumper))
    edited.write_text(json.dumps(document(size, 20)))

    def take_steps() -> list[float]:
        with RedisServer() as redis:
            return [
                start_limiter(None, as_json, 10),
                start_limiter(None, as_yaml, 10),
                push(redis.url, as_json),
                push(redis.url, edited),
                start_limiter(redis.url, None, 20),
                start_server(redis.url, 20),
            ]

    return take_steps


def run(loads: Sequence[str], plan: Plan) -> None:
    title = "Milliseconds by number of rules: to a first decision, or to the command's end"
    table = Table(title, {"load": 4, **dict.fromkeys(STEPS, 20)})
    for name in loads:
        size = LOADS[name]
        rounds = plan._replace(rounds=1) if size >= ONE_ROUND_FROM else plan
        with tempfile.TemporaryDirectory() as folder, going_on():
            times = alternate({name: steps(size, Path(folder))}, rounds)[name]
            table.row(name, *(spread(each * 1000 for each in step) for step in zip(*times, strict=True)))
