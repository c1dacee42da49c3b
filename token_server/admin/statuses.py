"""Read the statuses that nodes report."""

from collections import Counter
from typing import Any

from token_server.admin.shapes import Client, NodeView, Source

Status = dict[str, Any]  # As `Reporter.status` makes it, with `server_status` on a server.


def nodes_of(statuses: list[Status]) -> list[NodeView]:
    return [
        {
            "id": status["id"],
            "kind": "server" if status["namespace"] is None else "embedded",
            "host": status["host"],
            "pid": status["pid"],
            "release": status["release"],
            "started": status["started"],
            "self": status is statuses[0],
            "mode": status["mode"],
            "address": status.get("address"),
            "versions": ({status["namespace"]: 0} if status["namespace"] else {}) | status["versions"],
            "connections": status.get("connections", 0),
            "ownRules": status["own_rules"],
        }
        for status in statuses
    ]


def clients_of(statuses: list[Status]) -> list[Client]:
    return [
        {"node": status["id"], "namespace": namespace, "address": address, "connections": connections}
        for status in statuses
        for namespace, address, connections in status.get("clients", ())
    ]


def sources_of(statuses: list[Status]) -> list[Source]:
    return [source | {"node": status["id"]} for status in statuses for source in status.get("sources", ())]


def client_counts(statuses: list[Status]) -> Counter[str]:
    """By namespace: Sentinel connections and embedded processes, as a per-client threshold counts them."""
    counts = Counter(status["namespace"] for status in statuses if status["namespace"])
    for client in clients_of(statuses):
        if client["namespace"]:
            counts[client["namespace"]] += client["connections"]
    return counts
