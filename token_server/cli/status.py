"""`token-server status`."""

import json
from collections.abc import Iterator, Sequence
from typing import Annotated

from token_server.cli.options import Json, StateDir, mistaken_option, option
from token_server.cli.remote import AdminToken, Remote, Server, namespace_path
from token_server.rules.values import printable
from token_server.store.versions import check_namespace
lazy from token_server.admin.shapes import ClusterView, Figures, NodeView

DEFAULT_SERVER = "http://127.0.0.1:18732"
MAX_NAMESPACES = 10
MAX_RESOURCES = 10
MAX_VERSIONS = 3

OnlyNamespace = Annotated[
    str | None, option("namespace", "Whose figures to show; by default the busiest ten.")
]
NotRedis = Annotated[
    str | None,
    mistaken_option(
        "redis", f"status asks a server, not Redis; give --server its admin port, such as {DEFAULT_SERVER}"
    ),
]


def status(
    server: Server = DEFAULT_SERVER,
    admin_token: AdminToken = None,
    namespace: OnlyNamespace = None,
    as_json: Json = False,
    state_dir: StateDir = None,
    redis: NotRedis = None,
) -> None:
    """Show the cluster's nodes, live figures and problems."""
    remote = Remote(server or DEFAULT_SERVER, admin_token, state_dir)
    cluster: ClusterView = remote.get("/v1/cluster")
    busiest = sorted(
        cluster["namespaces"], key=lambda each: -each["admittedPerSecond"] - each["refusedPerSecond"]
    )
    names = [check_namespace(namespace)] if namespace else [each["name"] for each in busiest[:MAX_NAMESPACES]]
    figures = {name: remote.get(f"{namespace_path(name)}/figures", limit=MAX_RESOURCES) for name in names}
    if as_json:
        print(json.dumps({**cluster, "figures": figures}, indent=2))
    else:
        print("\n".join(map(printable, _lines(remote.url, cluster, figures))))


def _lines(url: str, cluster: ClusterView, figures: dict[str, Figures]) -> Iterator[str]:
    redis = cluster["redis"]
    store = f"Redis at {redis['name']}" if redis else "its own memory"
    yield f"{url} counts in {store}" + (", which it cannot reach" if redis and not redis["reachable"] else "")
    yield ""
    yield from _table(
        ("Node", "Kind", "Mode", "Connections", "Rule versions"), list(map(_node, cluster["nodes"]))
    )
    known = [each["name"] for each in cluster["namespaces"]]
    for name, of_namespace in figures.items():
        yield ""
        if name in known:
            yield from _figures(name, of_namespace)
        else:
            yield f"Namespace {name} is unknown here; these are known: {', '.join(known)}"
    yield ""
    yield "Problems" if cluster["problems"] else "No problems"
    for problem in cluster["problems"]:
        yield f"  {problem['severity']}: {problem['summary']}"
        yield f"    Fix: {problem['fix']}"


def _node(node: NodeView) -> Sequence[str]:
    versions = [f"{name} {number or 'none'}" for name, number in sorted(node["versions"].items())]
    more = " and more" if len(versions) > MAX_VERSIONS else ""
    connections = f"{node['connections']:,}" if node["kind"] == "server" else ""
    name = f"{node['host']} (pid {node['pid']})"
    return name, node["kind"], node["mode"], connections, ", ".join(versions[:MAX_VERSIONS]) + more or "none"


def _figures(namespace: str, figures: Figures) -> Iterator[str]:
    span = f"the last {figures['seconds'] // 60} minutes"
    if not figures["resources"]:
        yield f"Namespace {namespace}: no decisions in {span}"
        return
    totals = figures["totals"]
    yield f"Namespace {namespace}: {totals['admitted']:,} admitted and {totals['refused']:,} refused in {span}"
    rows = [
        (
            each["resource"],
            *map(_rate, (each["admittedPerSecond"], each["refusedPerSecond"], each["limitPerSecond"])),
            *(f"{count:,}" for count in (each["admitted"], each["refused"], each["shadowRefused"])),
        )
        for each in figures["resources"]
    ]
    headings = ("Resource", "Admitted/s", "Refused/s", "Limit/s", "Admitted", "Refused", "Shadow-refused")
    yield from _table(headings, rows)
    if (more := figures["totalResources"] - len(rows)) > 0:
        yield f"and {more:,} more"
    for breaker in figures["breakers"]:
        if tripped := breaker["open"] + breaker["halfOpen"]:
            yield f"The breaker of {breaker['resource']} is open on {tripped} of {tripped + breaker['closed']} nodes"


def _rate(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:,.1f}".removesuffix(".0")


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    cells = [list(map(printable, row)) for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths, strict=True)).rstrip()
