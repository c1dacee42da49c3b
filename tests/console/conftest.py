"""One Chromium and one cluster for the suite. Each test has a page and a namespace of its own."""

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.browsing import TOKENS, Console
from tests.support.programs import require
from tests.support.redis_server import RedisServer
from tests.support.token_server import PATIENT, TokenServer

PATIENCE_MS = 45_000


# Module scope, because Playwright keeps an asyncio loop running, which other suites' tests must not meet.
@pytest.fixture(scope="module")
def browser():
    program = require("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic"]
        )
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def shared_redis():
    with RedisServer() as redis:
        yield redis


@pytest.fixture(scope="module")
def shared_server(shared_redis):
    with TokenServer("--redis", shared_redis.url, *PATIENT, *TOKENS) as server:
        yield server


@pytest.fixture(scope="module")
def api_client():
    with httpx.Client(timeout=60) as client:
        yield client


@pytest.fixture
def page(browser):
    """A page that fails its test on a script error, a breach of the content policy, or an outside request."""
    faults = []

    def hear(message):
        # Chromium logs every 4xx, which tests of bad input ask for.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def check(request):
        if not request.url.removeprefix("blob:").startswith("http://127.0.0.1:"):
            faults.append(request.url)

    with browser.new_context(viewport={"width": 1280, "height": 900}, color_scheme="light") as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("console", hear)
        page.on("request", check)
        page.on("pageerror", lambda error: faults.append(error.stack))
        yield page
    assert faults == []


@pytest.fixture
def console_of(page, api_client):
    return lambda server, namespace="default": Console(page, api_client, server, namespace)


@pytest.fixture
def console(console_of, shared_server, request):
    return console_of(shared_server, request.node.originalname.removeprefix("test_")[:60])
