"""The admin port of a server. Its web stack is loaded when the first client comes."""

from __future__ import annotations

import logging
import secrets
import socket
import sys
from collections import Counter
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import trio

from token_server.admin.access import Access, kept_token
from token_server.rules.values import printable

if TYPE_CHECKING:
    from token_server.server.service import Service

log = logging.getLogger("token_server")

MAX_REPORTED_CLIENTS = 1000
LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Admin:
    """Build it once the service's upkeep has started. Raises ValueError for tokens that cannot be used."""

    def __init__(self, service: Service, *, token: str | None, read_token: str | None) -> None:
        self._service = service
        self._token_is_generated = token is None
        self._access = Access(self._generated_token() if token is None else token, read_token)
        self._address = _address(*service.listener.getsockname()[:2])
        service.upkeep.reporter.server_status = self._status

    def _generated_token(self) -> str:
        state_dir = self._service.settings.state_dir
        try:
            return kept_token(state_dir)
        except OSError as error:
            log.warning(
                "The admin token cannot be kept in %s (%s), so it lasts for this run only; give --admin-token",
                printable(str(state_dir)),
                error.strerror,
            )
            return secrets.token_urlsafe(32)

    def console_link(self, listener: socket.socket) -> str:
        """With a generated token in it only if standard output is a terminal, which keeps it out of logs."""
        host, port = listener.getsockname()[:2]
        link = f"http://{_address(LOOPBACK_FOR.get(host, host), port)}"
        if self._token_is_generated and sys.stdout.isatty():
            return f"{link}/#token={quote(self._access.token, safe='')}"
        return link

    async def serve(self, listener: socket.socket) -> None:
        await trio.lowlevel.wait_readable(listener)
        await trio.to_thread.run_sync(import_module, "token_server.admin.web")
        from token_server.admin.web import serve

        await serve(self._service, self._access, listener)

    def _status(self) -> dict[str, Any]:
        service = self._service
        with service.node.lock:
            connections, flow_ids = list(service.pump.connections), list(service.flow_ids.problems)
        clients = Counter(
            (namespace, connection.peer)
            for connection in connections
            if hasattr(connection.session, "namespaces")
            for namespace in tuple(connection.session.namespaces) or (None,)
        )
        sources = [
            (
                each.name,
                each.namespace,
                each.ok,
                each.last_error,
                each.last_read,
                each.kinds,
                each.writable,
                False,
            )
            for each in service.feed.health()
        ]
        sources += [
            (each.name, each.namespace, each.problem is None, each.problem, None, (each.kind,), False, True)
            for each in service.exports
        ]
        return {
            "address": self._address,
            "connections": len(connections),
            "clients": [(*client, count) for client, count in clients.most_common(MAX_REPORTED_CLIENTS)],
            "sources": sources,
            "troubled_flow_ids": flow_ids,
        }


def _address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
