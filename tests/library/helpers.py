"""Short ways to write rules and to count what a limiter admits."""

import contextlib
import contextvars

from token_server import Blocked, BreakerGrade, DegradeRule, FlowRule, ManualClock, ParamFlowRule

PATIENT_MS = 20_000  # A busy machine can stall Redis.
LONG = 3600  # Seconds: a window that no test outlasts.


class SleeplessClock(ManualClock):
    def sleep(self, seconds):
        pass


def quota(count, resource="a", **fields):
    return FlowRule(resource=resource, count=count, duration_in_sec=LONG, **fields)


def per_value(count, resource="a", **fields):
    return ParamFlowRule(resource=resource, count=count, **{"param_idx": 0, "duration_in_sec": LONG} | fields)


def breaker(resource="a", **fields):
    """By default it opens for ten seconds on the first error."""
    defaults = {"grade": BreakerGrade.ERROR_COUNT, "count": 0, "min_request_amount": 1, "time_window": 10}
    return DegradeRule(resource=resource, **defaults | fields)


def admitted(limiter, times, resource="a", **call):
    return sum(limiter.acquire(resource, **call).allowed for _ in range(times))


def enters(limiter, resource="a", **call):
    """Whether an entry is admitted. It ends at once."""
    with contextlib.suppress(Blocked), limiter.entry(resource, **call):
        return True
    return False


def fail(limiter, times=1, resource="a"):
    for _ in range(times):
        with limiter.entry(resource) as entry:
            entry.fail()


def hold(limiter, resource="a", **call):
    """Begin an entry as another task would, and return the function that ends it."""
    context, entry = contextvars.Context(), limiter.entry(resource, **call)
    context.run(entry.__enter__)
    return lambda: context.run(entry.__exit__, None, None, None)
