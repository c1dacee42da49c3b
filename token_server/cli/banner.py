"""What `serve` prints once it is ready."""

import json
import shlex
import socket
import sys
from collections.abc import Sequence
from ipaddress import ip_address, ip_network
from urllib.parse import quote

from token_server.engine.rulebook import Rulebook
from token_server.rules.values import printable
from token_server.server.service import Service
from token_server.store.redis_url import host_text

MAX_NAMESPACES = 5
LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def banner(service: Service, admin_listener: socket.socket, generated_token: str | None) -> str:
    books = service.node.books.copy()  # The upkeep thread may still be adding namespaces.
    console = _local_url(admin_listener)
    if generated_token and sys.stdout.isatty():  # Anything else may be a log.
        console += f"/#token={quote(generated_token, safe='')}"
    lines = {
        "Sentinel clients": _address(service.listener),
        "HTTP decisions": f"http://{_address(service.http_listener)}",
        "Console": console,
        "Counting in": _store(service),
        "Rules": _rules(books),
        "Try": _first_step(
            books[service.settings.namespace],
            service.http_listener.getsockname()[:2],
            service.settings.allow_from,
        ),
    }
    rows = (f"  {label:<18}{printable(text)}" for label, text in lines.items())
    return "\n".join(["token-server is ready", *rows])


def _address(listener: socket.socket) -> str:
    return host_text(listener.getsockname()[:2])


def _local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{host_text((LOOPBACK_FOR.get(host, host), port))}"


def _store(service: Service) -> str:
    if (home := service.node.home) is None:
        return "this process's memory (give --redis URL to share limits between servers)"
    if service.upkeep.is_in_touch():
        return f"Redis at {home.name}"
    return f"Redis at {home.name}, which cannot be reached: deciding alone until it can"


def _rules(books: dict[str, Rulebook]) -> str:
    count = sum(len(rules) for book in books.values() for rules in book.index.rules.values())
    if not count:
        return "none yet; give --rules FILE, or use `rules push`"
    more = " and more" if len(books) > MAX_NAMESPACES else ""
    return f"{count} in {', '.join(sorted(books)[:MAX_NAMESPACES])}{more}"


def _first_step(book: Rulebook, address: tuple[str, int], allow_from: Sequence[str]) -> str:
    """A request that the server will take, or else what keeps every request out."""
    host, port = address
    local = LOOPBACK_FOR.get(host, host)
    caller = ip_address("127.0.0.1" if local.startswith("127.") else local)
    if not allow_from or any(caller in ip_network(network, strict=False) for network in allow_from):
        return _example_request(book, (local, port))
    if ip_address(host).is_loopback:
        return (
            f"adding --allow-from {caller}, or another --host: "
            f"only this machine can reach {host}, and --allow-from leaves it out"
        )
    public = socket.gethostname() if host in LOOPBACK_FOR else host
    return f"from a host in {' or '.join(allow_from)}: {_example_request(book, (public, port))}"


def _example_request(book: Rulebook, server: tuple[str, int]) -> str:
    resource = next(iter(book.index.by_name), "orders")
    url = f"http://{host_text(server)}/v1/namespaces/{quote(book.namespace.name, safe='')}/acquire"
    return shlex.join(["curl", "-d", json.dumps({"resource": resource}), url])
