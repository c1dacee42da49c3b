"""Outgoing calls to a real local upstream, through each client."""

import asyncio
import contextlib
import gc

import httpx
import pytest
import requests

from tests.http.helpers import breaker, one_at_a_time
from tests.support.programs import free_port
from token_server import Blocked, Reason
from token_server.integrations.httpx import AsyncLimiterTransport, LimiterTransport
from token_server.integrations.outgoing import resources_of
from token_server.integrations.requests import LimiterAdapter, make_response

CLIENT_ERRORS = (httpx.TransportError, requests.RequestException)


class Httpx:
    respond = staticmethod(lambda status, body: httpx.Response(status, content=body))

    def __init__(self, limiter, **handlers):
        self.client = httpx.Client(transport=LimiterTransport(limiter, **handlers))
        self.close = self.client.close

    def get(self, url, timeout=30):
        return self.client.get(url, timeout=timeout)

    def open(self, url):
        return self.client.send(self.client.build_request("GET", url), stream=True)

    def hang_up(self, response):
        response.close()


class AsyncHttpx(Httpx):
    def __init__(self, limiter, **handlers):
        self.client = httpx.AsyncClient(transport=AsyncLimiterTransport(limiter, **handlers))
        self.runner = asyncio.Runner()

    def get(self, url, timeout=30):
        return self.runner.run(super().get(url, timeout))

    def open(self, url):
        return self.runner.run(super().open(url))

    def hang_up(self, response):
        self.runner.run(response.aclose())

    def close(self):
        self.runner.run(self.client.aclose())
        self.runner.close()


class Requests(Httpx):
    respond = staticmethod(make_response)

    def __init__(self, limiter, **handlers):
        self.client = requests.Session()
        self.client.trust_env = False
        self.client.mount("http://", LimiterAdapter(limiter, **handlers))
        self.close = self.client.close

    def open(self, url):
        return self.client.get(url, stream=True)


@pytest.fixture(params=[Httpx, AsyncHttpx, Requests])
def kind(request):
    return request.param


@pytest.fixture
def make_client(kind, make_limiter):
    with contextlib.ExitStack() as stack:
        yield lambda rules, **handlers: stack.enter_context(
            contextlib.closing(kind(make_limiter(rules), **handlers))
        )


@pytest.mark.parametrize(
    ("url", "service", "path"),
    [
        ("https://user:p%40ss@API.Example:443/a?key=secret#top", "https://api.example", "/a"),
        ("http://api.example:443", "http://api.example:443", "/"),
        ("http://[::1]:80//a/../%62", "http://[::1]", "/b"),
        ("http://api.example:8080/A", "http://api.example:8080", "/A"),
    ],
)
def test_a_url_enters_its_service_and_its_path(url, service, path):
    assert resources_of(url) == (service, service + path)


def test_both_resources_are_charged_or_neither(make_client, backend):
    counts = {backend.url: 3, f"{backend.url}/a": 1}
    client = make_client({"flow": [{"resource": name, "count": count} for name, count in counts.items()]})
    outcomes = []
    for path in ("/a?page=1", "/a?page=2", "/b", "/c", "/d"):
        try:
            outcomes.append(client.get(backend.url.replace("//", "//user:secret@") + path).text)
        except Blocked as blocked:
            outcomes.append(blocked.resource)
    assert outcomes == ["ok", f"{backend.url}/a", "ok", "ok", backend.url]
    assert backend.paths == ["/a?page=1", "/b", "/c"]


@pytest.mark.parametrize("fault", [None, "hang up", "silence", "short body"])
def test_a_failing_upstream_opens_the_breaker_and_recovery_closes_it(make_client, backend, clock, fault):
    client = make_client({"degrade": [breaker(backend.url)]})
    backend.status, backend.fault = (200 if fault else 503), fault
    for _ in range(2):
        with pytest.raises(CLIENT_ERRORS) if fault else contextlib.nullcontext():
            client.get(backend.url, timeout=0.05 if fault == "silence" else 30)
    backend.status, backend.fault = 200, None
    with pytest.raises(Blocked) as refusal:
        client.get(backend.url)
    assert refusal.value.decision.reason is Reason.BREAKER_OPEN
    clock.advance(10)
    assert [client.get(backend.url).text for _ in range(3)] == ["ok"] * 3


def test_a_refused_connection_counts_and_a_4xx_does_not(make_client, backend):
    nobody = f"http://127.0.0.1:{free_port()}"
    client = make_client({"degrade": [breaker(backend.url, errors=1), breaker(nobody, errors=1)]})
    backend.status = 404
    assert [client.get(backend.url).status_code for _ in range(2)] == [404, 404]
    with pytest.raises(CLIENT_ERRORS):
        client.get(nobody)
    with pytest.raises(Blocked):
        client.get(nobody)


def test_handlers_supply_the_response(make_client, kind, backend):
    rules = {
        "flow": [{"resource": f"{backend.url}/a", "count": 0}],
        "degrade": [breaker(backend.url, errors=1)],
    }
    client = make_client(
        rules,
        on_blocked=lambda request, error: kind.respond(429, error.decision.reason.encode()),
        fallback=lambda request: kind.respond(200, f"cached {request.url}".encode()),
    )
    backend.status = 500
    texts = [client.get(backend.url + path).text for path in ("/a", "/b", "/c")]
    assert texts == ["over_limit", "ok", f"cached {backend.url}/c"]


def test_a_streamed_response_holds_its_slot_until_it_is_closed(make_client, backend):
    client = make_client({"flow": [one_at_a_time(backend.url)]})
    response = client.open(backend.url)
    with pytest.raises(Blocked):
        client.get(backend.url)
    client.hang_up(response)
    assert [client.get(backend.url).text for _ in range(2)] == ["ok", "ok"]


def test_a_response_that_nobody_closes_gives_its_slot_back(make_limiter, backend):
    with contextlib.closing(Requests(make_limiter({"flow": [one_at_a_time(backend.url)]}))) as client:
        gc.disable()  # The slot must not wait for a collection.
        try:
            client.open(backend.url)
            assert client.get(backend.url).text == "ok"
        finally:
            gc.enable()
