"""Fixtures that every suite shares, and the rule that nothing is skipped in CI."""

import contextlib
import os

import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.redis_server import RedisServer  # noqa: E402
from tests.support.token_server import TokenServer  # noqa: E402


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path_factory):
    """Keep tests away from the user's own state directory and settings."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    for name in [name for name in os.environ if name.startswith("TOKEN_SERVER_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def start_redis():
    """Return a function that takes `RedisServer`'s arguments and gives a running Redis."""
    with contextlib.ExitStack() as stack:
        yield lambda *config, **options: stack.enter_context(RedisServer(*config, **options))


@pytest.fixture
def redis_server(start_redis):
    return start_redis()


@pytest.fixture
def start_server():
    """Return a function that takes `TokenServer`'s arguments and gives a running server."""
    with contextlib.ExitStack() as stack:

        def start(*arguments, **options):
            server = stack.enter_context(TokenServer(*arguments, **options))
            stack.callback(lambda: print(server.log))  # pytest shows it when the test fails.
            return server

        yield start


def fail_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped in CI. {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return fail_if_skipped_in_ci((yield))
