"""Wrap a function so that each call is an entry."""

import functools
import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import CoroutineType
from typing import Any

from token_server.engine.decision import Reason
from token_server.limiter.blocked import Blocked
from token_server.limiter.entry import Entry

Handler = Callable[..., Any]
Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Answer = Callable[[BaseException, Args, Kwargs], Any]


def default_resource(function: Callable[..., Any]) -> str:
    if not hasattr(function, "__qualname__"):
        raise ValueError(f"resource is needed, as {function!r} has no name")
    return f"{function.__module__}.{function.__qualname__}"


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """Its annotations may name what is defined later, or only for a type checker."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def wrap(
    function: Callable[..., Any],
    make_entry: Callable[[Args], Entry],
    on_blocked: Handler | None,
    fallback: Handler | None,
) -> Callable[..., Any]:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("a generator runs after its call has returned; use `limiter.entry` inside it")
    is_async = _is_async(function)
    if not is_async and any(map(_is_async, (on_blocked, fallback))):
        raise TypeError("on_blocked and fallback can be async only if the protected function is")
    parameters = parameters_of(function)
    arguments_of = _argument_reader(parameters.values())
    name_is_free = "error" not in parameters
    refused, failed = answerer(on_blocked, name_is_free), answerer(fallback, name_is_free)

    def answer_to(entry: Entry, error: BaseException) -> Answer | None:
        if isinstance(error, Blocked) and error.decision is entry.decision:
            return (failed or refused) if error.decision.reason is Reason.BREAKER_OPEN else refused
        return failed if hasattr(entry, "decision") and entry.is_error(error) else None

    def guarded(*args: Any, **kwargs: Any) -> Any:
        entry = make_entry(arguments_of(args, kwargs))
        try:
            with entry:
                result = function(*args, **kwargs)
        except Exception as error:
            if (answer := answer_to(entry, error)) is None:
                raise
            return answer(error, args, kwargs)
        if type(result) is CoroutineType:
            result.close()
            raise TypeError(
                f"{entry.resource} returns a coroutine, which would run unprotected; "
                "put `protect` directly on the `async def`"
            )
        return result

    async def guarded_async(*args: Any, **kwargs: Any) -> Any:
        entry = make_entry(arguments_of(args, kwargs))
        try:
            async with entry:
                return await function(*args, **kwargs)
        except Exception as error:
            if (answer := answer_to(entry, error)) is None:
                raise
            result = answer(error, args, kwargs)
            return await result if inspect.isawaitable(result) else result

    return functools.wraps(function)(guarded_async if is_async else guarded)


def _is_async(function: object) -> bool:
    return callable(function) and any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def answerer(handler: Handler | None, may_pass_error: bool = True) -> Answer | None:
    """A handler gets the call's own arguments, and the exception too if it has a parameter named `error`."""
    if handler is None:
        return None
    with suppress(ValueError):  # Some built-ins have no signature.
        if may_pass_error and "error" in parameters_of(handler):
            return lambda error, args, kwargs: handler(*args, **kwargs, error=error)
    return lambda _, args, kwargs: handler(*args, **kwargs)


def _argument_reader(parameters: Iterable[inspect.Parameter]) -> Callable[[Args, Kwargs], Args]:
    """Make the function that lines a call's arguments up in the order of the signature, for `paramIdx`."""
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    defaults = [(each.name, None if each.default is each.empty else each.default) for each in named]
    positional = sum(each.kind is not each.KEYWORD_ONLY for each in named)
    receiver = 1 if named and named[0].name in ("self", "cls") else 0  # As in Java, it is no argument.

    def arguments_of(args: Args, kwargs: Kwargs) -> Args:
        if rest := defaults[min(len(args), positional) :]:
            args = (*args, *[kwargs.get(name, default) for name, default in rest])
        return args[receiver:]

    return arguments_of
