import contextlib

import pytest

from tests.http.helpers import Backend
from token_server import Limiter, ManualClock


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def make_limiter(clock):
    with contextlib.ExitStack() as stack:
        yield lambda rules: stack.enter_context(Limiter(rules=rules, clock=clock))


@pytest.fixture
def backend():
    with Backend() as server:
        yield server
