"""The async forms, under asyncio and trio."""

import asyncio
import functools
import inspect
import threading

import pytest

from tests.library.helpers import PATIENT_MS, breaker, enters, per_value, quota
from tests.support.programs import wait_until
from token_server import Behavior, Blocked, FlowRule, Grade, Strategy, call_context

ONE_SLOT = FlowRule(resource="a", count=1, grade=Grade.CONCURRENCY)


def test_many_tasks_get_exactly_the_limit(make_limiter, loop):
    limiter, results = make_limiter(quota(1500), per_value(20, "b")), []

    async def caller(user):
        for _ in range(25):
            results.append(("a", bool(await limiter.acquire_async("a"))))
            results.append(("b", bool(await limiter.acquire_async("b", args=[user]))))

    loop.run(lambda: loop.together(*(functools.partial(caller, number % 30) for number in range(90))))
    assert (results.count(("a", True)), results.count(("b", True))) == (1500, 600)


def test_tasks_never_exceed_a_concurrency_limit(make_limiter, loop):
    limiter, inside, refused = make_limiter(FlowRule(resource="a", count=3, grade=Grade.CONCURRENCY)), [], []

    async def main():
        everyone_answered = loop.Event()

        def note(outcomes):
            outcomes.append(1)
            if len(inside) + len(refused) == 20:
                everyone_answered.set()

        @limiter.protect("a", on_blocked=lambda: note(refused))
        async def caller():
            note(inside)
            await everyone_answered.wait()

        await loop.together(*[caller] * 20)

    loop.run(main)
    assert len(inside) == 3
    assert limiter.usage("a")[0].used == 0


def test_protect_takes_async_functions_and_either_kind_of_handler(make_limiter, loop):
    limiter = make_limiter(per_value(1), breaker())

    async def cached(user, error):
        return type(error)

    @limiter.protect("a", on_blocked=lambda user: "busy", fallback=cached)
    async def fetch(user):
        await loop.sleep(0)
        return {"ann": "found"}[user]

    async def main():
        return [await fetch("ann"), await fetch(user="ann"), await fetch("bob"), await fetch("cy")]

    assert inspect.iscoroutinefunction(fetch)
    assert loop.run(main) == ["found", "busy", KeyError, Blocked]


def test_each_task_has_its_own_origin_and_chain_and_hands_them_to_its_children(manual, loop):
    limiter = manual(quota(0, limit_app="web"), quota(0, "b", strategy=Strategy.CHAIN, ref_resource="web"))
    seen = {}

    async def child(name):
        seen[name] = [bool(await limiter.acquire_async(resource)) for resource in "ab"]

    async def request(name):
        with call_context(origin=name):
            async with limiter.entry(name):
                await loop.sleep(0.01)
                await loop.together(lambda: child(name))

    loop.run(lambda: loop.together(lambda: request("web"), lambda: request("app")))
    assert seen == {"web": [False, False], "app": [True, True]}


def test_cancellation_frees_the_slot_and_is_neither_an_error_nor_answered(make_limiter, loop):
    limiter = make_limiter(ONE_SLOT, breaker())

    @limiter.protect("a", fallback=lambda: pytest.fail("the fallback ran"))
    async def slow():
        await loop.sleep(60)

    loop.run(lambda: loop.cancel_after(0.05, slow))
    wait_until(lambda: enters(limiter), 3)


def test_cancellation_while_waiting_for_a_turn_frees_the_slot(make_limiter, loop):
    pacing = quota(1, control_behavior=Behavior.PACE, max_queueing_time_ms=10**7, limit_app="web")
    limiter = make_limiter(ONE_SLOT, pacing)
    assert enters(limiter, origin="web")

    async def queued():
        async with limiter.entry("a", origin="web"):
            pytest.fail("its turn came")

    loop.run(lambda: loop.cancel_after(0.05, queued))
    wait_until(lambda: enters(limiter), 3)


def test_cancellation_while_waiting_for_redis_frees_the_slot(open_limiter, redis_server, loop):
    limiter = open_limiter(redis_server.url, rules=ONE_SLOT, redis_timeout_ms=PATIENT_MS)
    other = open_limiter(redis_server.url, rules=ONE_SLOT, redis_timeout_ms=PATIENT_MS)
    redis_server.freeze()

    async def waiting():
        async with limiter.entry("a"):
            pytest.fail("a frozen Redis answered")

    loop.run(lambda: loop.cancel_after(0.05, waiting))
    redis_server.thaw()
    wait_until(lambda: limiter.usage("a")[0].used == 0)
    assert enters(other)


@pytest.mark.parametrize("thread_waits_too", [False, True])
def test_the_loop_runs_on_while_redis_is_slow(open_limiter, redis_server, loop, thread_waits_too):
    limiter, decisions = open_limiter(redis_server.url, rules=quota(5), redis_timeout_ms=PATIENT_MS), []
    redis_server.freeze()
    thread = threading.Thread(target=lambda: thread_waits_too and limiter.acquire("a"))
    thread.start()

    async def caller():
        decisions.append(await limiter.acquire_async("a"))

    async def bystander():
        for _ in range(10):
            await loop.sleep(0.01)
        assert not decisions
        redis_server.thaw()

    loop.run(lambda: loop.together(caller, bystander))
    thread.join()
    assert [(each.allowed, each.degraded) for each in decisions] == [(True, False)]


@pytest.mark.parametrize("behavior", [Behavior.PACE, Behavior.REJECT])
def test_the_loop_runs_on_while_a_call_waits_for_its_token(make_limiter, loop, behavior):
    limiter = make_limiter(quota(1, control_behavior=behavior, max_queueing_time_ms=10**7))
    assert limiter.acquire("a")
    loop.run(lambda: loop.cancel_after(0.05, lambda: limiter.acquire_async("a", timeout=10**4)))


def test_one_limiter_serves_threads_and_several_loops_at_once(make_limiter, loop):
    limiter, results = make_limiter(per_value(1)), []

    async def caller():
        for user in range(300):
            results.append(bool(await limiter.acquire_async("a", args=[user])))

    def blocking():
        results.extend([bool(limiter.acquire("a", args=[user])) for user in range(300)])

    targets = [blocking, *[lambda: loop.run(lambda: loop.together(caller, caller))] * 2]
    threads = [threading.Thread(target=target) for target in targets]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (len(results), sum(results)) == (1500, 300)


def test_an_object_whose_call_is_async_is_guarded_while_it_runs(manual, loop):
    class Fetch:
        async def __call__(self):
            raise OSError

    guarded = manual(breaker()).protect("a", fallback=lambda error: type(error))(Fetch())
    assert [loop.run(guarded), loop.run(guarded)] == [OSError, Blocked]


def test_a_task_left_in_a_closed_loop_harms_no_other_call(open_limiter, redis_server):
    limiter = open_limiter(redis_server.url, rules=[per_value(5)], redis_timeout_ms=500)
    redis_server.freeze()
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    abandoned = loop.create_task(limiter.acquire_async("a", args=("abandoned",)))
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()

    assert limiter.acquire("a", args=("later",))
    assert not abandoned.done()
    redis_server.thaw()
