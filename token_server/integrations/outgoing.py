"""What the HTTP clients share: the resources that a URL enters, and who answers a refusal."""

from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from token_server.engine.decision import Decision, Reason
from token_server.engine.gate import Call
from token_server.engine.rulebook import Plan, Rulebook
from token_server.gateway.paths import normalise
from token_server.integrations.visit import Visit
from token_server.limiter import Limiter
from token_server.limiter.arguments import make_call
from token_server.limiter.blocked import Blocked
from token_server.limiter.passage import Target
from token_server.limiter.protect import answerer

Handler = Callable[..., Any]

_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def resources_of(url: str) -> tuple[str, str]:
    """`scheme://host[:port]`, and the same with the path. Neither holds credentials or the query."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2].lower().removesuffix(_DEFAULT_PORTS.get(parts.scheme, ""))
    service = f"{parts.scheme}://{host}"
    return service, service + normalise(unquote(parts.path))


class OutgoingCalls:
    """`enter` and `enter_async` raise Blocked, which `answer` may turn into a response."""

    def __init__(self, limiter: Limiter, on_blocked: Handler | None, fallback: Handler | None) -> None:
        self._passage = limiter.passage
        self._on_blocked = answerer(on_blocked)
        self._fallback = answerer(fallback or on_blocked)

    def enter(self, url: str) -> Visit:
        resources = resources_of(url)
        decision, admission = self._passage.admit(*_checks(resources), True)
        _require(decision, resources)
        return Visit(self._passage, admission)

    async def enter_async(self, url: str) -> Visit:
        resources = resources_of(url)
        decision, admission = await self._passage.admit_async(*_checks(resources), True)
        _require(decision, resources)
        return Visit(self._passage, admission)

    def answer(self, blocked: Blocked, request: object) -> Any:
        handler = self._fallback if blocked.decision.reason is Reason.BREAKER_OPEN else self._on_blocked
        if handler is None:
            raise blocked
        return handler(blocked, (request,), {})


def _checks(resources: tuple[str, str]) -> tuple[Target, Call]:
    return partial(_plans, *resources), make_call(resources[0], 1, (), None, False, False)


def _plans(service: str, endpoint: str, book: Rulebook, now: float) -> tuple[Plan, Plan]:
    return book.plan(service, now), book.plan(endpoint, now)


def _require(decision: Decision, resources: tuple[str, str]) -> None:
    if not decision.allowed:
        service, endpoint = resources
        raise Blocked(service if decision.rule and decision.rule.name == service else endpoint, decision)
