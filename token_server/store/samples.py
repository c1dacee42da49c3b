"""What one node decided in a span of whole seconds, as it travels to the console."""

import zlib
from typing import NamedTuple

import msgpack

REPORT_FORMAT = 1  # In the keys' names, so that releases which differ in it ignore each other's reports.
WINDOW_SECONDS = 300
KEPT_SECONDS = WINDOW_SECONDS + 10


class Label(NamedTuple):
    """Which rule some figures belong to. It stays the same when the rule's count is edited."""

    kind: str
    resource: str
    counter: str  # The start of the counter's identity; empty for a rule that has none.
    shadow: bool


class Counts(NamedTuple):
    """Of one namespace."""

    rules: list[tuple[Label, int, int]]  # Admitted and refused.
    values: list[tuple[Label, str, bool, int]]  # The value, whether that is a mask, and its refusals.


class Sample(NamedTuple):
    node: str
    number: int  # Rises by one each time, so that a sample which is sent twice counts once.
    first_second: int
    last_second: int
    body: bytes

    @staticmethod
    def body_of(counts: dict[str, Counts]) -> bytes:
        return zlib.compress(pack(counts), 1)

    def counts(self) -> dict[str, Counts]:
        """Labels come back as plain tuples."""
        unpacked = msgpack.unpackb(zlib.decompress(self.body), use_list=False)
        return {namespace: Counts(*counts) for namespace, counts in unpacked.items()}


def pack(data: object) -> bytes:
    packed: bytes = msgpack.packb(data, unicode_errors="replace")
    return packed
