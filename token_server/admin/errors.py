"""A request that the API turns down."""

from collections.abc import Sequence

from token_server.rules.errors import Fault

MAX_FAULTS = 200


class Refusal(Exception):
    def __init__(self, status: int, faults: str | Sequence[Fault], **details: object) -> None:
        self.status = status
        self.faults = [Fault(faults)] if isinstance(faults, str) else faults[:MAX_FAULTS]
        self.details = details
        super().__init__("\n".join(map(str, self.faults)))
