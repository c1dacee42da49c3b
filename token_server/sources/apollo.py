"""One property of an Apollo namespace, watched through the config service's notifications."""

import base64
import hmac
import json
import time
from urllib.parse import quote, urlencode

from token_server.sources.http import HttpSource, Reply, property_document
from token_server.sources.location import Location

HOLD = 80  # Apollo holds a watch for 60 s by default.


class ApolloSource(HttpSource):
    options = ("app", "key", "apolloCluster", "apolloNamespace", "secret")
    default_port = 8080

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._app = location.required("app", "Apollo's app id")
        self._key = location.required("key", "the property that holds the rules")
        self._cluster = location.text("apolloCluster", "default")
        self._namespace = location.text("apolloNamespace", "application")
        self._notification = -1
        self._messages: dict[str, str] = {}

    def read(self) -> bytes | None:
        names = "/".join(quote(name, safe="") for name in (self._app, self._cluster, self._namespace))
        # Without the notification's messages, a caching server may answer with the release before it.
        reply = self._get(f"/configs/{names}", self._messages)
        if reply.status == 404:
            return None
        return property_document(reply.json()["configurations"].get(self._key), self._key)

    def wait(self) -> None:
        seen = [{"namespaceName": self._namespace, "notificationId": self._notification}]
        query = {"appId": self._app, "cluster": self._cluster, "notifications": json.dumps(seen)}
        reply = self._get("/notifications/v2", query, hold=HOLD)
        for change in [] if reply.status == 304 else reply.json():
            self._notification = change["notificationId"]
            self._messages = {"messages": json.dumps(change["messages"])} if change.get("messages") else {}

    def disconnect(self) -> None:
        super().disconnect()
        self._notification, self._messages = -1, {}  # A restored server counts from a lower id.

    def _get(self, path: str, query: dict[str, str], hold: float = 0) -> Reply:
        path += f"?{urlencode(query)}" if query else ""
        headers = {}
        if secret := self.location.text("secret"):
            now = str(time.time_ns() // 1_000_000)
            signature = hmac.digest(secret.encode(), f"{now}\n{self.prefix}{path}".encode(), "sha1")
            headers["Timestamp"] = now
            headers["Authorization"] = f"Apollo {self._app}:{base64.b64encode(signature).decode()}"
        return self.request("GET", path, hold=hold, headers=headers)
