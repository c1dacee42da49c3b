import asyncio
import contextlib
import uuid

import pytest
import trio

from tests.library.helpers import PATIENT_MS, SleeplessClock
from tests.support.redis_server import RedisServer
from token_server import Limiter, ManualClock


@pytest.fixture(scope="session")
def shared_redis():
    """For tests that keep to their own namespace and do Redis no harm."""
    with RedisServer() as server:
        yield server


@pytest.fixture
def namespace():
    return uuid.uuid4().hex


@pytest.fixture
def open_limiter():
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Limiter(*arguments, **options))


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def manual(open_limiter, clock):
    """Make a limiter of some rules on the test's `clock`."""
    return lambda *rules: open_limiter(rules=rules, clock=clock)


@pytest.fixture
def sleepless(open_limiter):
    """Make a limiter, and its clock, on which a call that waits holds up no other."""
    clock = SleeplessClock()
    return lambda *rules: (open_limiter(rules=rules, clock=clock), clock)


@pytest.fixture
def on_redis(open_limiter, shared_redis, namespace):
    """Make a limiter of some rules. Each is another node in the test's namespace."""
    return lambda *rules: open_limiter(
        shared_redis.url, namespace=namespace, rules=rules or None, redis_timeout_ms=PATIENT_MS
    )


@pytest.fixture(params=["memory", "redis"])
def make_limiter(request, open_limiter):
    """Make a limiter of some rules on the real clock, counting in this process or in Redis."""
    if request.param == "redis":
        return request.getfixturevalue("on_redis")
    return lambda *rules: open_limiter(rules=rules)


class Asyncio:
    Event = asyncio.Event
    sleep = staticmethod(asyncio.sleep)

    @staticmethod
    def run(main):
        return asyncio.run(main())

    @staticmethod
    async def together(*functions):
        await asyncio.gather(*(function() for function in functions))

    @staticmethod
    async def cancel_after(seconds, function):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(function(), seconds)


class Trio:
    Event = trio.Event
    sleep = staticmethod(trio.sleep)
    run = staticmethod(trio.run)

    @staticmethod
    async def together(*functions):
        async with trio.open_nursery() as nursery:
            for function in functions:
                nursery.start_soon(function)

    @staticmethod
    async def cancel_after(seconds, function):
        with trio.move_on_after(seconds) as scope:
            await function()
        assert scope.cancelled_caught


@pytest.fixture(params=[Asyncio, Trio], ids=["asyncio", "trio"])
def loop(request):
    return request.param
