"""Turn a request into its checks: the one step that every HTTP front end shares."""

from collections.abc import Callable
from functools import partial

from token_server.engine.gate import Call
from token_server.engine.rulebook import Plan, Rulebook
from token_server.gateway.groups import group_matcher
from token_server.gateway.request import Request
from token_server.rules.enums import ResourceMode
from token_server.rules.models import GatewayFlowRule

FindPlans = Callable[[Rulebook, float], list[Plan]]


def checks_for(
    request: Request, route: str | None, origin: str | None, *, inbound: bool
) -> tuple[FindPlans, Call]:
    """Return how to find the plans of the request's route and API groups, and the call to put to them."""
    return partial(_plans, request, route), Call(1, (), origin, None, False, inbound, request)


def _plans(request: Request, route: str | None, book: Rulebook, now: float) -> list[Plan]:
    if not book.index.groups:
        return [book.plan(route, now)] if route else []
    matcher = group_matcher(book.index)
    groups = matcher.groups_of(request.path_readings())
    plans = [book.plan(name, now, None if name == route else _group_mode(book, name)) for name in groups]
    if route and route not in groups:
        plans.append(book.plan(route, now, ResourceMode.ROUTE if route in matcher.names else None))
    return plans


def _group_mode(book: Rulebook, name: str) -> ResourceMode | None:
    """Rules of both modes show that a route has the group's name too. Otherwise all are the group's."""
    rules = book.index.by_name.get(name, ())
    if len(rules) > 1 and len({rule.resource_mode for rule in rules if type(rule) is GatewayFlowRule}) > 1:
        return ResourceMode.API_GROUP
    return None
