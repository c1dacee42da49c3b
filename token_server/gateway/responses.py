"""Say a decision in HTTP."""

import json
import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote

from token_server.engine.decision import Decision, Reason

MAX_POLICY_NAME = 100  # Characters. A proxy has little room for a check's headers.
MAX_HEADER_NUMBER = 10**15 - 1

_PLAIN_IN_A_HEADER = "".join(chr(code) for code in range(0x20, 0x7F) if chr(code) not in '"%\\')

# The caller may be anyone, so a refusal names its rule but shows none of the rule's lists or patterns.
_REFUSALS = {
    Reason.OVER_LIMIT: (429, "The request is over a limit."),
    Reason.STORE_DOWN: (429, "The request cannot be counted for now."),
    Reason.NOT_AUTHORIZED: (403, "The caller may not use this resource."),
    Reason.BREAKER_OPEN: (503, "This resource is failing, and its circuit breaker is open."),
    Reason.SYSTEM_OVERLOAD: (503, "The server is overloaded."),
}


class Response(NamedTuple):
    status: int
    headers: Sequence[tuple[str, str]] | Mapping[str, str] = ()
    body: bytes = b""

    def all_headers(self) -> list[tuple[str, str]]:
        headers = self.headers.items() if isinstance(self.headers, Mapping) else self.headers
        return [*headers, ("Content-Length", str(len(self.body)))]


def problem(status: int, detail: str, headers: Sequence[tuple[str, str]] = (), **members: object) -> Response:
    """An error in the form of RFC 9457."""
    fields = {"title": HTTPStatus(status).phrase, "status": status, "detail": detail, **members}
    body = json.dumps(fields).encode() + b"\n"
    return Response(status, [("Content-Type", "application/problem+json"), *headers], body)


def _status_of(decision: Decision) -> tuple[int, str]:
    """A refusal's status code, and a sentence for the caller."""
    is_system = decision.rule is not None and decision.rule.kind == "system"
    return _REFUSALS[Reason.SYSTEM_OVERLOAD if is_system else decision.reason]


def refusal(decision: Decision, status: int | None = None) -> Response:
    """The default answer to a refused request."""
    usual, detail = _status_of(decision)
    rule = decision.rule.name if decision.rule else None
    return problem(status or usual, detail, refusal_headers(decision), reason=decision.reason, rule=rule)


def refusal_headers(decision: Decision) -> list[tuple[str, str]]:
    """A caller who is not authorised gets none, as no wait would help."""
    if decision.reason is Reason.NOT_AUTHORIZED:
        return []
    seconds = max(1, math.ceil(decision.retry_after or decision.reset_after or 0))
    return [("Retry-After", str(seconds)), *rate_limit_headers(decision, seconds)]


def rate_limit_headers(decision: Decision, seconds: int) -> list[tuple[str, str]]:
    """The fields of the IETF's draft, for what remains over the next `seconds`."""
    name = _policy_name(decision.rule.name if decision.rule else "")
    remaining = min(max(0, decision.remaining or 0), MAX_HEADER_NUMBER)
    headers = [("RateLimit", f'"{name}";r={remaining};t={seconds}')]
    if decision.limit is not None:
        headers.append(("RateLimit-Policy", f'"{name}";q={min(decision.limit, MAX_HEADER_NUMBER)}'))
    return headers


@lru_cache(maxsize=1024)
def _policy_name(name: str) -> str:
    return quote(name[:MAX_POLICY_NAME], safe=_PLAIN_IN_A_HEADER, errors="replace")
