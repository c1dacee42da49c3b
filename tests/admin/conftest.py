import contextlib
import itertools

import pytest

from tests.admin.client import TOKENS, Api
from tests.support.token_server import PATIENT, TokenServer

_namespaces = (f"app-{number}" for number in itertools.count())


@pytest.fixture
def start_api(start_server):
    """Return a function that starts a server, and gives a client of its API."""
    with contextlib.ExitStack() as stack:

        def start(*arguments, **options):
            server = start_server(*TOKENS, *PATIENT, *arguments, **options)
            return stack.enter_context(Api(server))

        yield start


@pytest.fixture(scope="session")
def lone_server():
    """One server with no Redis, for tests that keep to a namespace of their own."""
    with TokenServer(*TOKENS) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture
def api(lone_server):
    with Api(lone_server, next(_namespaces)) as client:
        yield client
