"""A document at a plain HTTP URL, polled."""

from token_server.sources.http import HttpSource
from token_server.sources.location import Location


class WebSource(HttpSource):
    passes_on_other_options = True

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        location.only_host(0)
        query = location.query_for_others()
        self.prefix = location.path + (f"?{query}" if query else "")
        self._document = b""
        self._unless: dict[str, str] = {}

    @property
    def origin(self) -> str:
        host, port = self.location.hosts[0]
        return f"{self.location.scheme}://{host}" + (f":{port}" if port else "")

    def read(self) -> bytes | None:
        # Not If-Modified-Since: it would miss a second edit within one second.
        reply = self.request("GET", "", headers=self._unless, auth=self.basic_login, follow_redirects=True)
        if reply.status == 404:
            return None
        if reply.expect(200, 304).status == 200:
            self._document = reply.body
            self._unless = {"If-None-Match": reply.headers["ETag"]} if "ETag" in reply.headers else {}
        return self._document
