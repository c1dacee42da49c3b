"""Turn a request into its checks: the one step that every HTTP front end shares."""

from collections.abc import Callable
from functools import partial

from token_server.engine.gate import Call
from token_server.engine.rulebook import Plan, Rulebook
from token_server.gateway.groups import group_matcher
from token_server.gateway.request import Request
from token_server.rules.enums import ResourceMode
from token_server.rules.models import GatewayFlowRule

# A route's name, then any other spellings by which a rule may name it. Empty if there is no route.
Route = tuple[str, ...]
FindPlans = Callable[[Rulebook, float], list[Plan]]

_new_call = tuple.__new__


def checks_for(
    request: Request, route: Route, origin: str | None, *, inbound: bool
) -> tuple[FindPlans, Call]:
    """Return how to find the plans of the request's route and API groups, and the call to put to them."""
    return partial(_plans, request, route), _new_call(Call, (1, (), origin, None, False, inbound, request))


def _plans(request: Request, route: Route, book: Rulebook, now: float) -> list[Plan]:
    index = book.index
    if len(route) > 1:
        route = (route[0], *[name for name in route[1:] if name in index.by_name])
    if not index.groups:
        return [book.plan(name, now) for name in route]
    matcher = group_matcher(index)
    groups = matcher.groups_of(request.path_readings())
    plans = [book.plan(name, now, None if name in route else _group_mode(book, name)) for name in groups]
    for name in route:
        if name not in groups:
            plans.append(book.plan(name, now, ResourceMode.ROUTE if name in matcher.names else None))
    return plans


def _group_mode(book: Rulebook, name: str) -> ResourceMode | None:
    """Rules of both modes show that a route has the group's name too. Otherwise all are the group's."""
    rules = book.index.by_name.get(name, ())
    if len(rules) > 1 and len({rule.resource_mode for rule in rules if type(rule) is GatewayFlowRule}) > 1:
        return ResourceMode.API_GROUP
    return None
