"""The list of the API's endpoints, from which both its routes and its OpenAPI document are made."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, get_type_hints


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    handler: Callable[..., object]
    hints: dict[str, Any]  # Its arguments, and what it returns.
    writes: bool  # A dry run does not.


class Document(NamedTuple):
    """A version's normal form, as JSON."""

    version: int
    text: str


ENDPOINTS: list[Endpoint] = []


def endpoint[Handler: Callable[..., object]](
    method: str, path: str, *, writes: bool = False
) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        ENDPOINTS.append(Endpoint(method, path, handler, get_type_hints(handler), writes))
        return handler

    return register
