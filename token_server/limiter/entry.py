"""A call that is watched from its start to its end: `with` or `async with`."""

from types import TracebackType
from typing import Self

from token_server.engine.admission import Admission
from token_server.engine.decision import Decision
from token_server.engine.gate import Call
from token_server.limiter import chain
from token_server.limiter.blocked import Blocked
from token_server.limiter.passage import Passage, Target
from token_server.store.exchange import Question

ExceptionTypes = type[BaseException] | tuple[type[BaseException], ...]


class Entry:
    """Entering raises Blocked if the call is refused."""

    __slots__ = (
        "_admission",
        "_call",
        "_errors",
        "_failed",
        "_frame",
        "_ignore",
        "_passage",
        "_target",
        "decision",
        "resource",
    )

    decision: Decision

    def __init__(
        self,
        passage: Passage,
        resource: str,
        target: Target,
        call: Call,
        errors: ExceptionTypes = Exception,
        ignore: ExceptionTypes = (),
    ) -> None:
        self.resource = resource
        self._passage = passage
        self._target = target
        self._call = call
        self._errors = errors
        self._ignore = ignore
        self._failed = False
        self._frame: chain.Frame | None = None

    def fail(self) -> None:
        """Count the call as an error for circuit breakers, though it raises nothing."""
        self._failed = True

    def is_error(self, error: BaseException, in_listed_group: bool = False) -> bool:
        """A refusal further down the chain is not a fault of this resource."""
        if isinstance(error, (Blocked, self._ignore)):
            return False
        is_listed = in_listed_group or isinstance(error, self._errors)
        if isinstance(error, BaseExceptionGroup):
            return any(self.is_error(member, is_listed) for member in error.exceptions)
        return is_listed

    def __enter__(self) -> Self:
        if (answer := self._ask_simply()) is None:
            return self._open(*self._passage.admit(self._target, self._call, True))
        return self._open(answer if isinstance(answer, tuple) else self._passage.wait(answer), None)

    async def __aenter__(self) -> Self:
        if (answer := self._ask_simply()) is None:
            return self._open(*await self._passage.admit_async(self._target, self._call, True))
        decision = answer if isinstance(answer, tuple) else await self._passage.wait_async(answer)
        return self._open(decision, None)

    def _ask_simply(self) -> Decision | Question | None:
        if self._frame is not None:
            raise RuntimeError("an entry stands for one call; call limiter.entry again for another")
        count, args, _, _, priority, inbound, _ = self._call
        if priority or inbound or self._target is not self.resource:
            return None
        return self._passage.ask_simply(self.resource, count, args)

    def _open(self, decision: Decision, admission: Admission | None) -> Self:
        self.decision = decision
        if not decision.allowed:
            raise Blocked(self.resource, decision)
        self._admission = admission
        self._frame = chain.Frame(self._call.entrance or self.resource, self._call.origin)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        if self._admission is not None:
            failed: bool | None = self._failed or (error is not None and self.is_error(error))
            if error is not None and not failed and not isinstance(error, Exception):
                failed = None  # Cancelled.
            self._passage.finish(self._admission, failed)
        if self._frame is not None:
            self._frame.leave()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, traceback)
