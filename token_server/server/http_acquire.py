"""The JSON of `acquire`: its request and its answer."""

import json
from functools import lru_cache

from pydantic_core import from_json

from token_server.engine.decision import Decision
from token_server.engine.gate import Call
from token_server.gateway.responses import refusal_headers
from token_server.limiter.arguments import check_count, check_resource

FIELDS = ("resource", "count", "args", "origin")

_ROUND_UP = 0.000499  # To the millisecond: a caller who waits as long as it is told must not be early.


def read_call(body: bytes) -> tuple[str, Call]:
    """Raises ValueError, naming the field that is wrong. As in a rule, null means the default."""
    try:
        fields = from_json(body.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=False, cache_strings="keys")
    except ValueError as error:
        raise ValueError(f"the body is not valid JSON: {error}") from None
    if type(fields) is not dict:
        raise ValueError('the body must be a JSON object, such as {"resource": "orders"}')
    resource, count = fields.pop("resource", None), fields.pop("count", None)
    args, origin = fields.pop("args", None), fields.pop("origin", None)
    if fields:
        raise ValueError(f"{next(iter(fields))[:100]!r} is not a field; the fields are {', '.join(FIELDS)}")
    if resource is None:
        raise ValueError("resource is required")
    check_resource(resource)
    if count is not None:
        check_count(count)
    if args is not None:
        _check_args(args)
    if origin is not None and type(origin) is not str:
        raise ValueError("origin must be text")
    return resource, Call(count or 1, tuple(args or ()), origin)


def _check_args(args: object) -> None:
    if type(args) is not list:
        raise ValueError('args must be a list, such as ["user-7"]')
    for index, argument in enumerate(args):
        for value in argument if type(argument) is list else (argument,):
            if type(value) in (dict, list):
                raise ValueError(f"args[{index}] must be text, a number, a boolean, null, or a list of those")


def encode_decision(decision: Decision) -> bytes:
    """The whole reply. It is written out by hand, as `json.dumps` would cost more than the decision."""
    allowed, reason, rule, degraded, limit, remaining, retry_after, reset_after, wait = decision
    body = (
        f'{{"allowed":{"true" if allowed else "false"},"reason":"{reason!s}",'
        f'"rule":{"null" if rule is None else _rule_json(rule.kind, rule.name)},'
        f'"degraded":{"true" if degraded else "false"},'
        f'"limit":{"null" if limit is None else limit},'
        f'"remaining":{"null" if remaining is None else remaining},'
        f'"retry_after":{"null" if retry_after is None else format(retry_after + _ROUND_UP, ".3f")},'
        f'"reset_after":{"null" if reset_after is None else format(reset_after + _ROUND_UP, ".3f")},'
        f'"wait":{format(wait, ".3f") if wait else "0"}}}\n'
    )
    status, headers = "200 OK", ""
    if not allowed:
        status = "429 Too Many Requests"
        headers = "".join([f"{name}: {value}\r\n" for name, value in refusal_headers(decision)])
    return (
        f"HTTP/1.1 {status}\r\nContent-Type: application/json\r\n{headers}Content-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


@lru_cache(maxsize=4096)
def _rule_json(kind: str, name: str) -> str:
    return json.dumps({"kind": kind, "resource": name}, separators=(",", ":"))
