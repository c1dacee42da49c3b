"""The time from starting a process to its end: `import token_server`, and the command."""

import functools
import subprocess
import sys
import time
from collections.abc import Sequence

from bench.measure import Plan, Table, WrongAnswers, alternate, going_on, spread
from tests.support.programs import ROOT
from tests.support.token_server import COMMAND

# What to run, and something that it must print.
LOADS = {
    "python": ([sys.executable, "-c", "print('started')"], "started"),
    "import": ([sys.executable, "-c", "import token_server; print(token_server.Limiter)"], "Limiter"),
    "help": ([COMMAND, "--help"], "serve"),
    "rules-check": ([COMMAND, "rules", "check", str(ROOT / "examples" / "rules.json")], "orders"),
}


def milliseconds(command: list[str], expected: str) -> float:
    began = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode or expected not in done.stdout:
        raise WrongAnswers(f"{command} did not print {expected!r}:\n{done.stdout}{done.stderr}")
    return (time.perf_counter() - began) * 1000


def run(loads: Sequence[str], plan: Plan) -> None:
    table = Table(
        "A process from start to end, Python's own start included", {"load": 11, "milliseconds": 16}
    )
    with going_on():
        turns = {name: functools.partial(milliseconds, *LOADS[name]) for name in loads}
        alternate(turns, plan._replace(rounds=1))  # To fill the file cache.
        for name, times in alternate(turns, plan).items():
            table.row(name, spread(times))
