"""`token-server usage` and `reset`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from token_server.cli.options import Json, Namespace, Redis, mistaken_option, option
from token_server.node.clock import Clock
from token_server.node.node import Node
from token_server.node.quotas import Quotas
from token_server.rules.describe import describe
from token_server.rules.normal_form import to_fields
from token_server.rules.values import printable
from token_server.store.versions import check_namespace

TIMEOUT = 10.0

Value = Annotated[str | None, option("value", "One value of the resource's per-value rules.")]
Origin = Annotated[str | None, option("origin", "Only the rules that apply to this caller.")]
NotServer = Annotated[
    str | None,
    mistaken_option("server", "this command asks Redis, not a server; give --redis URL, or use the console"),
]


def usage(
    resource: str,
    value: Value = None,
    origin: Origin = None,
    as_json: Json = False,
    redis: Redis = None,
    namespace: Namespace = "default",
    server: NotServer = None,
) -> None:
    """Show what is used of a resource's cluster-wide limits."""
    with _quotas(redis, namespace, resource) as quotas:
        usages = quotas.usage(resource, value, origin)
    if not usages:
        advice = "give --value for a per-value rule" if value is None else "it has no per-value rule"
        raise ValueError(f"{resource!r} has no quota to show; {advice}")
    if as_json:
        print(json.dumps([each._asdict() | {"rule": to_fields(each.rule)} for each in usages], indent=2))
        return
    for each in usages:
        resets = f", all free in {each.reset_after:.0f} s" if each.reset_after else ""
        print(f"{describe(each.rule)}\n  {each.used} of {each.limit} used, {each.remaining} left{resets}")


def reset(
    resource: str,
    value: Value = None,
    origin: Origin = None,
    redis: Redis = None,
    namespace: Namespace = "default",
    server: NotServer = None,
) -> None:
    """Forget the usage of one value, or of a resource and all its values."""
    with _quotas(redis, namespace, resource) as quotas:
        quotas.reset(resource, value, origin)
    print(f"Reset {'that value of ' if value is not None else ''}{printable(resource)}")


@contextmanager
def _quotas(redis: str | None, namespace: str, resource: str) -> Iterator[Quotas]:
    if redis is None:
        raise ValueError(
            "give --redis URL: without Redis, usage is only in the memory of the process that counts it"
        )
    node = Node(redis, namespace=None, timeout=TIMEOUT, state_dir=None, clock=Clock())
    try:
        node.visit(check_namespace(namespace))
        if namespace not in node.books or not node.books[namespace].index.matching(resource):
            raise ValueError(
                f"namespace {namespace} has no stored cluster-wide rule for {resource!r}; "
                "for a rule that a program holds as its own, use its limiter's `usage` or `reset`"
            )
        yield Quotas(node, namespace)
    finally:
        node.close()
