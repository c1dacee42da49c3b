"""Seeded calls, and their way through our limiter."""

import contextlib
import contextvars
import random
from typing import NamedTuple

from token_server import Blocked, Limiter, ManualClock, call_context


class Call(NamedTuple):
    at_ms: int
    resource: str = "a"
    count: int = 1
    origin: str | None = None
    entrance: str = "main"
    priority: bool = False
    inbound: bool = False
    args: tuple = ()
    lasts_ms: int = 0
    fails: bool = False


def traffic(seed, rate, seconds=40, *, steady=False, **choices):
    """About `rate` calls a second, with bursts and lulls unless `steady`. Other fields come from `choices`."""
    chance, calls = random.Random(seed), []
    for second in range(seconds):
        if second % 2 == 0:
            pace = 1 if steady else chance.choice([0, 0.2, 1, 1, 1, 2])
        for at_ms in sorted(chance.choices(range(1000), k=round(rate * pace))):
            fields = {name: chance.choice(options) for name, options in choices.items()}
            calls.append(Call(second * 1000 + at_ms, **fields))
    return calls


def events(calls):
    """Every call's start and end, in order, as (time, the call's number, whether it is the start)."""
    starts = [(call.at_ms, number, 0) for number, call in enumerate(calls)]
    ends = [(call.at_ms + call.lasts_ms, number, 1) for number, call in enumerate(calls)]
    return [(at_ms, number, not is_end) for at_ms, number, is_end in sorted(starts + ends)]


class SleeplessClock(ManualClock):
    """A call that waits holds up no other, as if each had a thread."""

    def sleep(self, seconds):
        pass


def replay(rules, calls):
    """Return each call's wait in milliseconds, or None where it was refused."""
    clock, now_ms, running, waits = SleeplessClock(), 0, {}, []
    with Limiter(rules=rules, clock=clock) as limiter:
        for at_ms, number, begins in events(calls):
            clock.advance((at_ms - now_ms) / 1000)
            now_ms = at_ms
            if begins:
                context, stack = contextvars.Context(), contextlib.ExitStack()
                running[number] = context, stack
                waits.append(context.run(_enter, limiter, calls[number], stack))
            else:
                context, stack = running.pop(number)
                context.run(stack.close)
    return waits


def _enter(limiter, call, stack):
    stack.enter_context(call_context(call.entrance, origin=call.origin))
    entry = limiter.entry(call.resource, call.count, call.args, priority=call.priority, inbound=call.inbound)
    try:
        stack.enter_context(entry)
    except Blocked:
        return None
    if call.fails:
        entry.fail()
    return entry.decision.wait * 1000
