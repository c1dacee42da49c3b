"""Time token-server beside its peers, and fail if an answer that was timed is wrong."""

import argparse
import fnmatch
import os
import platform
import sys

import pytest

from bench import console, embedded, java_clients, startup, web, wire
from bench.measure import Plan, WrongAnswers

SUITES = {
    "wire": wire,
    "start": startup,
    "java": java_clients,
    "embedded": embedded,
    "web": web,
    "console": console,
}


def main() -> None:
    names = [f"{suite}/{load}" for suite, module in SUITES.items() for load in module.LOADS]
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, epilog="Loads: " + " ".join(names)
    )
    parser.add_argument("loads", nargs="*", help="suites, loads or patterns, such as wire or 'wire/16x16*'")
    parser.add_argument("--seconds", type=float, default=2, help="length of each timed run (default 2)")
    parser.add_argument("--rounds", type=int, default=5, help="timed runs of each contestant (default 5)")
    parser.add_argument("--max-warm-up", type=float, default=30, help="seconds, at most (default 30)")
    parser.add_argument("--no-peer", action="store_true", help="time only token-server")
    parser.add_argument("--quick", action="store_true", help="one run of a second, after a second of warm-up")
    options = parser.parse_args()
    timing = (1, 1, 1) if options.quick else (options.seconds, options.rounds, options.max_warm_up)
    plan = Plan(*timing, with_peers=not options.no_peer)

    chosen = set()
    for pattern in options.loads or SUITES:
        matches = fnmatch.filter(names, f"{pattern}/*" if pattern in SUITES else pattern)
        if not matches:
            parser.error(f"no load matches {pattern!r}; --help lists them")
        chosen.update(matches)

    print(f"Python {platform.python_version()} on {os.cpu_count()} cores.", end=" ")
    print(f"Medians of {plan.rounds} alternating runs of {plan.seconds:g} s, with (lowest-highest).")
    try:
        for suite, module in SUITES.items():
            if loads := [load for load in module.LOADS if f"{suite}/{load}" in chosen]:
                module.run(loads, plan)
    except (WrongAnswers, pytest.skip.Exception) as fault:
        sys.exit(f"bench: {fault}")


main()
