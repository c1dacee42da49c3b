"""Check a call's arguments, and complete it from the call chain."""

from collections.abc import Sequence

from token_server.engine.gate import Call
from token_server.limiter import chain
from token_server.rules.compile import MAX_TOKENS

_new_call = tuple.__new__


def check_resource(resource: str) -> None:
    if not isinstance(resource, str) or not resource or resource.isspace():
        raise ValueError(f"resource must be a name that is not empty, and is {resource!r}")


def check_count(count: int) -> None:
    if not isinstance(count, int) or isinstance(count, bool) or not 0 < count <= MAX_TOKENS:
        raise ValueError(f"count must be a whole number from 1 to {MAX_TOKENS:.0e}, and is {count!r}")


def make_call(
    resource: str, count: int, args: Sequence[object], origin: str | None, priority: bool, inbound: bool
) -> Call:
    check_resource(resource)
    if count != 1 or type(count) is not int:
        check_count(count)
    if not isinstance(args, tuple | list):
        raise ValueError(f"args must be a tuple or a list, such as (user,), and is a {type(args).__name__}")
    if origin is not None and not isinstance(origin, str):
        raise ValueError(f"origin must be text, and is a {type(origin).__name__}")
    if (outer := chain.current()) is None:
        return _new_call(Call, (count, args, origin, None, priority, inbound, None))
    origin = outer.origin if origin is None else origin
    return _new_call(Call, (count, args, origin, outer.entrance, priority, inbound, None))


def check_timeout(timeout: float) -> None:
    if not isinstance(timeout, int | float) or not timeout >= 0:
        raise ValueError(f"timeout must be a number of seconds that is not negative, and is {timeout!r}")


def check_exception_types(errors: object, ignore: object) -> None:
    for name, types in (("errors", errors), ("ignore", ignore)):
        for each in types if isinstance(types, tuple) else (types,):
            if not (isinstance(each, type) and issubclass(each, BaseException)):
                raise ValueError(f"{name} must be an exception class or a tuple of them, and is {types!r}")
