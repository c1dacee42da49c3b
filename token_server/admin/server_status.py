"""What a server adds to its node's status: its clients, sources and exports."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from token_server.server.connection import Connection
from token_server.server.sentinel import SentinelSession
from token_server.server.service import Service
from token_server.sources.export import Export
from token_server.sources.follower import SourceHealth

MAX_REPORTED_CLIENTS = 1000


def server_status(service: Service, address: str) -> dict[str, Any]:
    with service.node.lock:
        connections, flow_ids = list(service.pump.connections), list(service.flow_ids.problems)
    return {
        "address": address,
        "connections": len(connections),
        "clients": sentinel_clients(connections),
        "sources": [*map(_source, service.feed.health()), *map(_export, service.exports)],
        "troubled_flow_ids": flow_ids,
    }


def sentinel_clients(connections: Iterable[Connection]) -> list[tuple[str | None, str, int]]:
    """Namespace, address and number of connections. The pump may close any of them meanwhile."""
    counts = Counter(
        (namespace, connection.peer)
        for connection in connections
        if isinstance(session := connection.session, SentinelSession)
        for namespace in tuple(session.namespaces) or (None,)
    )
    return [(*client, count) for client, count in counts.most_common(MAX_REPORTED_CLIENTS)]


def _source(health: SourceHealth) -> dict[str, Any]:
    return {
        "name": health.name,
        "namespace": health.namespace,
        "ok": health.ok,
        "error": health.last_error,
        "lastRead": health.last_read,
        "kinds": list(health.kinds),
        "writable": health.writable,
        "export": False,
    }


def _export(export: Export) -> dict[str, Any]:
    problem = export.problem
    return {
        "name": export.name,
        "namespace": export.namespace,
        "ok": problem is None,
        "error": problem,
        "lastRead": None,
        "kinds": [export.kind],
        "writable": False,
        "export": True,
    }
