"""Decisions over HTTP, from a real server on a real Redis. Each test has resources of its own."""

import json
import re
import socket
import time

import httpx
import pytest

from tests.http.helpers import breaker, by, group, hourly, one_at_a_time
from tests.support.redis_server import RedisServer
from tests.support.token_server import PATIENT, TokenServer, run_command
from token_server import Limiter

BASE = "/v1/namespaces/default"
ODD_NAME = 'é"\r\nSet-Cookie: a=b'

RULES = {
    "flow": [
        {"resource": "orders", "count": 3, "durationInSec": 3600},
        {"resource": "shared", "count": 3, "durationInSec": 3600},
        {"resource": "pipelined", "count": 2, "durationInSec": 3600},
        {"resource": "paced", "count": 2, "controlBehavior": "pace", "maxQueueingTimeMs": 5000},
        {"resource": ODD_NAME, "count": 0},
        one_at_a_time("watched"),
    ],
    "param-flow": [{"resource": "login", "paramIdx": 0, "count": 1, "durationInSec": 3600}],
    "authority": [{"resource": "private", "limitApp": "billing,账单"}],
    "degrade": [breaker("watched")],
    "gw-api-group": [group("pool", "/pool/**"), group("shut", "/shut")],
    "gw-flow": [
        hourly("pool", 10),
        hourly("shut", 0),
        hourly("small", 3),
        hourly("each-client", 1, paramItem=by("client-ip")),
        hourly("via/envoy", 1, paramItem=by("url-param", "key")),
    ],
}


@pytest.fixture(scope="module")
def redis():
    with RedisServer() as redis:
        yield redis


@pytest.fixture(scope="module")
def server(redis):
    with TokenServer("--redis", redis.url, *PATIENT, rules=RULES) as server:
        yield server
        assert "Traceback" not in server.log


@pytest.fixture(scope="module")
def client(server):
    with httpx.Client(base_url=server.http_url + BASE, trust_env=False, timeout=30) as client:
        yield client


def acquire(client, resource, **fields):
    return client.post("/acquire", json={"resource": resource, **fields})


def check(client, options, uri="/", **headers):
    return client.get(f"/gateway?{options}", headers={"X-Forwarded-Uri": uri, **headers})


def posted(resource, *headers):
    body = json.dumps({"resource": resource})
    lines = [f"POST {BASE}/acquire HTTP/1.1", *headers, f"Content-Length: {len(body)}", "", body]
    return "\r\n".join(lines).encode()


def exchange(server, *parts):
    """Send the parts, and return all that arrives until the server closes the connection."""
    with socket.create_connection(("127.0.0.1", server.http_port), timeout=60) as connection:
        for part in parts:
            connection.sendall(part)
        return connection.makefile("rb").read()


def statuses_in(replies):
    return [int(status) for status in re.findall(rb"HTTP/1\.1 (\d{3}) ", replies)]


def test_acquire_gives_the_decisions_fields(client):
    allowed, refused, last = (acquire(client, "orders", count=count) for count in (2, 2, 1))
    assert [each.status_code for each in (allowed, refused, last)] == [200, 429, 200]
    assert allowed.json() == {
        "allowed": True,
        "reason": "within_limit",
        "rule": {"kind": "flow", "resource": "orders"},
        "degraded": False,
        "limit": 3,
        "remaining": 1,
        "retry_after": None,
        "reset_after": pytest.approx(3420, abs=181),
        "wait": 0,
    }
    assert refused.json()["reason"] == "over_limit"
    assert int(refused.headers["Retry-After"]) == pytest.approx(refused.json()["retry_after"], abs=1)


def test_acquire_takes_args_and_an_origin(client):
    values = ([7], ["7"], [[8, 9]], [9], [None])
    assert [acquire(client, "login", args=args).status_code for args in values] == [200, 429, 200, 429, 200]
    assert acquire(client, "private", origin="billing").status_code == 200
    assert acquire(client, "private", origin=None).json()["reason"] == "not_authorized"
    assert acquire(client, "unnamed").json()["reason"] == "no_rule"


def test_the_server_and_the_library_share_a_quota(client, redis):
    with Limiter(redis.url, redis_timeout_ms=20_000) as limiter:
        assert limiter.acquire("shared", 2)
    assert [acquire(client, "shared").status_code for _ in range(2)] == [200, 429]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (b'{"resource": "a"', "not valid JSON"),
        (b"", "not valid JSON"),
        (b'{"resource": "\xff"}', "not valid JSON"),
        (b"[" * 10_000, "not valid JSON"),
        (b'{"resource": "a", "args": [NaN]}', "not valid JSON"),
        (b"[]", "JSON object"),
        (b"{}", "resource"),
        (b'{"resource": 7}', "resource"),
        (b'{"resource": "a", "cuont": 2}', "cuont"),
        (b'{"resource": "a", "count": 0}', "count"),
        (b'{"resource": "a", "count": true}', "count"),
        (b'{"resource": "a", "count": 1e99}', "count"),
        (b'{"resource": "a", "args": "user"}', "args"),
        (b'{"resource": "a", "args": [1, {}]}', "args[1]"),
        (b'{"resource": "a", "origin": 7}', "origin"),
        (json.dumps({"resource": "login", "args": [list(range(1001))]}).encode(), "args"),
    ],
    ids=lambda value: str(value[:40]),
)
def test_a_bad_body_is_a_400_that_names_the_cause(client, body, named):
    answer = client.post("/acquire", content=body)
    assert answer.status_code == 400
    assert named in answer.json()["detail"]


def test_a_wrong_address_or_method_is_explained(client, server):
    for endpoint in ("acquire", "gateway?route=a"):
        answer = client.post(f"{server.http_url}/v1/namespaces/sh%C3%B6p/{endpoint}", json={"resource": "a"})
        assert (answer.status_code, "'shöp'" in answer.json()["detail"]) == (404, True)
    assert client.get("/other").status_code == 404
    assert client.get("/acquire").headers["Allow"] == "POST"


def test_a_rule_name_stays_text(client):
    refused = acquire(client, ODD_NAME)
    assert refused.json()["rule"]["resource"] == ODD_NAME
    assert "Set-Cookie" not in refused.headers


def test_pipelined_replies_keep_their_order_behind_a_paced_one(server):
    resources = ["paced", "paced", "pipelined", "", "pipelined", "pipelined"]
    began = time.monotonic()
    replies = exchange(server, b"".join(map(posted, resources)) + posted("unnamed", "Connection: close"))
    assert statuses_in(replies) == [200, 200, 200, 400, 200, 429, 200]
    assert re.findall(rb'"resource":"(\w+)"', replies) == [b"paced"] * 2 + [b"pipelined"] * 3
    assert time.monotonic() - began > 0.4


def test_an_oversized_request_is_cut_off(server, client):
    assert client.post("/acquire", content=b" " * 1_000_000).status_code == 413
    assert statuses_in(exchange(server, b"GET / HTTP/1.1\r\nX: " + b"a" * 200_000)) == [431]


def test_the_gateway_charges_a_route_and_its_group_together(client):
    assert [check(client, "route=small", "/pool/a").status_code for _ in range(10)] == [200] * 3 + [429] * 7
    assert [check(client, "route=other", "/pool/b").status_code for _ in range(10)] == [200] * 7 + [429] * 3


@pytest.mark.parametrize("uri", ["/shut?a=1", "//shut", "/a/../shut", "/%73hut", "http://shop.example/shut"])
def test_the_gateway_reads_a_path_as_an_application_would(client, uri):
    assert check(client, "", uri).status_code == 429


def test_nginx_can_ask_for_403(client):
    refused = check(client, "route=a&deny_status=403", "/shut")
    assert (refused.status_code, refused.headers["RateLimit-Policy"]) == (403, '"shut";q=0')


def test_the_gateway_counts_the_client_that_the_proxy_names(client):
    chains = ("198.51.100.1", "198.51.100.2", "203.0.113.9, 198.51.100.1, 127.0.0.1")
    answers = [check(client, "route=each-client", **{"x-forwarded-for": chain}) for chain in chains]
    assert [answer.status_code for answer in answers] == [200, 200, 429]


@pytest.mark.parametrize("origin", ["billing", "账单"])
def test_the_gateway_takes_the_origin_from_the_header_that_it_is_told(client, origin):
    header = {"X-App": origin.encode()}
    assert check(client, "route=private&origin_header=X-App", **header).status_code == 200
    assert check(client, "route=private", **header).status_code == 403


def test_under_envoys_prefix_the_caller_chooses_no_option(client):
    def ask(target):
        return client.post(f"/gateway/routes/via%2Fenvoy{target}", headers={"X-Forwarded-Uri": "/?key=x"})

    targets = ("/a?key=1", "/a?key=1&route=other&deny_status=403", "/a?key=2&deny_status=200", "/shut?key=3")
    assert [ask(target).status_code for target in targets] == [200, 429, 200, 429]


@pytest.mark.parametrize(
    ("options", "uris", "named"),
    [
        ("route=a&deny_status=200", ["/"], "deny_status"),
        ("rout=a", ["/"], "rout"),
        ("route=a&route=b", ["/"], "route"),
        ("route=a", [], "X-Forwarded-Uri is missing"),
        ("route=a", ["/", "/shut"], "X-Forwarded-Uri is repeated"),
        ("route=a", ["/shut#a"], "#"),
    ],
)
def test_a_check_that_cannot_be_understood_is_no_pass(client, options, uris, named):
    answer = client.get(f"/gateway?{options}", headers=[("X-Forwarded-Uri", uri) for uri in uris])
    assert answer.status_code == 400
    assert named in answer.json()["detail"]


def test_rules_that_a_one_shot_check_cannot_apply_are_logged_once(client, server):
    assert [check(client, "route=watched").status_code for _ in range(2)] == [200, 200]
    assert acquire(client, "watched").status_code == 200
    assert server.log.count("concurrency rule for watched does not apply") == 1
    assert server.log.count("(circuit breaker) for watched does not apply") == 1


def test_a_system_rule_is_logged_as_idle_even_if_every_check_is_a_simple_one(start_server):
    server = start_server(rules={"system": [{"qps": 1}], "flow": [{"resource": "a", "count": 100}]})
    with httpx.Client(base_url=server.http_url + BASE, trust_env=False, timeout=30) as client:
        assert [acquire(client, "a").status_code for _ in range(3)] == [200] * 3
    assert server.log.count("a system rule does not apply") == 1


def test_a_check_from_an_untrusted_peer_is_refused_and_costs_nothing(start_server):
    server = start_server("--trusted-proxies", "10.0.0.0/8", rules={"gw-flow": [hourly("a", 1)]})
    with httpx.Client(base_url=server.http_url + BASE, trust_env=False, timeout=30) as client:
        for answer in (check(client, "route=a"), client.get("/gateway/routes/a/")):
            assert answer.status_code == 403
            assert "--trusted-proxies" in answer.json()["detail"]
        assert acquire(client, "a").status_code == 200


def test_a_bad_trusted_proxy_stops_the_start():
    result = run_command("serve", "--trusted-proxies", "proxy.example")
    assert result.returncode != 0
    assert "'proxy.example' is neither" in result.stderr


def test_a_hung_redis_still_leaves_an_answer_within_the_limit(start_server, redis_server):
    server = start_server("--redis", redis_server.url, rules={"gw-flow": [hourly("a", 2)]})
    redis_server.freeze()
    with httpx.Client(base_url=server.http_url + BASE, trust_env=False, timeout=30) as client:
        assert acquire(client, "a").json().items() >= {"allowed": True, "degraded": True}.items()
        assert [check(client, "route=a").status_code for _ in range(2)] == [200, 429]


@pytest.mark.parametrize("uri", ["/a#b", "/" + "a" * 9000], ids=["fragment", "long"])
def test_a_caller_cannot_draw_a_status_that_nginx_turns_into_a_500(client, uri):
    answer = client.get("/gateway?deny_status=403", headers={"X-Forwarded-Uri": uri})
    assert (answer.status_code, "Retry-After" in answer.headers) == (403, False)


def test_calls_with_many_values_are_all_answered_on_one_connection(client):
    batches = [[f"{batch}:{n}" for n in range(600)] for batch in (1, 2, 1)]
    assert [acquire(client, "login", args=[values]).status_code for values in batches] == [200, 200, 429]
