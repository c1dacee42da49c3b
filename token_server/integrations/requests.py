"""Limit and protect the calls of a `requests` session."""

import io
import sys
import weakref
from typing import Any

import requests
import urllib3
from requests.adapters import HTTPAdapter

from token_server.integrations.outgoing import Handler, OutgoingCalls
from token_server.integrations.visit import FIRST_ERROR_STATUS, Visit
from token_server.limiter import Limiter
from token_server.limiter.blocked import Blocked

__all__ = ["LimiterAdapter", "make_response"]

_FAILURES = (requests.ConnectionError, requests.Timeout, requests.exceptions.RetryError)


class LimiterAdapter(HTTPAdapter):
    """Each call enters `scheme://host[:port]` and the same with its path. Other options are HTTPAdapter's.

    `on_blocked` answers a refusal, and `fallback` an open breaker. Each is given the request, and the
    Blocked too if it has a parameter named `error`, and returns a response. With neither, Blocked is raised.
    """

    def __init__(
        self,
        limiter: Limiter,
        *,
        on_blocked: Handler | None = None,
        fallback: Handler | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._calls = OutgoingCalls(limiter, on_blocked, fallback)

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        try:
            visit = self._calls.enter(request.url or "")
        except Blocked as blocked:
            answer: requests.Response = self._calls.answer(blocked, request)
            answer.request, answer.url = request, answer.url or request.url or ""
            return answer
        try:
            response = super().send(request, *args, **options)
        except BaseException as error:
            visit.end(isinstance(error, _FAILURES) or None)
            raise
        if response.status_code >= FIRST_ERROR_STATUS:
            visit.end(True)
        else:
            _end_with_body(response.raw, visit)
        return response


def _end_with_body(body: Any, visit: Visit) -> None:
    """urllib3 releases the connection when the body is read or closed, or while it raises an error."""
    # Weakly, or a response that is dropped unread would keep its slot until the next full collection.
    release, earlier = weakref.WeakMethod(body.release_conn), sys.exception()

    def release_conn() -> None:
        error = sys.exception()
        visit.end(error is not earlier and isinstance(error, urllib3.exceptions.HTTPError))
        if method := release():
            method()

    body.release_conn = release_conn


def make_response(status: int, body: bytes = b"", headers: dict[str, str] | None = None) -> requests.Response:
    """A response for `on_blocked` or `fallback` to return, as `requests` offers no way to make one."""
    response = requests.Response()
    response.status_code, response.raw = status, io.BytesIO(body)
    response.headers.update(headers or {})
    return response
