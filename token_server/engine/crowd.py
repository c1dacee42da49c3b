"""Calls for many different values of one limit, kept in columns.

No lease can help a value that is seldom seen, so each such call goes to Redis. In a crowd it gets there and back
with no counter, ask or decision of its own. If anything goes amiss, the crowd disperses into ordinary asks.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from token_server.engine.batch import Ask, Listener
from token_server.engine.counter import Counter
lazy from token_server.engine.meter import Meter
lazy from token_server.engine.table import Table

# For each call: the tokens left, which are negative if it was refused, and the packed state. Then when all
# those states are empty.
CrowdAnswer = tuple[list[int], list[bytes], float]


class Audience(NamedTuple):
    """Hears either a whole crowd's tickets with the tokens left for each, or one ticket with its decision."""

    hear_crowd: Callable[[Sequence[Any], Sequence[int]], None]
    hear_one: Listener


class Crowd:
    __slots__ = ("audience", "costs", "fields", "meter", "seats", "table", "tickets", "values")

    def __init__(self, meter: Meter, table: Table, audience: Audience, seats: int) -> None:
        self.meter = meter
        self.table = table
        self.audience = audience
        self.seats = seats  # How many more may join.
        self.fields: list[bytes] = []  # All different.
        self.values: list[bytes] = []
        self.costs: list[int] = []
        self.tickets: list[Any] = []

    def disperse(self) -> list[Ask]:
        meter, table, hear = self.meter, self.table, self.audience.hear_one
        return [
            Ask(((Counter(meter, table, field, value, False), cost),), False, [(hear, ticket)])
            for field, value, cost, ticket in zip(
                self.fields, self.values, self.costs, self.tickets, strict=True
            )
        ]

    def deliver(self, remainders: Sequence[int]) -> None:
        tally = self.meter.tally
        tally.admitted += len(remainders)
        if min(remainders) < 0:
            refused = [value for value, left in zip(self.values, remainders, strict=True) if left < 0]
            tally.admitted -= len(refused)
            tally.refused += len(refused)
            for value in refused:
                tally.note_refused(value, 1)
        self.audience.hear_crowd(self.tickets, remainders)
