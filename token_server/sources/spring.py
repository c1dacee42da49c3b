"""One property served by Spring Cloud Config, polled."""

from urllib.parse import quote

from token_server.sources.errors import SourceError
from token_server.sources.http import HttpSource, property_document
from token_server.sources.location import Location


class SpringConfigSource(HttpSource):
    options = ("app", "key", "profile", "label", "token")
    default_port = 8888

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        app = location.required("app", "the application's name")
        self._key = location.required("key", "the property that holds the rules")
        parts = filter(None, [app, location.text("profile", "default"), location.text("label")])
        self._path = "".join("/" + quote(part.replace("/", "(_)"), safe="(),") for part in parts)

    def read(self) -> bytes | None:
        token = self.location.text("token")
        headers = {"Accept": "application/json", **({"X-Config-Token": token} if token else {})}
        reply = self.request("GET", self._path, headers=headers, auth=self.basic_login)
        if reply.status == 404:
            return None
        for source in reply.json()["propertySources"]:  # The most specific comes first.
            properties = source["source"]
            if self._key in properties:
                return property_document(properties[self._key], self._key)
            if f"invalid.{self._key}" in properties:
                raise SourceError(f"the server could not decrypt the property {self._key!r}")
            if any(name.startswith(f"{self._key}[") for name in properties):
                raise SourceError(
                    f"the property {self._key!r} is a nested list; write it as one string of JSON"
                )
        return None
