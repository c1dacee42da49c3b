"""The cluster at a glance."""

from token_server.admin.access import Role
from token_server.admin.lookout import Lookout
from token_server.admin.problems import problems_of
from token_server.admin.shapes import ClusterView, NamespaceView
from token_server.admin.statuses import Status, client_counts, clients_of, nodes_of, sources_of
from token_server.admin.window import Window

MAX_ANNOUNCED_NAMESPACES = 100  # Clients can announce any name.


def cluster_of(lookout: Lookout, role: Role) -> ClusterView:
    (statuses, silent), home = lookout.roll_call(), lookout.node.home
    with lookout.window() as window:
        namespaces = _namespaces(lookout, statuses, window)
        problems = problems_of(lookout, statuses, silent, window)
    return {
        "role": role.value,
        "time": lookout.reporter.now(),
        "release": statuses[0]["release"],
        "defaultNamespace": lookout.default_namespace,
        "redis": {"name": home.name, "reachable": lookout.reports() is not None} if home else None,
        "fallback": any(problem["code"] == "fallback" for problem in problems),
        "namespaces": namespaces,
        "nodes": nodes_of(statuses),
        "clients": clients_of(statuses),
        "sources": sources_of(statuses),
        "problems": problems,
    }


def _namespaces(lookout: Lookout, statuses: list[Status], window: Window) -> list[NamespaceView]:
    books, clients = lookout.books(), client_counts(statuses)
    names = {*books, *window.namespaces, lookout.default_namespace}
    names.update(name for name, _ in clients.most_common(MAX_ANNOUNCED_NAMESPACES))
    views: list[NamespaceView] = []
    for name in sorted(names):
        traffic = window.namespaces.get(name)
        views.append(
            {
                "name": name,
                "version": statuses[0]["versions"].get(name, 0),
                "rules": sum(map(len, books[name].index.rules.values())) if name in books else 0,
                "nodes": sum(status["namespace"] in (None, name) for status in statuses),
                "clients": clients[name],
                "admittedPerSecond": traffic.enforced.admitted.rate() if traffic else 0,
                "refusedPerSecond": traffic.enforced.refused.rate() if traffic else 0,
            }
        )
    return views
