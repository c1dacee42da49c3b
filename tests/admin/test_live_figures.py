import contextlib
import os
import socket
import subprocess
import sys
import time
import zlib
from types import SimpleNamespace

import httpx
import msgpack
import pytest

from tests.admin.client import fields, ok
from tests.deployment.layouts import Sharded, Watched
from tests.http.helpers import breaker
from tests.support.documents import flow_rule, param_rule
from tests.support.programs import wait_until
from tests.support.wire import Status, flow, param
from token_server import Limiter
from token_server.integrations import wsgi
from token_server.node import reporter

HOUR = {"durationInSec": 3600}
HOST = socket.gethostname()
SECRET = "sk-live-0123456789"


@pytest.fixture
def start_limiter(redis_server):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            Limiter(redis_server.url, redis_timeout_ms=20_000, **options)
        )


def by_resource(figures):
    return {each["resource"]: (each["admitted"], each["refused"]) for each in figures["resources"]}


def everything_in(redis):
    for key in redis.scan_iter():
        yield key
        match redis.type(key):
            case b"string":
                value = redis.get(key) or b""
                yield zlib.decompress(value) if b":own:" in key else value
            case b"stream":
                yield from (
                    zlib.decompress(msgpack.unpackb(each[b"sample"])[-1]) for _, each in redis.xrange(key)
                )


def test_every_server_shows_exactly_what_all_clients_counted(redis_server, start_api, start_limiter):
    first, second = (start_api("--redis", redis_server.url) for _ in range(2))
    ok(first.save({"flow": [flow_rule(1, 500), flow_rule(2, 10**9)]}))
    second.wait_for("/v1/nodes", lambda reply: reply["nodes"][0]["versions"] == {"default": 1})
    limiter, clients = start_limiter(), [api.server.connect("default") for api in (first, second)]
    start = first.read("figures")["start"]

    admitted = rounds = 0
    while first.read("figures")["start"] < start + 2:
        admitted += sum(client.admitted(flow(1), 400) for client in clients)
        admitted += sum(bool(limiter.acquire("rule-1")) for _ in range(200))
        assert clients[1].admitted(flow(2), 300) == 300
        rounds += 1
    limiter.close()  # What it decided in its last moment counts too.

    refused = rounds * 1000 - admitted
    assert refused > 0
    for api in (first, second):
        figures = api.wait_for_totals(admitted + rounds * 300, refused)
        assert by_resource(figures) == {"rule-1": (admitted, refused), "rule-2": (rounds * 300, 0)}
        assert api.wait_for_totals(admitted, refused, resource="rule-1")["limitPerSecond"] == 500


def test_with_no_redis_figures_outlive_edits_and_shadow_rules_count_apart(api):
    ok(api.save({"flow": [flow_rule(201, 3, **HOUR), flow_rule(202, 1, shadow=True, **HOUR)]}))
    client = api.server.connect()
    assert (client.admitted(flow(201), 10), client.admitted(flow(202), 5)) == (3, 5)
    figures = api.wait_for_totals(3, 7, shadow_refused=4)
    assert [(each["resource"], each["refused"]) for each in figures["shadow"]] == [("rule-202", 4)]
    assert figures["resources"][0]["rules"][0]["text"].startswith("rule-201: 3 an hour")

    assert client.admitted(flow(201), 2) == 0
    ok(api.save({"flow": []}))
    assert "removed" in api.wait_for_totals(3, 9, shadow_refused=4)["resources"][0]["rules"][0]["text"]


def test_figures_name_the_rule_that_refused_and_not_a_looser_one_on_its_counter(api):
    ok(api.save({"flow": [{"resource": "orders", "count": count, **HOUR} for count in (100, 2)]}))
    assert [api.acquire("orders") for _ in range(3)] == [True, True, False]
    (rule,) = api.wait_for_totals(2, 1)["resources"][0]["rules"]
    assert rule["text"] == "orders: 2 an hour across the cluster"


def test_figures_that_several_rules_share_name_them_all(api):
    lists = [{"resource": "orders", "strategy": 1, "limitApp": origin} for origin in ("ads", "crawler")]
    ok(api.save({"authority": lists}))
    assert not api.acquire("orders", origin="crawler")
    (rule,) = api.wait_for_totals(0, 1)["resources"][0]["rules"]
    assert rule["text"] == "orders: refuses ads; or orders: refuses crawler"


def test_quotas_are_ranked_by_all_of_a_resources_calls(api):
    rules = [{"resource": name, "count": 100, **HOUR} for name in ("quiet", "busy")]
    ok(api.save({"flow": [*rules, {"resource": "busy", "count": 1, "limitApp": "ads", **HOUR}]}))
    assert all(api.acquire(name) for name in ["busy"] * 3 + ["quiet"] * 2)
    api.wait_for_totals(5, 0)
    assert api.acquire("busy", origin="ads")
    api.wait_for_totals(6, 0)
    assert [each["resource"] for each in api.read("quotas")["quotas"]] == ["busy", "busy", "quiet"]


def test_values_leave_a_node_masked_unless_the_rule_shows_them(redis_server, start_api, start_limiter):
    api = start_api("--redis", redis_server.url, rules={"param-flow": [param_rule(1, 1, **HOUR)]})
    per_value = {"paramIdx": 0, "count": 1, **HOUR}
    exceptions = [{"object": f"{SECRET}-vip", "count": 9}]
    own = [
        {"resource": "hidden.*", "regex": True, "paramFlowItemList": exceptions, **per_value},
        {"resource": "shown.*", "regex": True, "showValues": True, **per_value},
    ]
    limiter = start_limiter(rules={"param-flow": own})
    assert api.server.connect().admitted(param(1, SECRET), 8) == 1
    for _ in range(4):
        limiter.acquire("hidden-1", args=(SECRET,))
    for _ in range(3):
        limiter.acquire("shown-1", args=("1:ada",))

    values = api.wait_for_totals(3, 12)["values"]
    usage = ok(api.post("usage", json={"resource": "rule-1", "value": SECRET}))
    assert [(each["value"], each["masked"], each["refused"]) for each in values] == [
        (usage["mask"], True, 7),
        (usage["mask"], True, 3),
        ("1:ada", False, 2),
    ]
    entries = api.wait_for("entries", lambda reply: reply["own"])
    assert [each["masked"] for each in entries["own"]] == [True, False]
    said = [api.get(path).text for path in ("figures", "entries", "/v1/cluster", "/metrics")]
    assert SECRET[3:] not in "".join([*said, api.server.log, str([*everything_in(redis_server.client())])])


def test_the_usage_of_a_masked_exception_is_against_its_own_count(redis_server, start_api, start_limiter):
    api = start_api("--redis", redis_server.url)
    rule = param_rule(1, 1, paramFlowItemList=[{"object": SECRET, "count": 5}], **HOUR)
    assert start_limiter(rules={"param-flow": [rule]}).acquire("rule-1", 3, args=(SECRET,))
    api.wait_for("entries", lambda reply: reply["own"])
    (quota,) = ok(api.post("usage", json={"resource": "rule-1", "value": SECRET}))["quotas"]
    assert (quota["used"], quota["limit"], quota["remaining"]) == (3, 5, 2)


def test_the_value_that_a_processs_gateway_rule_is_for_is_masked(redis_server, start_api, start_limiter):
    api = start_api("--redis", redis_server.url)
    item = {"parseStrategy": 2, "fieldName": "x-key", "pattern": SECRET}
    rule = {"resource": "/a", "count": 2, "intervalSec": 3600, "paramItem": item}

    def app(environ, start_response):
        start_response("200 OK", [])
        return [b""]

    guarded = wsgi.LimiterMiddleware(app, start_limiter(rules={"gw-flow": [rule]}))
    with httpx.Client(transport=httpx.WSGITransport(guarded), headers={"x-key": SECRET}) as client:
        assert [client.get("http://app/a").status_code for _ in range(3)] == [200, 200, 429]
    (entry,) = api.wait_for("entries", lambda reply: reply["own"])["own"]
    figures = api.wait_for_totals(2, 1)
    assert (entry["masked"], figures["resources"][0]["rules"][0]["text"]) == (True, entry["text"])
    assert SECRET not in str([entry, figures, *everything_in(redis_server.client())])

    assert fields(api.post("usage/reset", json={"resource": "/a"}), 400) == ["value"]
    assert ok(api.post("usage", json={"resource": "/a", "value": SECRET}))["quotas"][0]["used"] == 2


def test_an_embedded_process_shows_its_rules_breakers_and_quotas(redis_server, start_api, start_limiter):
    api = start_api("--redis", redis_server.url)
    api.namespace = "shop"
    own = {"flow": [{"resource": "reports", "count": 10, **HOUR}], "degrade": [breaker("pay", 1, 600)]}
    limiter = start_limiter(namespace="shop", rules=own)
    assert limiter.acquire("reports", 4)
    with pytest.raises(KeyError), limiter.entry("pay"):
        raise KeyError

    figures = api.wait_for("figures", lambda reply: reply["breakers"] and reply["breakers"][0]["open"])
    (shown,) = figures["breakers"]
    assert (shown["resource"], shown["open"], shown["closed"]) == ("pay", 1, 0)
    (quota,) = api.wait_for("quotas", lambda reply: reply["quotas"])["quotas"]
    assert (quota["resource"], quota["used"], quota["remaining"]) == ("reports", 4, 6)
    assert ok(api.post("usage/reset", json={"resource": "reports"}))["quotas"][0]["used"] == 0
    assert limiter.usage("reports")[0].used == 0

    (entry,) = api.read("entries", kind="flow")["own"]
    assert (entry["name"], entry["nodes"], entry["overridden"]) == ("reports", 1, False)
    ok(api.edit({"kind": "flow", "rule": entry["rule"] | {"count": 2}}))
    assert api.read("entries", kind="flow")["own"][0]["overridden"]
    assert api.read("quotas")["quotas"][0]["limit"] == 2
    nodes = api.wait_for("/v1/nodes", lambda reply: reply["nodes"][1]["versions"] == {"shop": 1})["nodes"]
    assert [(node["kind"], node["mode"]) for node in nodes] == [("server", "global"), ("embedded", "global")]

    redis = redis_server.client()
    lives = {key: redis.pttl(key) for key in redis.scan_iter("*:live*")}
    assert len(lives) == 6
    assert all(life > 0 and key.startswith(b"token-server:{rules}:") for key, life in lives.items())
    limiter.close()
    api.wait_for("/v1/nodes", lambda reply: len(reply["nodes"]) == 1)


def test_usage_is_read_and_reset_with_no_redis(api):
    flows = [flow_rule(203, 5, **HOUR), flow_rule(204, 5)]
    ok(api.save({"flow": flows, "param-flow": [param_rule(205, 2, **HOUR)]}))
    client = api.server.connect()
    requests = (flow(203), param(205, "a"), param(205, "b"))
    assert [client.admitted(request, 3) for request in requests] == [3, 2, 2]
    assert [(each["resource"], each["used"]) for each in api.read("quotas")["quotas"]] == [("rule-203", 3)]

    ok(api.post("usage/reset", json={"resource": "rule-205", "value": "a"}))
    assert [client.admitted(param(205, value), 3) for value in "ab"] == [2, 0]
    assert fields(api.post("usage/reset", json={"resource": "other"}), 404) == ["resource"]


def test_in_an_outage_the_server_stays_ready_and_readable_and_no_figure_is_lost(redis_server, start_api):
    api, other = (start_api("--redis", redis_server.url) for _ in range(2))
    ok(api.save({"flow": [flow_rule(1, 1000, **HOUR)]}, message="before"))
    other.wait_for("/v1/nodes", lambda reply: reply["nodes"][0]["versions"])
    redis_server.kill()

    cluster = api.wait_for("/v1/cluster", lambda reply: reply["fallback"] and not reply["redis"]["reachable"])
    assert cluster["problems"][0]["code"] == "fallback"
    assert api.get("/readyz").status_code == 200
    assert "\ntoken_server_fallback 1\n" in api.get("/metrics").text
    assert (api.read("entries")["total"], api.read("versions")["versions"][0]["message"]) == (1, "before")
    assert ok(api.post("rules/validate", json={"flow": []}))["totalChanges"] == 1
    for refused in (api.save({"flow": []}), api.get("quotas"), api.post("/v1/flow-ids")):
        assert (refused.status_code, "Redis" in refused.json()["error"]) == (503, True)
    assert [each.server.connect().admitted(flow(1), 7) for each in (api, other)] == [7, 7]
    api.wait_for_totals(7, 0)

    redis_server.start()
    assert api.read("entries")["total"] == 1
    api.wait_for("/v1/cluster", lambda reply: not reply["fallback"] and len(reply["nodes"]) == 2)
    api.wait_for_totals(14, 0)


def test_problems_name_their_cause_and_go_once_it_is_mended(redis_server, start_api):
    api, other = (start_api("--redis", redis_server.url) for _ in range(2))
    rules = [flow_rule(1, 5), flow_rule(2, 5), flow_rule(3, 5, limitApp="billing")]
    ok(api.save({"flow": rules}))
    client = other.server.connect("misspelt")
    wait_until(lambda: other.read("/v1/nodes")["nodes"][0]["versions"])
    assert [client.flow(each).status for each in (1, 3, 9)] == [Status.OK, *[Status.NO_RULE_EXISTS] * 2]

    assert "flowId 9" in api.wait_for_problem("unknown-flow-id")["summary"]
    assert "origin" in api.wait_for_problem("unservable-flow-id")["summary"]
    assert api.wait_for_problem("unasked-rules")["summary"].endswith(": rule-2, rule-3")
    assert api.wait_for_problem("namespace-without-rules")["namespace"] == "misspelt"
    (connected,) = api.read("/v1/clients")["clients"]
    assert connected.items() >= {"namespace": "misspelt", "address": "127.0.0.1", "connections": 1}.items()

    ok(api.save({"flow": [flow_rule(1, 5), flow_rule(9, 5)]}))
    wait_until(lambda: client.flow(9).status is not Status.NO_RULE_EXISTS)
    ok(api.save({"flow": [flow_rule(each, 5) for each in (1, 3, 9)]}))
    wait_until(lambda: client.flow(3).status is not Status.NO_RULE_EXISTS)
    client.close()
    api.wait_for("/v1/problems", lambda reply: not reply["problems"])


def test_a_rule_behind_a_stricter_one_or_out_of_sight_is_not_called_unasked(
    redis_server, start_api, start_limiter
):
    patterns = [{"resource": each, "regex": True, "count": 99} for each in ("rule-.*", "other-.*")]
    api = start_api("--redis", redis_server.url, rules={"flow": [flow_rule(1, 5), *patterns]})
    assert start_limiter().acquire("rule-1")
    assert api.wait_for_problem("unasked-rules")["summary"].endswith(": other-.*")

    redis_server.kill()
    cluster = api.wait_for("/v1/cluster", lambda reply: not reply["redis"]["reachable"] and reply["fallback"])
    assert [problem["code"] for problem in cluster["problems"]] == ["fallback"]


def test_nodes_on_an_old_version_and_nodes_that_go_silent_are_problems(
    redis_server, start_api, start_limiter, monkeypatch
):
    api = start_api("--redis", redis_server.url, rules={"flow": [flow_rule(1, 5)]})
    killed, stopped = (start_api("--redis", redis_server.url).server for _ in range(2))
    limiter = start_limiter()
    api.wait_for("/v1/nodes", lambda reply: len(reply["nodes"]) == 4)
    stopped.stop()
    killed.kill()
    monkeypatch.setattr(limiter._member.node.upkeep.replica, "sync", lambda *_, **__: None)
    ok(api.save({"flow": [flow_rule(1, 6)]}))

    assert api.wait_for_problem("silent-nodes")["summary"].endswith(f": {HOST} (pid {killed.process.pid})")
    summary = api.wait_for_problem("old-version")["summary"]
    assert summary.endswith(f"at version 2, but {HOST} (pid {os.getpid()}) has 1")
    assert len(api.read("/v1/nodes")["nodes"]) == 2


def test_a_node_with_a_wrong_clock_is_counted_by_rediss(redis_server, start_api, start_limiter, monkeypatch):
    api = start_api("--redis", redis_server.url, rules={"flow": [flow_rule(1, 3, **HOUR)]})
    monkeypatch.setattr(reporter, "time", SimpleNamespace(time=lambda: time.time() - 3600))
    limiter = start_limiter()
    api.wait_for("/v1/nodes", lambda reply: len(reply["nodes"]) == 2)
    assert sum(bool(limiter.acquire("rule-1")) for _ in range(5)) == 3
    api.wait_for_totals(3, 2)


@pytest.mark.parametrize("layout", [Sharded, Watched])
def test_figures_and_usage_work_on_redis_cluster_and_behind_sentinels(layout, start_api):
    with layout() as redis:
        api = start_api("--redis", redis.url, rules={"flow": [flow_rule(1, 3, **HOUR)]})
        with Limiter(redis.url, redis_timeout_ms=20_000) as limiter:
            assert sum(bool(limiter.acquire("rule-1")) for _ in range(5)) == 3
        api.wait_for_totals(3, 2)
        assert api.read("quotas")["quotas"][0]["used"] == 3
        assert ok(api.post("usage/reset", json={"resource": "rule-1"}))["quotas"][0]["used"] == 0


FORKING = """
import os, sys
from token_server import Limiter

with Limiter(sys.argv[1], redis_timeout_ms=20_000) as limiter:
    for _ in range(3):
        limiter.acquire("rule-1")
    if os.fork():
        os.wait()
    for _ in range(10):
        limiter.acquire("rule-1")
"""


def test_a_forked_worker_reports_its_own_decisions_and_not_its_parents(redis_server, start_api):
    api = start_api("--redis", redis_server.url, rules={"flow": [flow_rule(1, 15, **HOUR)]})
    subprocess.run([sys.executable, "-c", FORKING, redis_server.url], check=True, timeout=60)
    api.wait_for_totals(15, 8)


def test_a_hung_redis_leaves_the_rules_readable(redis_server, start_api):
    api = start_api("--redis", redis_server.url, rules={"flow": [flow_rule(1, 5)]})
    redis_server.freeze()
    assert len(api.read("rules")["flow"]) == 1
    api.wait_for("/v1/cluster", lambda reply: reply["fallback"])
    assert api.save({"flow": []}).status_code == 503


def test_a_redis_user_that_may_not_report_still_decides_exactly(redis_server, start_api):
    redis_server.client().execute_command("ACL", "SETUSER", "default", "-@stream")
    api = start_api("--redis", redis_server.url, rules={"flow": [flow_rule(1, 3, **HOUR)]})
    assert api.server.connect().admitted(flow(1), 5) == 3
    api.wait_for_totals(3, 2)
    api.server.wait_for_log("missing from other nodes' consoles")
    assert (api.server.log.count("WARNING"), api.read("/v1/cluster")["fallback"]) == (1, False)
    assert "sample" not in api.server.log
