"""A bad start gives one clear line, and SIGTERM loses nothing."""

import json
import socket

import pytest

from tests.support.documents import flow_rule
from tests.support.programs import LOOPBACK, ROOT
from tests.support.token_server import run_command
from tests.support.wire import Status, flow, param


def refusal_to_start(*arguments):
    result = run_command("serve", *arguments)
    assert result.returncode != 0
    assert "Traceback" not in result.stdout + result.stderr
    (line,) = result.stderr.strip().splitlines()
    return line


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "bad.json"),
        ('{"flow": [{"resource": "orders", ', "bad.json"),
        (json.dumps({"flow": [flow_rule(1, -5)]}), "count"),
    ],
    ids=["missing", "cut short", "negative count"],
)
def test_a_bad_rule_file_stops_the_start(tmp_path, content, cause):
    file = tmp_path / "bad.json"
    if content is not None:
        file.write_text(content)

    assert cause in refusal_to_start("--rules", file)


@pytest.mark.parametrize("url", ["not a url", "http://127.0.0.1:1", "redis://127.0.0.1:port"])
def test_a_bad_redis_url_stops_the_start(url):
    assert "redis" in refusal_to_start("--redis", url).lower()


@pytest.mark.parametrize("credentials", [":not-this-one@", "nobody:not-this-one@", ""])
def test_a_wrong_redis_password_stops_the_start_and_is_not_printed(start_redis, credentials):
    redis = start_redis(password="open-sesame")

    line = refusal_to_start("--redis", f"redis://{credentials}{LOOPBACK}:{redis.port}")

    assert "password" in line.lower()
    assert "not-this-one" not in line


def test_the_right_redis_password_works_and_is_not_printed(start_redis, start_server):
    redis = start_redis(password="open-sesame")

    server = start_server("--redis", redis.url, rules={"flow": [flow_rule(1, 10)]})

    assert server.connect().flow(1).status is Status.OK
    assert redis.client().dbsize() > 0
    assert "open-sesame" not in server.banner + server.log


def test_a_port_in_use_stops_the_start():
    with socket.create_server((LOOPBACK, 0)) as taken:
        port = taken.getsockname()[1]
        line = refusal_to_start("--port", port)

    assert str(port) in line
    assert "in use" in line


def test_the_example_rules_are_served_with_no_redis(start_server):
    server = start_server("--rules", ROOT / "examples" / "rules.json")
    client = server.connect()

    assert client.admitted(flow(1), 20) == 5
    assert client.admitted(param(3, "ada"), 20) == 3
    assert client.admitted(param(3, "support-desk"), 20) == 20
    assert "memory" in server.banner


def test_sigterm_answers_what_is_in_flight(serve, redis_server):
    server = serve(rules={"flow": [flow_rule(1, 10, durationInSec=3600)]})
    client = server.connect("default")
    redis_server.freeze()
    in_flight = client.send([flow(1)] * 15)
    server.connect("default")  # By the time this ping is answered, the earlier bytes have been read.

    server.process.terminate()
    redis_server.thaw()

    assert [reply.status for reply in client.collect(in_flight)] == [Status.OK] * 10 + [Status.BLOCKED] * 5
    assert server.process.wait(30) == 0
    assert "stopped after 15 decisions, 0 in fallback" in server.log


def test_sigterm_gives_back_leased_tokens(serve):
    limit, spent = 10_000_000, 20_000
    server = serve(rules={"flow": [flow_rule(1, limit, durationInSec=3600)]})
    assert server.connect().admitted(flow(1), spent) == spent

    assert server.stop() == 0

    client = server.start().connect()
    assert client.flow(1, limit - spent).status is Status.OK
    assert client.flow(1).status is Status.BLOCKED
