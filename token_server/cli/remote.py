"""Call a server's management API."""

from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote, urlsplit

lazy import httpx

from token_server.admin.access import TOKEN_FILE, check_token
from token_server.cli.options import option
from token_server.store.disk_shelf import default_state_dir
from token_server.store.errors import StoreError

CONNECT_SECONDS, REPLY_SECONDS = 5.0, 120.0
WRONG_PORT = "give --server a server's admin port, which is 18732 by default"

Server = Annotated[str | None, option("server", "A server's admin port.", metavar="URL")]
AdminToken = Annotated[
    str | None,
    option("admin-token", "For --server; by default that of a server on this machine.", metavar="TOKEN"),
]


class Remote:
    """Raises ValueError for a bad URL or token, and StoreError for a call that fails."""

    def __init__(self, url: str, token: str | None, state_dir: Path | None) -> None:
        if url.startswith(("redis://", "rediss://", "redis+", "rediss+", "unix://")):
            raise ValueError(f"that is a Redis URL, which belongs to --redis; {WRONG_PORT}")
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_usable = False
        if not is_usable or "@" in parts.netloc:
            raise ValueError("--server must be a URL with no login in it, such as http://127.0.0.1:18732")
        self.url = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"
        self._has_answered = False
        self._is_local = _is_loopback(parts.hostname or "")
        if token is None and self._is_local:  # This machine's token is never sent to another.
            with suppress(OSError):
                token = ((state_dir or default_state_dir()) / TOKEN_FILE).read_text(errors="replace")
        self._headers = {"Authorization": f"Bearer {check_token(token, '--admin-token')}"} if token else {}

    def call(
        self, method: str, path: str, headers: dict[str, str] | None = None, **request: Any
    ) -> httpx.Response:
        if not self._has_answered:
            # The port for Sentinel clients takes a request and stays silent, so do not wait long to find that out.
            self._send("GET", "/healthz", CONNECT_SECONDS)
            self._has_answered = True
        response = self._send(method, path, REPLY_SECONDS, headers=self._headers | (headers or {}), **request)
        if response.status_code == 401:
            cause = "refused the token" if self._headers else "wants its admin token"
            raise StoreError(f"{self.url} {cause}; give its --admin-token, or its --state-dir")
        if response.is_success and response.headers.get("content-type") == "application/json":
            return response
        with suppress(ValueError, KeyError, TypeError):
            if "faults" in (reply := response.json()):
                raise StoreError(reply["error"])
        raise StoreError(f"{self.url} answered {response.status_code}, and not as expected; {WRONG_PORT}")

    def _send(self, method: str, path: str, patience: float, **request: Any) -> httpx.Response:
        timeout = httpx.Timeout(patience, connect=CONNECT_SECONDS)
        try:
            return httpx.request(
                method, self.url + path, timeout=timeout, trust_env=not self._is_local, **request
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise StoreError(f"no answer from {self.url} ({error}); {WRONG_PORT}") from None

    def get(self, path: str, **query: object) -> Any:
        return self.call("GET", path, params=query).json()


def namespace_path(namespace: str) -> str:
    # Dots too, or a namespace ".." would be taken for a step in the path.
    return "/v1/namespaces/" + quote(namespace, safe="").replace(".", "%2E")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"
