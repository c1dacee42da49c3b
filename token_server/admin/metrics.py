"""A server's metrics, in Prometheus's text format."""

from collections.abc import Iterator
from functools import lru_cache

from token_server.node.metrics import Family, Labels, families, gauge
from token_server.server.service import Service

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})


def exposition(service: Service) -> bytes:
    """prometheus_client checks and escapes every label at every scrape, which takes the pump's time."""
    lines = []
    for name, kind, text, points in (*families(service.node), *_server_families(service)):
        declared = f"{name}_total" if kind == "counter" else name
        lines += [f"# HELP {declared} {text}\n", f"# TYPE {declared} {kind}\n"]
        lines += [f"{name}{suffix}{_written(labels)} {value}\n" for suffix, labels, value in points]
    return "".join(lines).encode(errors="replace")


@lru_cache(maxsize=8192)
def _written(labels: Labels) -> str:
    pairs = ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in labels)
    return f"{{{pairs}}}" if pairs else ""


def _server_families(service: Service) -> Iterator[Family]:
    with service.node.lock:
        connections, books = len(service.pump.connections), service.node.books.copy()
        troubled = list(service.flow_ids.problems)
    unknown = sum(
        not any(flow_id in book.index.by_flow_id[kind] for book in books.values())
        for kind, flow_id in troubled
    )
    yield gauge("connections", "Open connections to the decision ports.", {(): connections})
    yield gauge(
        "clients",
        "Sentinel connections to this server, in namespaces that have rules.",
        {(("namespace", name),): book.namespace.own_clients for name, book in books.items()},
    )
    yield gauge("unknown_flow_ids", "flowIds that were asked for, and have no rule.", {(): unknown})
    yield gauge(
        "source_up",
        "1 while a source is read without fault.",
        {
            (("namespace", each.namespace), ("source", each.name)): int(each.ok)
            for each in service.feed.health()
        },
    )
