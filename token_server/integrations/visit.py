"""An admitted call that ends with its response, rather than with a block of code."""

from token_server.engine.admission import Admission
from token_server.limiter.passage import Passage

FIRST_ERROR_STATUS = 500


class Visit:
    __slots__ = ("_admission", "_passage")

    def __init__(self, passage: Passage, admission: Admission) -> None:
        self._passage = passage
        self._admission: Admission | None = admission

    def end(self, failed: bool | None) -> None:
        """Only the first end counts. `failed` is None if the call says nothing of its resource's health."""
        admission, self._admission = self._admission, None
        if admission is not None:
            self._passage.finish(admission, failed)

    def __del__(self) -> None:
        self.end(None)  # A response that nobody closed must not keep its slot.
