"""A FastAPI dependency, for limits on a user whom only the application can identify."""

import inspect
import math
from collections.abc import AsyncIterator, Callable
from typing import Annotated, Any
from uuid import UUID

from fastapi import Depends, HTTPException, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException as AnyHTTPException
from starlette.requests import HTTPConnection

from token_server.engine.decision import Decision
from token_server.gateway.responses import rate_limit_headers, refusal
from token_server.integrations.visit import FIRST_ERROR_STATUS
from token_server.limiter import Limiter
from token_server.limiter.arguments import check_count, check_resource
from token_server.limiter.blocked import Blocked
from token_server.limiter.protect import parameters_of

__all__ = ["Refused", "limit"]

Dependency = Callable[..., Any]


class Refused(HTTPException):
    """An exception handler for this class replaces the default response."""

    def __init__(self, decision: Decision) -> None:
        self.decision = decision
        self.response = refusal(decision)
        headers = {
            name: value for name, value in dict(self.response.headers).items() if name != "Content-Type"
        }
        super().__init__(self.response.status, headers=headers)


def limit(
    limiter: Limiter, resource: str | Dependency, *, key: Dependency | None = None, cost: int | Dependency = 1
) -> Callable[..., AsyncIterator[Decision]]:
    """Make a dependency that enters `resource` for the length of the request, and gives the decision.

    `key` is the value that a `param-flow` rule with `paramIdx` 0 counts by. Each of `resource`, `key` and
    `cost` may be a dependency itself, or a function whose one plain parameter is the request.
    """
    if not callable(resource):
        check_resource(resource)
    if not callable(cost):
        check_count(cost)
    # Made here, as an error inside an annotation would be swallowed.
    gives_name, gives_value, gives_count = _provider(resource), _provider(key), _provider(cost)

    async def enter(
        request: HTTPConnection,
        response: Response,
        name: Annotated[str, gives_name],
        value: Annotated[object, gives_value],
        count: Annotated[int, gives_count],
    ) -> AsyncIterator[Decision]:
        try:
            check_count(count)
        except ValueError as error:  # It is likely to come from the request.
            raise HTTPException(400, str(error).replace("count", "the request's cost", 1)) from None
        args = () if key is None else (_counted_as(value),)
        entry = limiter.entry(name, count, args, ignore=(AnyHTTPException, RequestValidationError))
        try:
            async with entry:
                if (reset_after := entry.decision.reset_after) is not None:
                    response.headers.update(dict(rate_limit_headers(entry.decision, math.ceil(reset_after))))
                try:
                    yield entry.decision
                except AnyHTTPException as error:
                    if error.status_code >= FIRST_ERROR_STATUS and not isinstance(error, Refused):
                        entry.fail()
                    raise
        except Blocked as blocked:
            if blocked.decision is not entry.decision:
                raise
            # A dependency cannot answer by itself, and the application should need no set-up.
            request.scope.get("starlette.exception_handlers", ({},))[0].setdefault(Refused, _respond)
            raise Refused(blocked.decision) from None

    return enter


def _counted_as(key: object) -> object:
    if key is None:
        return ""  # Having no key is no free pass.
    # A user's record would be a new value with each request, and a tuple's parts would each be shared.
    if not isinstance(key, str | int | UUID):
        raise TypeError(
            f"key must give text, a whole number or a UUID, such as a user's id, and gave a {type(key).__name__}"
        )
    return key


def _provider(source: object) -> Any:
    async def constant() -> object:
        return source

    if not callable(source):
        return Depends(constant)
    if not _has_one_plain_parameter(source):
        return Depends(source)

    # FastAPI would take the parameter of `lambda request: ...` from the query, where callers can forge it.
    async def from_request(request: HTTPConnection) -> object:
        result = source(request)
        return await result if inspect.isawaitable(result) else result

    return Depends(from_request)


def _has_one_plain_parameter(function: Dependency) -> bool:
    match list(parameters_of(function).values()):
        case [only]:
            return only.annotation is only.empty and only.default is only.empty
    return False


async def _respond(_: HTTPConnection, error: Refused) -> Response:
    return Response(error.response.body, error.response.status, dict(error.response.headers))
