"""Run the application under Hypercorn, so that no admin client can stop or hold up the server."""

import logging
import socket
from typing import Any, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ConnectionState

from token_server.admin.access import Access
from token_server.admin.app import Application
from token_server.server.service import Service

log = logging.getLogger("token_server")

MAX_CONNECTIONS = 256
MAX_CONNECTION_SECONDS = 3600
SILENCE_SECONDS = 120
ACCEPT_RETRY_SECONDS = 0.1


async def serve(service: Service, access: Access, listener: socket.socket) -> None:
    """Hypercorn's own loop would end with the first connection that raises."""
    config = Config()
    config.errorlog = logging.getLogger("hypercorn")
    config.include_server_header = False
    config.read_timeout = SILENCE_SECONDS
    app, context = ASGIWrapper(cast(Any, Application(service, access))), WorkerContext(None)
    room = trio.Semaphore(MAX_CONNECTIONS)

    async def converse(stream: trio.SocketStream) -> None:
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_cut_off_in_the_end, stream)
                await TCPServer(app, config, context, ConnectionState({}), cast(Any, stream)).run()
                nursery.cancel_scope.cancel()
        except Exception:
            log.debug("An admin connection failed", exc_info=True)  # The application logs its own faults.
        finally:
            room.release()

    accepting = trio.SocketListener(trio.socket.from_stdlib_socket(listener))
    async with trio.open_nursery() as connections:
        while True:
            await room.acquire()
            try:
                connections.start_soon(converse, await accepting.accept())
            except OSError:  # Such as too many open files, which the pump reports.
                room.release()
                await trio.sleep(ACCEPT_RETRY_SECONDS)


async def _cut_off_in_the_end(stream: trio.SocketStream) -> None:
    """Hypercorn shields its writes, so only closing the socket frees one that a client never reads."""
    try:
        await trio.sleep(MAX_CONNECTION_SECONDS)
    finally:
        stream.socket.close()
