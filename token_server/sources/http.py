"""What the sources that speak HTTP share: one client, capped replies, and a request that can be cut short."""

import contextlib
import json
import logging
import threading
import time
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import httpx

from token_server.rules.bounds import MAX_BYTES
from token_server.sources.errors import SourceError
from token_server.sources.hangup import Hangup
from token_server.sources.location import Location
from token_server.sources.source import THREAD_PREFIX, TIMEOUT, Source

MAX_REPLY_BYTES = 2 * MAX_BYTES  # Room for the largest document in base64, or escaped inside JSON.
LONGEST_DOWNLOAD = 120  # Seconds. A reply that trickles in never meets the read timeout.
HINTS = {401: "; check the login", 403: "; check the login and its rights", 404: "; check the URL"}

# httpx logs the whole URL of every request, and ours may be signed.
logging.getLogger("httpx").addFilter(lambda _: not threading.current_thread().name.startswith(THREAD_PREFIX))


class Reply(NamedTuple):
    status: int
    headers: httpx.Headers
    body: bytes

    def expect(self, *statuses: int) -> Reply:
        if self.status not in statuses:
            phrase = httpx.codes.get_reason_phrase(self.status)
            fault = ConnectionError if self.status >= 500 else SourceError  # The first is part of an outage.
            raise fault(f"the server answers {self.status} {phrase}{HINTS.get(self.status, '')}")
        return self

    def json(self) -> Any:
        try:
            return json.loads(self.expect(200).body)
        except json.JSONDecodeError, UnicodeDecodeError:
            raise SourceError("the server's reply is not JSON; check the host and port") from None


class HttpSource(Source):
    """With several hosts, each failure moves on to the next."""

    default_port: ClassVar[int]

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self.prefix = location.path.rstrip("/")
        self._client: httpx.Client | None = None
        self._hangup = Hangup()
        self._failures = 0

    @property
    def origin(self) -> str:
        scheme = "https" if self.location.scheme.endswith("https") else "http"
        addresses = self.location.addresses(self.default_port)
        return f"{scheme}://{addresses[self._failures % len(addresses)]}"

    @property
    def basic_login(self) -> tuple[str, str] | None:
        login = (self.location.user, self.location.password)
        return login if any(login) else None

    @contextlib.contextmanager
    def stream(self, method: str, path: str, *, hold: float = 0, **request: Any) -> Iterator[httpx.Response]:
        """Make a request that the server may hold for `hold` seconds."""
        self._client = self._client or httpx.Client()
        with self._client.stream(
            method,
            self.origin + self.prefix + path,
            timeout=httpx.Timeout(TIMEOUT, read=TIMEOUT + hold),
            extensions={"trace": self._trace},
            **request,
        ) as response:
            yield response

    def request(self, method: str, path: str, *, hold: float = 0, **request: Any) -> Reply:
        body, deadline = bytearray(), time.monotonic() + hold + LONGEST_DOWNLOAD
        with self.stream(method, path, hold=hold, **request) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise SourceError(f"the document is larger than {MAX_BYTES >> 20} MiB")
                if time.monotonic() > deadline:
                    raise TimeoutError(f"the reply took more than {LONGEST_DOWNLOAD} s")
        return Reply(response.status_code, response.headers, bytes(body))

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith("connect_tcp.complete"):
            self._hangup.hold(details["return_value"].get_extra_info("socket").fileno())
            if self.stopped.is_set():
                self._hangup.now()

    def disconnect(self) -> None:
        self._failures += 1
        self._hangup.release()
        if self._client:
            self._client.close()
            self._client = None

    def stop(self) -> None:
        super().stop()
        self._hangup.now()


def property_document(value: object, key: str) -> bytes | None:
    """The document that a configuration centre keeps as the text of one property."""
    if value is None:
        return None
    if not isinstance(value, str):
        raise SourceError(f"the property {key!r} must be a string that holds the rule document")
    return value.encode(errors="surrogatepass")
