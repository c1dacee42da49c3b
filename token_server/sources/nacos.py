"""A Nacos configuration: by the v1 API and its long poll where the server has them, else by polling v3."""

import hashlib
from typing import Any

from token_server.sources.errors import SourceError
from token_server.sources.http import HttpSource, Reply
from token_server.sources.location import Location

HOLD = 30
API_IS_GONE = (404, 410, 501)
V3_MISSING = 20004


class NacosSource(HttpSource):
    options = ("dataId", "group", "tenant")
    default_port = 8848

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.prefix = location.path.rstrip("/") if location.path else "/nacos"
        self._data_id = location.required("dataId", "the id of the configuration that holds the rules")
        self._group = location.text("group", "DEFAULT_GROUP")
        # The default namespace is shown as "public", but 2.x knows it only by its empty id.
        self._tenant = "" if location.text("tenant") == "public" else location.text("tenant")
        self._token: dict[str, str] = {}
        self._has_v1 = True
        self._md5 = ""

    def read(self) -> bytes | None:
        document = self._read_v1() if self._has_v1 else None
        if not self._has_v1:
            document = self._read_v3()
        self._md5 = "" if document is None else hashlib.md5(document, usedforsecurity=False).hexdigest()
        return document

    def wait(self) -> None:
        if not self._has_v1:
            return super().wait()
        entry = "\x02".join([self._data_id, self._group, self._md5, *filter(None, [self._tenant])]) + "\x01"
        self.request(
            "POST",
            "/v1/cs/configs/listener",
            hold=HOLD,
            data={"Listening-Configs": entry},
            headers={"Long-Pulling-Timeout": str(HOLD * 1000), **self._token},
        ).expect(200)
        return None

    def disconnect(self) -> None:
        super().disconnect()
        self._has_v1 = True  # The next server may be another release.

    def _read_v1(self) -> bytes | None:
        names = {"dataId": self._data_id, "group": self._group, "tenant": self._tenant}
        reply = self._get("/v1/cs/configs", names)
        if reply.status == 409 and not self.stopped.wait(0.2):  # It is being written.
            reply = self._get("/v1/cs/configs", names)
        if reply.status == 404 and b"config data not exist" in reply.body:
            return None
        self._has_v1 = reply.status not in API_IS_GONE
        return reply.expect(200, *API_IS_GONE).body

    def _read_v3(self) -> bytes | None:
        names = {"dataId": self._data_id, "groupName": self._group, "namespaceId": self._tenant}
        found = self._get("/v3/client/cs/config", names).json()
        if found["code"] == V3_MISSING:
            return None
        if found["code"] != 0:
            raise SourceError(f"Nacos answers with code {found['code']}: {found.get('message')}")
        return str(found["data"]["content"] or "").encode(errors="surrogatepass")

    def _get(self, path: str, names: dict[str, Any]) -> Reply:
        params = {name: value for name, value in names.items() if value}
        reply = self.request("GET", path, params=params, headers=self._token)
        if reply.status in (401, 403) and self.location.user:  # No token yet, or one that has expired.
            self._log_in()
            reply = self.request("GET", path, params=params, headers=self._token)
        return reply

    def _log_in(self) -> None:
        login = {"username": self.location.user, "password": self.location.password}
        reply = self.request("POST", "/v1/auth/login", data=login)
        if reply.status in API_IS_GONE:
            reply = self.request("POST", "/v3/auth/user/login", data=login)
        self._token = {"Authorization": f"Bearer {reply.json()['accessToken']}"}
