"""The commands that show and reset usage, and stored rules beside a limiter's own."""

import json

import pytest

from tests.library.helpers import LONG, admitted, breaker, enters, fail, hold, quota
from tests.support.programs import wait_until
from tests.support.token_server import run_command

TOTAL = {"resource": "a", "count": 10, "durationInSec": LONG}
EACH = {"resource": "a", "count": 4, "durationInSec": LONG, "paramIdx": 0}


@pytest.fixture
def command(shared_redis, namespace):
    return lambda *arguments: run_command(*arguments, "--redis", shared_redis.url, "--namespace", namespace)


@pytest.fixture
def push(command, tmp_path):
    def push(document):
        (path := tmp_path / "rules.json").write_text(json.dumps(document))
        result = command("rules", "push", path)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return push


def test_usage_and_reset_act_on_what_a_limiter_counted(command, push, on_redis):
    push({"flow": [TOTAL], "param-flow": [EACH]})
    limiter = on_redis()
    assert [admitted(limiter, 3, args=[user]) for user in (7, "bob")] == [3, 3]

    assert "6 of 10 used, 4 left" in command("usage", "a").stdout
    (usage,) = json.loads(command("usage", "a", "--value", "7", "--json").stdout)
    assert (usage["used"], usage["limit"], usage["remaining"], usage["rule"]["paramIdx"]) == (3, 4, 1, 0)

    assert command("reset", "a", "--value", "7").returncode == 0
    assert [limiter.usage("a", value)[0].used for value in (None, 7, "bob")] == [6, 0, 3]
    assert command("reset", "a").returncode == 0
    assert [admitted(limiter, 9, args=[user]) for user in (7, "bob", "cy")] == [4, 4, 2]


@pytest.mark.parametrize("name", ["usage", "reset"])
def test_a_command_that_has_nothing_to_act_on_says_why(command, name):
    for result, cause in [(command(name, "a"), "no stored"), (run_command(name, "a"), "--redis")]:
        assert result.returncode != 0
        assert cause in result.stderr
        assert "Traceback" not in result.stderr


def test_push_and_diff_say_when_an_edit_resets_usage_and_are_right(command, push, on_redis):
    push({"flow": [TOTAL]})
    limiter = on_redis()
    assert admitted(limiter, 20) == 10

    assert "resets" not in push({"flow": [TOTAL | {"count": 12}]})
    wait_until(lambda: limiter.usage("a")[0].limit == 12)
    assert admitted(limiter, 20) == 2

    assert "resets its usage" in push({"flow": [TOTAL | {"count": 11, "durationInSec": 2 * LONG}]})
    wait_until(lambda: limiter.usage("a")[0].limit == 11)
    assert admitted(limiter, 20) == 11

    assert "resets" not in command("rules", "diff", 1, 2).stdout
    assert "resets its usage" in command("rules", "diff", 2, 3).stdout


def test_stored_rules_replace_a_limiters_own_for_their_resource(push, on_redis):
    limiter = on_redis(quota(2), quota(2, "b"))
    assert admitted(limiter, 20) == 2
    push({"flow": [TOTAL]})
    wait_until(lambda: limiter.usage("a")[0].limit == 10)
    assert [admitted(limiter, 20, resource) for resource in "ab"] == [8, 2]
    assert admitted(on_redis(), 20, "b") == 20  # Own rules are never published.


def test_an_open_breaker_stays_open_through_an_edit_of_other_rules(push, on_redis):
    limiter = on_redis(breaker("bank", time_window=LONG))
    fail(limiter, resource="bank")
    push({"flow": [TOTAL]})
    wait_until(lambda: limiter.usage("a"))
    assert not limiter.acquire("bank")


@pytest.mark.parametrize("cluster_mode", [True, False])
def test_slots_and_calendar_quotas_carry_over_an_edit_of_their_count(push, on_redis, cluster_mode):
    def rules(count):
        shared = {"count": count, "clusterMode": cluster_mode}
        return {
            "flow": [
                {"resource": "a", "grade": "concurrency"} | shared,
                {"resource": "monthly", "period": "month"} | shared,
            ]
        }

    push(rules(2))
    limiter = on_redis()
    running = [hold(limiter), hold(limiter)]
    assert admitted(limiter, 5, "monthly") == 2

    push(rules(3))
    wait_until(lambda: limiter.usage("a")[0].limit == 3)
    running.append(hold(limiter))
    assert not enters(limiter)
    assert admitted(limiter, 5, "monthly") == 1
    for end in running:
        end()
    assert limiter.usage("a")[0].used == 0
