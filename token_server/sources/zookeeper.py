"""A ZooKeeper node, watched."""

import logging
import threading
from urllib.parse import unquote

from kazoo.client import KazooClient
from kazoo.exceptions import NoAuthError, NoNodeError

from token_server.sources.errors import SourceError
from token_server.sources.location import Location
from token_server.sources.source import TIMEOUT, Source

HOLD = 60

# kazoo warns of every attempt to connect, and its debug lines show the login.
SILENT = logging.Logger("kazoo", logging.CRITICAL + 1)


class ZookeeperSource(Source):
    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._path = unquote(location.path).rstrip("/")
        if not self._path:
            raise location.error("add the path of the node that holds the rules")
        self._client: KazooClient | None = None
        self._changed = threading.Event()

    def read(self) -> bytes | None:
        client = self._client or self._connect()
        self._changed.clear()
        if not client.connected:
            raise ConnectionError("the connection was lost")
        try:
            # Unlike a read, this also watches a node that does not exist yet.
            client.exists_async(self._path, watch=self._wake).get(timeout=TIMEOUT)
            data, _ = client.get_async(self._path).get(timeout=TIMEOUT)
        except NoNodeError:
            return None
        except NoAuthError:
            raise SourceError("ZooKeeper refuses to let this login read the node") from None
        return data or b""

    def wait(self) -> None:
        if not self.stopped.is_set():
            self._changed.wait(HOLD)

    def disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            client.stop()
            client.close()

    def stop(self) -> None:
        super().stop()
        self._changed.set()

    def _connect(self) -> KazooClient:
        location = self.location
        login = [("digest", f"{location.user}:{location.password}")] if location.user else None
        self._client = KazooClient(",".join(location.addresses(2181)), auth_data=login, logger=SILENT)
        self._client.add_listener(self._wake)
        connected = self._client.start_async()
        for _ in range(int(TIMEOUT * 10)):
            if connected.wait(0.1) or self.stopped.is_set():
                break
        if not connected.is_set():
            raise ConnectionError("no server accepts a connection")
        return self._client

    def _wake(self, _: object) -> None:
        self._changed.set()
