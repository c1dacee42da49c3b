"""The admin port of a server. Its web stack is loaded when the first client comes."""

import logging
import secrets
import socket
from functools import partial
from importlib import import_module

import trio

from token_server.admin.access import Access, kept_token
from token_server.admin.server_status import server_status
from token_server.rules.values import printable
from token_server.server.service import Service
from token_server.store.redis_url import host_text
lazy from token_server.admin.web import serve

log = logging.getLogger("token_server")


class Admin:
    """Build it once the service's upkeep has started. Raises ValueError for tokens that cannot be used."""

    def __init__(self, service: Service, *, token: str | None, read_token: str | None) -> None:
        self._service = service
        self._access = Access(self._generate_token() if token is None else token, read_token)
        self.generated_token = self._access.token if token is None else None
        address = host_text(service.listener.getsockname()[:2])
        service.upkeep.reporter.server_status = partial(server_status, service, address)

    def _generate_token(self) -> str:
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

    async def serve(self, listener: socket.socket) -> None:
        await trio.lowlevel.wait_readable(listener)
        await trio.to_thread.run_sync(import_module, "token_server.admin.web")
        await serve(self._service, self._access, listener)
