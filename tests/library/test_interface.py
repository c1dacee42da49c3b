"""What the package exports and imports, its types, and its answer to bad arguments."""

import asyncio
import json
import subprocess
import sys

import pytest

import token_server
from tests.library.helpers import admitted, per_value, quota
from tests.support.programs import ROOT
from token_server import Behavior, FlowRule, Limiter, RuleError, SourceError

EXPORTS = """
    ApiGroup AuthorityRule AuthorityStrategy Behavior Blocked BreakerChange BreakerGrade BreakerState
    ClusterConfig Decision DegradeRule Entry FlowRule GatewayFlowRule Grade Kind Limiter ManualClock
    OnRedisFailure ParamException ParamFlowRule ParamItem ParamSource PathMatch PathPredicate Period
    PredicateGroup Reason ResourceMode Rule RuleError SourceError StoreError Strategy SystemRule Threshold
    Usage ValueMatch call_context
"""
HEAVY = """
    trio httptools hypercorn starlette prometheus_client typer click rich httpx sqlalchemy kazoo psycopg
    pymysql token_server.server token_server.admin token_server.cli token_server.sources.feed
"""
TYPED_PROGRAM = """
from typing import assert_type

from token_server import Behavior, Decision, FlowRule, Limiter

limiter = Limiter(rules=[FlowRule(resource="a", count=5, control_behavior=Behavior.PACE)])

@limiter.protect
def bare(user: str, *, copies: int = 1) -> bytes: return b""

@limiter.protect("a", on_blocked=lambda user: 0)
async def named(user: str) -> int: return 1

class Shop:
    @limiter.protect()
    def order(self, user: str) -> float: return 1.0

async def main() -> None:
    assert_type(bare("ann", copies=2), bytes)
    assert_type(await named(user="ann"), int)
    assert_type(Shop().order("ann"), float)
    assert_type(await limiter.acquire_async("a"), Decision)
    # Strict mode fails on an ignore that is not needed.
    bare(7)  # type: ignore[arg-type]
    await named()  # type: ignore[call-arg]
    Shop().order("ann", "bob")  # type: ignore[call-arg]
"""


def test_the_exported_names():
    assert sorted(token_server.__all__) == EXPORTS.split()
    assert all(hasattr(token_server, name) for name in token_server.__all__)


def test_the_library_loads_nothing_that_only_the_server_command_or_a_source_needs(shared_redis, namespace):
    program = f"""
import sys, token_server
print(*sys.modules)
rule = token_server.FlowRule(resource="a", count=1)
assert token_server.Limiter({shared_redis.url!r}, namespace={namespace!r}, rules=rule).acquire("a")
print(*sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    on_import, in_use = (set(line.split()) for line in result.stdout.splitlines())
    assert on_import & {*HEAVY.split(), "redis", "yaml"} == set()
    assert in_use & set(HEAVY.split()) == set()
    assert "redis" in in_use


def test_protect_keeps_signatures_for_mypy(tmp_path):
    (program := tmp_path / "program.py").write_text(TYPED_PROGRAM)
    options = ["--strict", "--follow-imports=silent", "--config-file=", f"--cache-dir={tmp_path}"]
    result = subprocess.run(
        [sys.executable, "-m", "mypy", *options, program], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr


BAD_CALLS = [
    ("count", {"count": 0}),
    ("count", {"count": -1}),
    ("count", {"count": 1.0}),
    ("count", {"count": True}),
    ("count", {"count": 10**16}),
    ("resource", {"resource": ""}),
    ("resource", {"resource": "  "}),
    ("resource", {"resource": None}),
    ("resource", {"resource": ["a"]}),
    ("args", {"args": "ann"}),
    ("origin", {"origin": 7}),
]


@pytest.mark.parametrize(("name", "arguments"), BAD_CALLS, ids=str)
def test_a_bad_argument_is_named_and_costs_nothing(manual, name, arguments):
    limiter = manual(quota(2), per_value(9))
    assert limiter.acquire("a")
    for method in (limiter.acquire, limiter.entry, lambda **call: asyncio.run(limiter.acquire_async(**call))):
        with pytest.raises(ValueError, match=f"^{name} "):
            method(**{"resource": "a"} | arguments)
    assert admitted(limiter, 5) == 1


@pytest.mark.parametrize("count", [0, -1, 1.0, True])
def test_a_busy_rule_checks_the_count_too(manual, count):
    limiter = manual(quota(10**6))
    assert admitted(limiter, 100) == 100
    with pytest.raises(ValueError, match=r"^count "):
        limiter.acquire("a", count)


@pytest.mark.parametrize(
    ("name", "misuse"),
    [
        ("timeout", lambda limiter: limiter.acquire("a", timeout=-1)),
        ("timeout", lambda limiter: limiter.acquire("a", timeout=float("nan"))),
        ("timeout", lambda limiter: limiter.acquire("a", timeout="1")),
        ("ignore", lambda limiter: limiter.entry("a", ignore=[KeyError])),
        ("errors", lambda limiter: limiter.protect("a", errors="OSError")),
        ("resource", lambda limiter: limiter.protect(7)(print)),
        ("count", lambda limiter: limiter.protect("a", count=0)),
        ("resource", lambda limiter: limiter.protect("")(print)),
        ("count", lambda limiter: limiter.refund("a", -1)),
        ("resource", lambda limiter: limiter.usage("")),
        ("resource", lambda limiter: limiter.reset("")),
        ("namespace", lambda _: Limiter(namespace="")),
        ("redis_timeout_ms", lambda _: Limiter(redis_timeout_ms=0)),
    ],
)
def test_other_misuse_names_the_argument(manual, name, misuse):
    with pytest.raises(ValueError, match=name):
        misuse(manual(quota(1)))


def test_a_closed_limiter_says_so(make_limiter):
    limiter = make_limiter(quota(10**6))
    assert admitted(limiter, 100) == 100
    limiter.close()
    limiter.close()
    with pytest.raises(RuntimeError, match="closed"):
        limiter.acquire("a")


def test_rules_may_be_typed_or_named_or_numbered_in_code_or_in_a_file(open_limiter, clock, tmp_path):
    typed = FlowRule(resource="a", count=5, control_behavior=Behavior.WARM_UP_PACE)
    named = {"flow": [{"resource": "a", "count": 5, "controlBehavior": "warm-up-pace", "grade": "rate"}]}
    numbered = {"flow": [{"resource": "a", "count": 5, "controlBehavior": 3, "grade": 1}]}
    (path := tmp_path / "rules.json").write_text(json.dumps(named))
    for rules in (typed, [typed], named, numbered, path, str(path), [path, quota(1, "b")]):
        assert open_limiter(rules=rules, clock=clock).acquire("a").rule == typed


def test_a_bad_rule_names_its_field():
    with pytest.raises(RuleError, match="count"):
        Limiter(rules={"flow": [{"resource": "a", "count": -1}]})
    with pytest.raises(ValueError, match="count"):
        FlowRule(resource="a", count=-1)


def test_a_missing_rule_file_is_named(tmp_path):
    with pytest.raises(SourceError, match=r"absent\.json"):
        Limiter(rules=tmp_path / "absent.json")
