"""The library's public face."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Self, cast, overload

from token_server.engine.breaker import BreakerChange
from token_server.engine.decision import Decision
from token_server.limiter.arguments import (
    check_count,
    check_exception_types,
    check_resource,
    check_timeout,
    make_call,
)
from token_server.limiter.chain import origin_or_current
from token_server.limiter.entry import Entry, ExceptionTypes
from token_server.limiter.member import Location, Member, Rules
from token_server.limiter.passage import Passage
from token_server.limiter.protect import Handler, default_resource, wrap
from token_server.node.clock import Clock, ManualClock
from token_server.node.quotas import Quotas, Usage
from token_server.store.errors import StoreError
from token_server.store.versions import check_namespace


class Limiter:
    """Decides calls by a namespace's rules. Safe to share between threads, event loops and forked children.

    With no `redis` URL it counts in this process. `rules` are this process's own: a path, a source URL, a
    dict keyed by kind, typed rules, or a list of paths, URLs and rules. They are never published, and rules
    stored in Redis for the same resource replace them.
    """

    def __init__(
        self,
        redis: str | None = None,
        *,
        namespace: str = "default",
        rules: Rules | None = None,
        redis_timeout_ms: float = 100,
        state_dir: Location | None = None,
        clock: ManualClock | None = None,
    ) -> None:
        if not 0 < redis_timeout_ms < math.inf:
            raise ValueError(f"redis_timeout_ms must be above 0, and is {redis_timeout_ms!r}")
        if clock is not None and redis is not None:
            raise ValueError("clock cannot be used with Redis, which counts by its own")
        self.namespace = check_namespace(namespace)
        self._clock = clock or Clock()
        self._member = Member(redis, namespace, rules, redis_timeout_ms / 1000, state_dir, self._clock)
        self.passage = Passage(self._member)  # For integrations.
        self._ask_simply = self.passage.ask_simply
        weakref.finalize(self.passage, self._member.orphan).atexit = False

    def acquire(
        self,
        resource: str,
        count: int = 1,
        args: Sequence[object] = (),
        origin: str | None = None,
        *,
        priority: bool = False,
        timeout: float | None = None,
    ) -> Decision:
        """Ask for `count` tokens, waiting up to `timeout` seconds for them to become free or for a paced turn.

        This is a one-shot check: it holds no concurrency slot and tells no breaker how the call went.
        """
        answer = None if priority or timeout is not None else self._ask_simply(resource, count, args)
        if answer is not None:
            return answer if isinstance(answer, tuple) else self.passage.wait(answer)
        call, deadline = make_call(resource, count, args, origin, priority, False), self._deadline(timeout)
        while True:
            decision, _ = self.passage.admit(resource, call, False, deadline)
            if deadline is None or (pause := self._pause_before_retry(decision, deadline)) is None:
                return decision
            self._clock.sleep(pause)

    async def acquire_async(
        self,
        resource: str,
        count: int = 1,
        args: Sequence[object] = (),
        origin: str | None = None,
        *,
        priority: bool = False,
        timeout: float | None = None,
    ) -> Decision:
        """`acquire`, for asyncio or trio."""
        answer = None if priority or timeout is not None else self._ask_simply(resource, count, args)
        if answer is not None:
            return answer if isinstance(answer, tuple) else await self.passage.wait_async(answer)
        call, deadline = make_call(resource, count, args, origin, priority, False), self._deadline(timeout)
        while True:
            decision, _ = await self.passage.admit_async(resource, call, False, deadline)
            if deadline is None or (pause := self._pause_before_retry(decision, deadline)) is None:
                return decision
            await self._clock.sleep_async(pause)

    def _deadline(self, timeout: float | None) -> float | None:
        if timeout is None:
            return None
        check_timeout(timeout)
        return self._clock.now() + timeout

    def _pause_before_retry(self, decision: Decision, deadline: float) -> float | None:
        pause = decision.retry_after
        return None if pause is None or self._clock.now() + pause > deadline + 1e-6 else pause

    def entry(
        self,
        resource: str,
        count: int = 1,
        args: Sequence[object] = (),
        origin: str | None = None,
        *,
        priority: bool = False,
        inbound: bool = False,
        errors: ExceptionTypes = Exception,
        ignore: ExceptionTypes = (),
    ) -> Entry:
        """Guard a block, with `with` or `async with`. Raises Blocked if it is refused.

        An exception counts as an error for breakers if it is one of `errors` and none of `ignore`.
        System rules guard only `inbound` entries.
        """
        if errors is not Exception or ignore:
            check_exception_types(errors, ignore)
        call = make_call(resource, count, args, origin, priority, inbound)
        return Entry(self.passage, resource, resource, call, errors, ignore)

    @overload
    def protect[Function: Callable[..., Any]](self, resource: Function, /) -> Function: ...

    @overload
    def protect[Function: Callable[..., Any]](
        self,
        resource: str | None = None,
        *,
        count: int = 1,
        origin: str | None = None,
        priority: bool = False,
        inbound: bool = False,
        on_blocked: Handler | None = None,
        fallback: Handler | None = None,
        errors: ExceptionTypes = Exception,
        ignore: ExceptionTypes = (),
    ) -> Callable[[Function], Function]: ...

    def protect(
        self,
        resource: str | Callable[..., Any] | None = None,
        *,
        count: int = 1,
        origin: str | None = None,
        priority: bool = False,
        inbound: bool = False,
        on_blocked: Handler | None = None,
        fallback: Handler | None = None,
        errors: ExceptionTypes = Exception,
        ignore: ExceptionTypes = (),
    ) -> Callable[..., Any]:
        """Make each call of a function an entry, by default of the resource `module.function`.

        `on_blocked` answers a refusal. `fallback` answers an open breaker, or an exception that counts
        as an error. Both are called with the function's own arguments.
        """
        check_count(count)
        check_exception_types(errors, ignore)

        def decorate[Function: Callable[..., Any]](function: Function) -> Function:
            if isinstance(function, staticmethod | classmethod):
                return cast(Function, type(function)(decorate(cast(Function, function.__func__))))
            name = default_resource(function) if resource is None or callable(resource) else resource
            check_resource(name)

            def make_entry(args: Sequence[object]) -> Entry:
                call = make_call(name, count, args, origin, priority, inbound)
                return Entry(self.passage, name, name, call, errors, ignore)

            return cast(Function, wrap(function, make_entry, on_blocked, fallback))

        return decorate(resource) if callable(resource) else decorate

    def on_breaker_change[Listener: Callable[[BreakerChange], object]](self, listener: Listener) -> Listener:
        """Call `listener` whenever one of this process's breakers opens, probes or closes."""
        self.passage.breaker_listeners.append(listener)
        return listener

    def usage(self, resource: str, value: object = None, *, origin: str | None = None) -> list[Usage]:
        """What is used of each of the resource's limits, or with a `value`, of its per-value limits."""
        return self._quotas(resource).usage(resource, value, origin_or_current(origin))

    def refund(
        self, resource: str, count: int = 1, value: object = None, *, origin: str | None = None
    ) -> None:
        """Give `count` tokens back to the limits that `usage` shows. Usage never goes below 0."""
        check_count(count)
        self._quotas(resource).refund(resource, count, value, origin_or_current(origin))

    def reset(self, resource: str, value: object = None, *, origin: str | None = None) -> None:
        """Forget the usage of one value, or with none, of the resource and all its values."""
        self._quotas(resource).reset(resource, value, origin_or_current(origin))

    def _quotas(self, resource: str) -> Quotas:
        check_resource(resource)
        self.passage.wait_until_awake()
        if self._member.lacks_stored_rules():
            raise StoreError(
                "Redis has been away since the start, so the stored rules and their usage are unknown"
            )
        return Quotas(self._member.node, self.namespace)

    def close(self) -> None:
        """Return unspent leases and leave the cluster."""
        self._member.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
