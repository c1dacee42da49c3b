"""Limit and protect the calls of an `httpx` client."""

import inspect
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any

import httpx

from token_server.integrations.outgoing import Handler, OutgoingCalls
from token_server.integrations.visit import FIRST_ERROR_STATUS, Visit
from token_server.limiter import Limiter
from token_server.limiter.blocked import Blocked

__all__ = ["AsyncLimiterTransport", "LimiterTransport"]

_FAILURES = (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError, httpx.ProxyError)


class LimiterTransport(httpx.BaseTransport):
    """Each call enters `scheme://host[:port]` and the same with its path, then goes through `transport`.

    `on_blocked` answers a refusal, and `fallback` an open breaker. Each is given the request, and the
    Blocked too if it has a parameter named `error`, and returns a response. With neither, Blocked is raised.
    """

    def __init__(
        self,
        limiter: Limiter,
        transport: httpx.BaseTransport | None = None,
        *,
        on_blocked: Handler | None = None,
        fallback: Handler | None = None,
    ) -> None:
        self._calls = OutgoingCalls(limiter, on_blocked, fallback)
        self._transport = transport or httpx.HTTPTransport()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        try:
            visit = self._calls.enter(str(request.url))
        except Blocked as blocked:
            answer: httpx.Response = self._calls.answer(blocked, request)
            return answer
        with _ending_on_error(visit):
            return _watched(self._transport.handle_request(request), visit)

    def close(self) -> None:
        self._transport.close()


class AsyncLimiterTransport(httpx.AsyncBaseTransport):
    """`LimiterTransport`, for `httpx.AsyncClient`. Its handlers may be async."""

    def __init__(
        self,
        limiter: Limiter,
        transport: httpx.AsyncBaseTransport | None = None,
        *,
        on_blocked: Handler | None = None,
        fallback: Handler | None = None,
    ) -> None:
        self._calls = OutgoingCalls(limiter, on_blocked, fallback)
        self._transport = transport or httpx.AsyncHTTPTransport()

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        try:
            visit = await self._calls.enter_async(str(request.url))
        except Blocked as blocked:
            result = self._calls.answer(blocked, request)
            answer: httpx.Response = await result if inspect.isawaitable(result) else result
            return answer
        with _ending_on_error(visit):
            return _watched(await self._transport.handle_async_request(request), visit)

    async def aclose(self) -> None:
        await self._transport.aclose()


@contextmanager
def _ending_on_error(visit: Visit) -> Iterator[None]:
    try:
        yield
    except GeneratorExit:  # The caller has read enough, and `close` follows.
        raise
    except BaseException as error:
        visit.end(isinstance(error, _FAILURES) or None)
        raise


def _watched(response: httpx.Response, visit: Visit) -> httpx.Response:
    if (failed := response.status_code >= FIRST_ERROR_STATUS) or response.is_closed:
        visit.end(failed)
    else:
        response.stream = _WatchedStream(response.stream, visit)
    return response


class _WatchedStream(httpx.SyncByteStream, httpx.AsyncByteStream):
    """A call lasts until its body is read or closed, and can still fail meanwhile."""

    def __init__(self, stream: Any, visit: Visit) -> None:
        self._stream = stream
        self._visit = visit

    def __iter__(self) -> Iterator[bytes]:
        with _ending_on_error(self._visit):
            yield from self._stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _ending_on_error(self._visit):
            async for chunk in self._stream:
                yield chunk

    def close(self) -> None:
        self._visit.end(False)
        self._stream.close()

    async def aclose(self) -> None:
        self._visit.end(False)
        await self._stream.aclose()
