"""Time token-server beside its peers, and fail if an answer that was timed is wrong."""

import argparse
import fnmatch
import json
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

import pytest

from bench import commands, console, edges, embedded, java_clients, kinds, loading, setups, startup, web, wire
from bench.measure import Plan, Table, faults, going_on

# Each suite, and what it makes of the plan. The headlines come first.
SUITES = {
    "wire": (wire, lambda plan: plan),
    "embedded": (embedded, lambda plan: plan),
    "setup": (setups, Plan.brief),
    "start": (startup, Plan.brief),
    "java": (java_clients, lambda plan: plan),
    "command": (commands, lambda plan: plan),
    "web": (web, lambda plan: plan.brief().without_jvm().scaled(0.5)),
    "edges": (edges, lambda plan: plan.brief().without_jvm().scaled(0.3)),
    "kinds": (kinds, lambda plan: plan.brief().scaled(0.1)),
    "console": (console, lambda plan: plan.brief().without_jvm().scaled(2)),
    "loading": (loading, Plan.brief),
}


def parse_options() -> tuple[argparse.Namespace, set[str]]:
    """Return the options, and the full names of the loads that they choose."""
    names = [f"{suite}/{load}" for suite, (module, _) in SUITES.items() for load in module.LOADS]
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, epilog="Loads: " + " ".join(names).replace("%", "%%")
    )
    parser.add_argument("loads", nargs="*", help="suites, loads or patterns, such as wire or 'wire/16x16*'")
    parser.add_argument("--seconds", type=float, default=1, help="of a timed run on the wire (default 1)")
    parser.add_argument(
        "--rounds", type=int, default=5, help="timed runs (default 5; 3 at most off the headlines)"
    )
    parser.add_argument("--max-warm-up", type=float, default=12, help="seconds, at most (default 12)")
    parser.add_argument("--no-peer", action="store_true", help="time only token-server")
    parser.add_argument("--quick", action="store_true", help="one run, after a second of warm-up")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures here, for bench.chart")
    options = parser.parse_args()

    chosen = set()
    for pattern in options.loads or SUITES:
        matches = fnmatch.filter(names, f"{pattern}/*" if pattern in SUITES else pattern)
        if not matches:
            parser.error(f"no load matches {pattern!r}; --help lists them")
        chosen.update(matches)
    return options, chosen


def main() -> None:
    options, chosen = parse_options()
    timing = (1, 1, 1) if options.quick else (options.seconds, options.rounds, options.max_warm_up)
    plan = Plan(*timing, with_peers=not options.no_peer)
    machine = f"Python {platform.python_version()} on {os.cpu_count()} cores"
    print(f"{machine}. Medians of alternating runs, with (lowest-highest).")

    report = {}
    for suite, (module, adapt) in SUITES.items():
        if loads := [load for load in module.LOADS if f"{suite}/{load}" in chosen]:
            began, Table.printed = time.monotonic(), []
            with going_on():
                module.run(loads, adapt(plan))
            print(f"\n{suite} took {time.monotonic() - began:.0f} s.", flush=True)
            report[suite] = Table.printed
            if options.json:
                figures = {"machine": machine, "plan": plan._asdict(), "faults": faults, "suites": report}
                options.json.write_text(json.dumps(figures, indent=1))
    if faults:
        sys.exit("\n".join(["bench: some answers were wrong", *faults]))


with tempfile.TemporaryDirectory(prefix="bench-") as state_dir:
    os.environ["TOKEN_SERVER_STATE_DIR"] = state_dir  # Limiters keep copies of their rules there.
    try:
        main()
    except pytest.skip.Exception as missing:
        sys.exit(f"bench: {missing}")
