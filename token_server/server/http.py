"""Decisions over HTTP: `acquire`, and the forward-auth check for proxies."""

import logging
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from weakref import WeakSet

from token_server.engine.admission import Admission
from token_server.engine.decision import Decision
from token_server.engine.gate import Call
from token_server.engine.rulebook import Plan, Rulebook
from token_server.gateway.checks import checks_for
from token_server.gateway.forwarded import ForwardedRequest
from token_server.gateway.proxies import LOOPBACK, TrustedProxies
from token_server.gateway.request import Uncountable
from token_server.gateway.responses import Response, problem, refusal
from token_server.node.node import Node
from token_server.rules.values import printable
from token_server.server.connection import Connection, Session
from token_server.server.http_acquire import encode_decision, read_call
from token_server.server.http_endpoints import Endpoint, read_endpoint
from token_server.server.http_session import HttpSession, Message, Turn, encode
from token_server.server.pump import Pump

log = logging.getLogger("token_server")

# Clients repeat their targets and bodies, so short ones are read once.
MAX_REMEMBERED, MAX_REMEMBERED_BYTES = 4096, 256
MAX_WARNINGS = 1000
FEW_VALUES = 16

_NO_ENDPOINT = encode(
    problem(404, "use /v1/namespaces/{namespace}/ and then acquire, gateway or gateway/routes/{route}")
)
_ONLY_POST = encode(problem(405, "acquire takes POST", [("Allow", "POST")]))
_PASS = encode(Response(200))

Encoder = Callable[[Decision], bytes]


class HttpService:
    """Raises ValueError for a bad network in `trusted_proxies`. With none, loopback is trusted."""

    def __init__(self, node: Node, pump: Pump, trusted_proxies: Sequence[str]) -> None:
        self._node = node
        self._pump = pump
        self._proxies = TrustedProxies(trusted_proxies) or TrustedProxies(LOOPBACK)
        self._known_endpoint = lru_cache(MAX_REMEMBERED)(read_endpoint)
        self._known_call = lru_cache(MAX_REMEMBERED)(read_call)
        self._reviewed: WeakSet[Plan] = WeakSet()
        self._warnings: set[str] = set()

    def open_session(self, connection: Connection) -> Session:
        return HttpSession(connection, self._handle, self._node.clock.now())

    def _handle(self, session: HttpSession, message: Message, now: float) -> bytes | None:
        method, target, _, body = message
        try:
            read = self._known_endpoint if len(target) <= MAX_REMEMBERED_BYTES else read_endpoint
            if (endpoint := read(target)) is None:
                return _NO_ENDPOINT
            if not endpoint.is_acquire and not self._proxies.trusts(session.peer):
                return self._refuse_peer(session.peer)
            if (book := self._node.books.get(endpoint.namespace)) is None:
                return encode(problem(404, f"there is no namespace {endpoint.namespace!r}; push rules to it"))
            if book.index.system and book.system_plan not in self._reviewed:
                self._review(book, book.system_plan)
            if not endpoint.is_acquire:
                try:
                    return self._check_gateway(session, endpoint, message, book, now)
                except Uncountable as error:  # nginx would turn a 400 into a 500, at any caller's wish.
                    return encode(problem(endpoint.deny_status or 400, str(error)))
            if method != b"POST":
                return _ONLY_POST
            return self._acquire(session, body, book, now)
        except ValueError as error:
            return encode(problem(400, str(error)))

    def _acquire(self, session: HttpSession, body: bytes, book: Rulebook, now: float) -> bytes | None:
        read = self._known_call if len(body) <= MAX_REMEMBERED_BYTES else read_call
        resource, call = read(body)
        plan = book.plans.get(resource) or book.plan(resource, now)
        gate = plan.only_gate
        if gate is None or (counter := gate.single or gate.counter_of(call.args, now)) is None:
            weight = max(1, sum(len(each) for each in call.args if type(each) is list))
            if weight > FEW_VALUES:
                session.read_less()
            return self._decide(session, book, (plan,), call, encode_decision, now, weight)
        if (decision := counter.decide(call.cost, now)) is not None:
            return encode_decision(decision)
        book.engine.ask(counter, call.cost, False, _answer_acquire, (session, session.defer()))
        return None

    def _refuse_peer(self, peer: str) -> bytes:
        cause = f"{peer} is not a trusted proxy; to let it make gateway checks, name it in --trusted-proxies"
        self._warn_once(cause)
        return encode(problem(403, cause))

    def _check_gateway(
        self, session: HttpSession, endpoint: Endpoint, message: Message, book: Rulebook, now: float
    ) -> bytes | None:
        if endpoint.callers_target is None:
            request = ForwardedRequest.from_headers(message.headers, session.peer, self._proxies)
        else:
            request = ForwardedRequest(endpoint.callers_target, message.headers, session.peer, self._proxies)
        origin = request.header(endpoint.origin_header) if endpoint.origin_header else None
        # System rules guard the process that serves a request, and that is not this one.
        find_plans, call = checks_for(request, endpoint.route, origin, inbound=False)
        encoder = partial(_encode_verdict, endpoint.deny_status)
        return self._decide(session, book, find_plans(book, now), call, encoder, now)

    def _decide(
        self,
        session: HttpSession,
        book: Rulebook,
        plans: Sequence[Plan],
        call: Call,
        encoder: Encoder,
        now: float,
        weight: int = 1,
    ) -> bytes | None:
        for plan in plans:
            if plan.only_gate is None and plan not in self._reviewed:
                self._review(book, plan)
        admission = Admission(book, False)
        admission.begin(plans, call, now)
        if (decision := admission.decision) is None:
            admission.wake = partial(self._hear, session, session.defer(weight), encoder)
        elif decision.wait:
            self._hear(session, session.defer(), encoder, decision)
        else:
            return encoder(decision)
        return None

    def _hear(self, session: HttpSession, turn: Turn, encoder: Encoder, decision: Decision) -> None:
        if decision.wait:
            session.hold_open(self._node.clock.now() + decision.wait)
            self._pump.call_later(decision.wait, partial(session.finish, turn, encoder(decision)))
        else:
            session.finish(turn, encoder(decision))

    def _review(self, book: Rulebook, plan: Plan) -> None:
        self._reviewed.add(plan)
        name = book.namespace.name
        for rule, cause in _idle_rules(book, plan):
            self._warn_once(f"In namespace {name}, {rule} does not apply to HTTP checks, which {cause}")

    def _warn_once(self, text: str) -> None:
        if text not in self._warnings and len(self._warnings) < MAX_WARNINGS:
            self._warnings.add(text)
            log.warning("%s", printable(text))


def _idle_rules(book: Rulebook, plan: Plan) -> Iterator[tuple[str, str]]:
    """The rules that a one-shot check cannot apply, and why."""
    if plan is book.system_plan:
        yield "a system rule", "are not made in the process that serves the request"
        return
    for breaker in plan.breakers:
        yield f"the degrade rule (circuit breaker) for {breaker.rule.name}", "cannot see a call's outcome"
    for gate in plan.gates:
        if gate.meter.counts_slots:
            rule = gate.limit.rule
            yield f"the {rule.kind} concurrency rule for {rule.name}", "cannot hold a slot"


def _answer_acquire(ticket: tuple[HttpSession, Turn], decision: Decision) -> None:
    session, turn = ticket
    session.finish(turn, encode_decision(decision))


def _encode_verdict(deny_status: int | None, decision: Decision) -> bytes:
    return _PASS if decision.allowed else encode(refusal(decision, deny_status))
