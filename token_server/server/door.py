"""Decide who may connect to the decision ports, which have no authentication."""

import ipaddress
import logging
import resource
import socket
from collections.abc import Sequence
from contextlib import suppress

log = logging.getLogger("token_server")

# A stock client sends no heartbeat, so the kernel must find the dead ones: here, within 25 seconds.
KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPALIVE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}
KEEPALIVE["TCP_USER_TIMEOUT"] = 25_000  # Keepalive does not run while a reply is unacknowledged.
SPARE_FILES = 256
MAX_REPORTED_PEERS = 100


class Door:
    def __init__(self, allow_from: Sequence[str], max_connections: int) -> None:
        try:
            self._networks = [ipaddress.ip_network(network, strict=False) for network in allow_from]
        except ValueError as error:
            raise ValueError(f"--allow-from: {error}; write it as 10.0.0.0/8") from None
        # Clients must leave enough files for reaching Redis, reading rules and the admin port.
        files = _raise_file_limit(max_connections + SPARE_FILES)
        self._max_connections = min(max_connections, files - min(SPARE_FILES, files // 2))
        self._remedy = (
            "--max-connections" if self._max_connections == max_connections else "the limit on open files"
        )
        self._was_full = False
        self._reported: set[str] = set()

    def admits(self, peer: str, connections: int) -> bool:
        if connections >= self._max_connections:
            if not self._was_full:
                log.warning("Refusing connections beyond %d; raise %s", connections, self._remedy)
            self._was_full = True
            return False
        if self._networks and not any(ipaddress.ip_address(peer) in network for network in self._networks):
            self._report(f"Refusing connections from {peer}, which is not in --allow-from")
            return False
        return True

    def _report(self, message: str) -> None:
        if message not in self._reported and len(self._reported) < MAX_REPORTED_PEERS:
            self._reported.add(message)
            log.warning("%s", message)


def prepare(sock: socket.socket) -> None:
    sock.setblocking(False)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in KEEPALIVE.items():
        if hasattr(socket, name):  # Linux and macOS name them differently.
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def _raise_file_limit(wanted: int) -> int:
    """Return how many files may be open, up to `wanted`."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return wanted if soft < 0 else min(wanted, soft)
