"""Stand-ins for the services that Debian does not package, written from their documented HTTP APIs."""

import base64
import contextlib
import hashlib
import hmac
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit

from tests.sources.following import PASSWORD, QUOTED_PASSWORD
from tests.support.programs import LOOPBACK, free_port

BASIC = "Basic " + base64.b64encode(f"me:{PASSWORD}".encode()).decode()


class Request(NamedTuple):
    target: str
    path: str
    fields: dict  # The query's and the form's.
    headers: object


class StandIn:
    """Holds one document. `answer` returns a status, a body and optionally headers."""

    watches = True
    tls = None
    wrong_password = "check the login"

    def __init__(self):
        self.address = f"{LOOPBACK}:{free_port()}"
        self.document, self.revision = None, 1
        self.requests = []
        self._changed = threading.Condition()
        self._connections = []
        self._server = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def put(self, document):
        with self._changed:
            self.document, self.revision = document, self.revision + 1
            self._changed.notify_all()

    def hold_until(self, condition):
        with self._changed:
            return self._changed.wait_for(lambda: condition() or not self._server, 60)

    def start(self):
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def handle(self):
                stand_in._connections.append(self.connection)
                with contextlib.suppress(OSError):
                    super().handle()

            def do_GET(self):
                form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                url = urlsplit(self.path)
                fields = dict(parse_qsl(f"{url.query}&{form}", keep_blank_values=True))
                stand_in.requests.append(request := Request(self.path, url.path, fields, self.headers))
                status, body, *headers = stand_in.answer(request)
                body = (body if isinstance(body, str) else json.dumps(body)).encode()
                self.send_response(status)
                for name, value in dict(*headers, **{"Content-Length": len(body)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer((LOOPBACK, int(self.address.split(":")[1])), Handler)
        if self.tls:
            self._server.socket = self.tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        if server := self._server:
            server.shutdown()
            server.server_close()
            for connection in self._connections:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
            with self._changed:
                self._server = None
                self._changed.notify_all()


class Web(StandIn):
    watches = False

    @property
    def url(self):
        return f"http://me:{QUOTED_PASSWORD}@{self.address}/latest?sig={QUOTED_PASSWORD}"

    def answer(self, request):
        if request.headers["Authorization"] != BASIC:
            return 401, ""
        if request.target == f"/latest?sig={QUOTED_PASSWORD}":
            return 302, "", {"Location": "/rules.json"}
        if request.target != "/rules.json" or self.document is None:
            return 404, "<h1>Not found</h1>"
        tag = f'"{self.revision}"'
        return (304, "") if request.headers["If-None-Match"] == tag else (200, self.document, {"ETag": tag})


class Consul(StandIn):
    @property
    def url(self):
        return f"consul://{self.address}?key=/shop/flow rules&token={QUOTED_PASSWORD}"

    def answer(self, request):
        if request.headers["X-Consul-Token"] != PASSWORD:
            return 403, "ACL not found"
        if "index" in request.fields:
            self.hold_until(lambda: self.revision > int(request.fields["index"]))
        with self._changed:
            index = {"X-Consul-Index": self.revision}
            if request.path != "/v1/kv/shop/flow%20rules" or self.document is None:
                return 404, "", index
            return 200, self.document if "raw" in request.fields else [{"Value": "…"}], index


class Nacos2(StandIn):
    login_path = "/nacos/v1/auth/login"
    token = "first"

    @property
    def url(self):
        return f"nacos://me:{QUOTED_PASSWORD}@{self.address}?dataId=shop-flow&group=SENTINEL_GROUP&tenant=dev"

    @property
    def md5(self):
        return "" if self.document is None else hashlib.md5(self.document.encode()).hexdigest()

    def answer(self, request):
        if request.path == self.login_path:
            if request.fields != {"username": "me", "password": PASSWORD}:
                return 403, "unknown user!"
            return 200, {"accessToken": self.token, "tokenTtl": 18000}
        if not request.path.startswith(self.login_path[: len("/nacos/v1")]):
            return 404, {"status": 404, "error": "Not Found"}
        if request.headers["Authorization"] != f"Bearer {self.token}":
            return 403, "token invalid!"
        return self.answer_client(request)

    def answer_client(self, request):
        if request.path == "/nacos/v1/cs/configs/listener":
            entry = request.fields["Listening-Configs"].removesuffix("\x01")
            data_id, group, md5, tenant = entry.split("\x02")
            if request.headers["Long-Pulling-Timeout"]:
                self.hold_until(lambda: md5 != self.md5)
            return 200, quote(f"{data_id}\x02{group}\x02{tenant}\x01") if md5 != self.md5 else ""
        names = {"dataId": "shop-flow", "group": "SENTINEL_GROUP", "tenant": "dev"}
        if (request.path, request.fields) != ("/nacos/v1/cs/configs", names) or self.document is None:
            return 404, "config data not exist\n"
        return 200, self.document


class Nacos3(Nacos2):
    """A release that has dropped the v1 API."""

    watches = False
    login_path = "/nacos/v3/auth/user/login"

    def answer_client(self, request):
        names = {"dataId": "shop-flow", "groupName": "SENTINEL_GROUP", "namespaceId": "dev"}
        if (request.path, request.fields) != ("/nacos/v3/client/cs/config", names) or self.document is None:
            return 200, {"code": 20004, "message": "resource not found", "data": None}
        return 200, {"code": 0, "message": "success", "data": {"content": self.document, "md5": self.md5}}


class Apollo(StandIn):
    """With its cache on: a read that names no notification may get the release that was read before."""

    cached = None

    @property
    def url(self):
        return f"apollo://{self.address}?app=shop&key=flow-rules&apolloCluster=eu&secret={QUOTED_PASSWORD}"

    def answer(self, request):
        signed = f"{request.headers['Timestamp']}\n{request.target}".encode()
        signature = base64.b64encode(hmac.new(PASSWORD.encode(), signed, hashlib.sha1).digest()).decode()
        if request.headers["Authorization"] != f"Apollo shop:{signature}":
            return 401, ""
        if request.path == "/notifications/v2":
            (seen,) = json.loads(request.fields["notifications"])
            if not self.hold_until(lambda: self.revision > seen["notificationId"]):
                return 304, ""
            messages = {"details": {"shop+eu+application": self.revision}}
            return 200, [{**seen, "notificationId": self.revision, "messages": messages}]
        if request.path != "/configs/shop/eu/application":
            return 404, ""
        if self.cached is None or "details" in json.loads(request.fields.get("messages", "{}")):
            self.cached = {"timeout": "5"} | ({} if self.document is None else {"flow-rules": self.document})
        return 200, {"appId": "shop", "configurations": self.cached, "releaseKey": str(self.revision)}


class SpringConfig(StandIn):
    watches = False
    key = "rules"

    @property
    def url(self):
        options = "app=shop&profile=prod&label=release/1&key=rules"
        return f"spring://me:{QUOTED_PASSWORD}@{self.address}/config?{options}"

    def answer(self, request):
        if request.headers["Authorization"] != BASIC:
            return 401, ""
        if request.path != "/config/shop/prod/release(_)1":
            return 404, ""
        sources = [{"port": 80}]
        if self.document is not None:
            sources += [{self.key: self.document}, {"rules": '[{"resource": "overridden", "count": 1}]'}]
        return 200, {"name": "shop", "propertySources": [{"name": "…", "source": each} for each in sources]}
