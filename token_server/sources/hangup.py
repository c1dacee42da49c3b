"""End a driver's blocking read from another thread. Closing its socket would not wake it."""

import contextlib
import os
import socket


class Hangup:
    def __init__(self) -> None:
        self._socket: socket.socket | None = None

    def hold(self, descriptor: int) -> None:
        """Keep a copy of a connection's descriptor, since the driver's own number can be reused."""
        self.release()
        self._socket = socket.socket(fileno=os.dup(descriptor))

    def now(self) -> None:
        if held := self._socket:
            with contextlib.suppress(OSError):
                held.shutdown(socket.SHUT_RDWR)

    def release(self) -> None:
        held, self._socket = self._socket, None
        if held:
            held.close()
