"""`entry`, `protect` and `Blocked`, from plain functions."""

import inspect
import pickle
import threading

import pytest

from tests.library.helpers import admitted, breaker, enters, fail, per_value, quota
from token_server import AuthorityRule, Blocked, FlowRule, Grade, Reason, SystemRule, call_context


def lookup(user, region="eu", *, plan=None):
    """Find a user."""
    return user


def broken(user):
    raise OSError(user)


def test_an_entry_holds_its_decision_and_a_refusal_skips_the_block(make_limiter):
    limiter = make_limiter(quota(3))
    with limiter.entry("a", 2) as entry:
        assert entry.decision.remaining == 1
    with pytest.raises(Blocked) as refusal, limiter.entry("a", 2):
        pytest.fail("the block ran")
    assert (refusal.value.resource, refusal.value.decision.reason) == ("a", Reason.OVER_LIMIT)


def test_blocked_says_which_rule_refused_and_when_to_retry(manual, clock):
    limiter = manual(FlowRule(resource="orders", count=1, duration_in_sec=60))
    assert enters(limiter, "orders")
    clock.advance(18)
    with pytest.raises(
        Blocked, match=r'^orders is refused by the flow rule "orders: 1 a minute.*"; retry in 42 s$'
    ):
        limiter.entry("orders").__enter__()
    with pytest.raises(Blocked, match=r"retrying will not help$"):
        limiter.entry("orders", 2).__enter__()


def test_blocked_stays_on_one_line_and_crosses_processes(manual):
    with pytest.raises(Blocked) as refusal:
        manual(quota(0, "(?s).*", regex=True)).entry("a\nb").__enter__()
    assert "\n" not in str(refusal.value)
    copy = pickle.loads(pickle.dumps(refusal.value))
    assert (str(copy), copy.decision) == (str(refusal.value), refusal.value.decision)


def test_an_entry_stands_for_one_call(manual):
    with (entry := manual(quota(5)).entry("a")), pytest.raises(RuntimeError, match="one call"):
        entry.__enter__()


def test_the_origin_travels_down_the_chain_and_no_further(manual):
    limiter = manual(quota(0, limit_app="web"))
    with limiter.entry("outer", origin="web"):
        assert not limiter.acquire("a")
        assert limiter.acquire("a", origin="app")
    assert limiter.acquire("a")
    with call_context(origin="web"):
        assert not enters(limiter)
        elsewhere = []
        thread = threading.Thread(target=lambda: elsewhere.append(enters(limiter)))
        thread.start()
        thread.join()
        assert elsewhere == [True]
    assert enters(limiter)


def test_the_resource_is_named_after_the_function_which_keeps_its_face(manual):
    limiter = manual(quota(2, f"{__name__}.lookup"))
    bare, called = limiter.protect(lookup), limiter.protect()(lookup)
    assert (bare("ann"), called("bob")) == ("ann", "bob")
    with pytest.raises(Blocked):
        bare("cy")
    assert (bare.__name__, bare.__doc__) == ("lookup", "Find a user.")
    assert inspect.signature(bare) == inspect.signature(lookup)


@pytest.mark.parametrize(
    ("index", "first", "same", "other"),
    [
        (0, lambda f: f("ann"), lambda f: f(region="us", user="ann"), lambda f: f(user="bob")),
        (1, lambda f: f("ann"), lambda f: f("bob", region="eu"), lambda f: f("ann", "us")),
        (-1, lambda f: f("ann", plan="pro"), lambda f: f("bob", "us", plan="pro"), lambda f: f("ann")),
    ],
    ids=["by name", "by default", "keyword only"],
)
def test_arguments_reach_per_value_rules_however_they_were_passed(manual, index, first, same, other):
    guarded = manual(per_value(1, param_idx=index)).protect("a")(lookup)
    first(guarded)
    with pytest.raises(Blocked):
        same(guarded)
    assert other(guarded)


def test_the_receiver_of_a_method_is_no_argument(manual):
    limiter = manual(per_value(1))

    class Shop:
        @limiter.protect("a", on_blocked=lambda self, user: "busy")
        def order(self, user):
            return "done"

        @classmethod
        @limiter.protect("a", on_blocked=lambda cls, user: "busy")
        def browse(cls, user):
            return "done"

    assert [Shop().order("ann"), Shop().order(user="ann"), Shop.browse("ann")] == ["done", "busy", "busy"]
    assert Shop.browse("bob") == "done"


def test_protect_passes_its_options_on(manual):
    limiter = manual(quota(5, limit_app="web"), SystemRule(qps=2))
    guarded = limiter.protect("a", count=2, origin="web", inbound=True)(lookup)
    guarded("ann")
    with pytest.raises(Blocked, match="system"):
        guarded("ann")
    assert admitted(limiter, 9, origin="web") == 3


def test_on_blocked_answers_a_refusal_and_fallback_does_not(manual):
    limiter = manual(quota(0))
    answered = limiter.protect("a", on_blocked=lambda user, error: (user, error.decision.reason))(lookup)
    assert answered(user="ann") == ("ann", Reason.OVER_LIMIT)
    with pytest.raises(Blocked):
        limiter.protect("a", fallback=lambda user: "cached")(lookup)("ann")


def test_fallback_answers_an_exception_and_then_the_open_breaker(manual):
    protect = manual(breaker()).protect(
        "a", on_blocked=lookup, fallback=lambda user, error: (user, type(error))
    )
    guarded = protect(broken)
    assert [guarded("ann"), guarded("bob")] == [("ann", OSError), ("bob", Blocked)]


def test_on_blocked_answers_an_open_breaker_but_no_exception(manual):
    guarded = manual(breaker()).protect("a", on_blocked=lambda user: "busy")(broken)
    with pytest.raises(OSError, match="ann"):
        guarded("ann")
    assert guarded("ann") == "busy"


@pytest.mark.parametrize("options", [{"errors": KeyError}, {"ignore": OSError}], ids=str)
def test_an_exception_that_is_no_error_passes_the_fallback_by(manual, options):
    guarded = manual(breaker()).protect("a", fallback=lookup, **options)(broken)
    for _ in range(2):
        with pytest.raises(OSError, match="ann"):
            guarded("ann")


def test_handlers_do_not_answer_a_refusal_further_down(manual):
    limiter = manual(quota(0, "inner"))
    inner = limiter.protect("inner")(lookup)
    with pytest.raises(Blocked, match=r"^inner"):
        limiter.protect("outer", on_blocked=lookup, fallback=lookup)(lambda user: inner(user))("ann")


def test_a_fallback_runs_after_the_slot_is_free(manual):
    limiter = manual(FlowRule(resource="a", count=1, grade=Grade.CONCURRENCY))
    assert limiter.protect("a", fallback=lambda user: enters(limiter))(broken)("ann") is True


def test_fail_counts_an_error_without_an_exception(manual):
    limiter = manual(breaker())
    assert enters(limiter)
    fail(limiter)
    assert not enters(limiter)


def test_what_cannot_be_guarded_is_refused_when_it_is_decorated(manual):
    def generator():
        yield

    async def handler(user):
        pass

    limiter = manual(quota(1))
    with pytest.raises(TypeError, match="generator"):
        limiter.protect(generator)
    with pytest.raises(TypeError, match="async"):
        limiter.protect("a", fallback=handler)(lookup)


def test_no_origin_is_left_behind_by_entries_that_end_out_of_order(manual):
    limiter = manual(AuthorityRule(resource="a", limit_app="admin,guest"))

    def stream(origin):
        with call_context(origin=origin), limiter.entry("stream"):
            yield

    first, second = stream("admin"), stream("guest")
    for step in (next, list):
        step(first)
        step(second)
    assert not limiter.acquire("a")


def test_a_static_or_class_method_may_be_protected_from_outside(manual):
    limiter = manual(per_value(1))

    class Shop:
        @limiter.protect("a")
        @staticmethod
        def order(user):
            return user

        @limiter.protect("a")
        @classmethod
        def browse(cls, user):
            return cls

    assert (Shop().order("ann"), Shop().browse("bob")) == ("ann", Shop)
    assert not any(limiter.acquire("a", args=[user]) for user in ("ann", "bob"))


def test_a_handler_may_be_a_built_in(manual):
    assert manual(quota(0)).protect("a", on_blocked=dict)(lookup)(user="ann") == {"user": "ann"}


def test_annotations_may_name_what_does_not_exist_yet(make_limiter):
    limiter = make_limiter(quota(1))

    def apologise(order: Order, error: Order) -> Order:
        return type(error).__name__

    class Order:
        @limiter.protect("a", on_blocked=apologise)
        def copy(self) -> Order:
            return "copied"

    assert [Order().copy(), Order().copy()] == ["copied", "Blocked"]
