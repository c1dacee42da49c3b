"""The suite's two forms. The short one judges counts and order; `FAULTS=long` also holds it to the clock."""

import os

LONG = os.environ.get("FAULTS") == "long"

# How long each state of a fault is held, beyond the decisions that a test needs from it.
HOLD_SECONDS = float(os.environ.get("FAULTS_HOLD_SECONDS", 10)) if LONG else 0
SOAK_SECONDS = float(os.environ.get("FAULTS_SOAK_SECONDS", 1200)) if LONG else 0

# The long form runs on the default timeouts. The short one must tell waiting from a busy machine.
TIMEOUTS_MS = (15, 100) if LONG else (300, 300)  # Of the servers, and of the library.
# Where no decision may be degraded by chance.
PATIENT_TIMEOUTS_MS = TIMEOUTS_MS if LONG else (20_000, 20_000)
RECOVERY_SECONDS = 2 if LONG else 20
SCHEDULING_SECONDS = 0.25 if LONG else 10  # What the machine may add to an answer.


def report(text):
    if LONG:
        print(f"\n    {text} ", end="", flush=True)
