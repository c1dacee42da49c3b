"""A key in Consul's KV store, watched by blocking queries."""

from urllib.parse import quote

from token_server.sources.errors import SourceError
from token_server.sources.http import HttpSource, Reply
from token_server.sources.location import Location

HOLD = 55


class ConsulSource(HttpSource):
    options = ("key", "token", "dc")
    default_port = 8500

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._path = "/v1/kv/" + quote(location.required("key", "the key that holds the rules").lstrip("/"))
        self._index = 1

    def read(self) -> bytes | None:
        reply = self._get({})
        # Taken as it comes, as it goes down when Consul is restored. Index 0 would never block.
        self._index = max(int(reply.headers["X-Consul-Index"]), 1)
        return reply.body if reply.status == 200 else None

    def wait(self) -> None:
        self._get({"index": str(self._index), "wait": f"{HOLD}s"})

    def _get(self, watch: dict[str, str]) -> Reply:
        token, datacenter = self.location.text("token"), self.location.text("dc")
        reply = self.request(
            "GET",
            self._path,
            hold=HOLD if watch else 0,
            params={"raw": "", **({"dc": datacenter} if datacenter else {}), **watch},
            headers={"X-Consul-Token": token} if token else {},
            auth=self.basic_login,
        ).expect(200, 404)
        if "X-Consul-Index" not in reply.headers:
            raise SourceError("the server does not answer as Consul does; check the host and port")
        return reply
