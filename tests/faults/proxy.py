"""A TCP proxy on loopback that delays, holds back or drops what passes through it."""

import contextlib
import queue
import socket
import threading
import time

from tests.support.programs import LOOPBACK, free_port


class Proxy:
    def __init__(self, target_port):
        self.port = free_port()
        self.url = f"redis://{LOOPBACK}:{self.port}"
        self.delay = 0  # Seconds added to each round trip.
        self.cut = False  # Nothing passes, and nobody is told.
        self.loses_replies = False
        self.target_port = target_port  # Of the connections still to come.
        self._listener = socket.create_server((LOOPBACK, self.port))
        self._sockets = set()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._close(self._listener, *self._sockets)

    def mend(self):
        """Pass everything again. A connection that lost bytes is beyond use, and stays silent."""
        self.delay, self.cut, self.loses_replies = 0, False, False

    def hang_up(self):
        self._close(*self._sockets)

    def _accept(self):
        while True:
            try:
                client, _ = self._listener.accept()
            except OSError:
                return
            try:
                server = socket.create_connection((LOOPBACK, self.target_port))
            except OSError:
                client.close()
                continue
            self._sockets |= {client, server}
            for source, sink in ((client, server), (server, client)):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                in_transit = queue.SimpleQueue()
                arguments = (source, in_transit, source is server)
                threading.Thread(target=self._read, args=arguments, daemon=True).start()
                threading.Thread(target=self._write, args=(source, sink, in_transit), daemon=True).start()

    def _read(self, source, in_transit, carries_replies):
        is_broken = False
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                is_broken = is_broken or self.cut or (carries_replies and self.loses_replies)
                if not is_broken:
                    in_transit.put((time.monotonic() + self.delay * carries_replies, data))
        in_transit.put(None)

    def _write(self, source, sink, in_transit):
        with contextlib.suppress(OSError):
            for due, data in iter(in_transit.get, None):
                time.sleep(max(0, due - time.monotonic()))
                sink.sendall(data)
        self._close(source, sink)

    def _close(self, *sockets):
        for each in sockets:
            self._sockets.discard(each)
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)  # Closing alone would not wake its thread.
            each.close()
