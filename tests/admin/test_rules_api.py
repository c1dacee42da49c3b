import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.admin.client import READ_TOKEN, Api, fields, ok
from tests.support.documents import flow_rule
from tests.support.wire import Status, flow

ORDERS = {"resource": "orders", "count": 5}
BREAKER = {"resource": "pay", "grade": 2, "count": 3, "timeWindow": 10}


def add(rule, kind="flow"):
    return {"kind": kind, "rule": rule}


def test_rules_are_read_with_their_version_and_written_back_unchanged(api):
    empty = api.get("rules")
    assert (empty.json(), empty.headers["etag"]) == ({}, '"0"')

    saved = api.save({"flow": [ORDERS]}, empty.headers["etag"])
    assert (saved.json()["version"], saved.headers["etag"]) == (1, '"1"')
    stored = api.get("rules")
    assert stored.headers["etag"] == '"1"'
    assert stored.json()["flow"][0].items() >= {**ORDERS, "clusterMode": True, "limitApp": "default"}.items()

    again = ok(api.save(stored.json(), '"1"'))
    assert (again["version"], again["changed"], again["saved"]) == (1, False, False)


def test_a_saved_rule_is_in_force_by_the_time_of_the_reply(api):
    ok(api.save({"flow": [flow_rule(101, 3, durationInSec=3600)]}))
    assert api.server.connect().admitted(flow(101), 10) == 3


def test_replacing_needs_the_current_version(api):
    ok(api.save({"flow": [ORDERS]}, 0))
    assert fields(api.put("rules", json={"flow": []}), 428) == ["If-Match"]
    assert fields(api.save({"flow": []}, "newest"), 400) == ["If-Match"]
    for stale in (
        api.save({"flow": []}, 0),
        api.edit(add(ORDERS), version=7),
        api.save({"flow": []}, 0, whole=True),
    ):
        assert (stale.status_code, stale.json()["version"]) == (412, 1)
    assert len(api.read("rules")["flow"]) == 1


def test_of_writers_that_saw_one_version_only_one_gets_in(api):
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda count: api.save({"flow": [ORDERS | {"count": count}]}, 0), range(6))
    assert sorted(reply.status_code for reply in replies) == [200, *[412] * 5]


def test_writers_that_accept_any_version_all_get_in_through_two_servers(redis_server, start_api):
    apis = [start_api("--redis", redis_server.url) for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: ok(apis[n % 2].edit(add(ORDERS | {"count": n}))), range(30)))
    assert sorted(rule["count"] for rule in apis[0].read("rules")["flow"]) == list(range(30))


def test_putting_back_what_was_read_undoes_a_later_change_of_any_kind(api):
    ok(api.save({"flow": [ORDERS]}))
    backup = api.read("rules")
    ok(api.edit(add(BREAKER, "degrade")))
    (removal,) = ok(api.post("rules/validate", json=backup))["changes"]
    assert ok(api.save(backup, '"2"'))["changes"] == [removal]
    assert api.read("rules") == backup | {"degrade": []}


@pytest.mark.parametrize(
    ("document", "query", "breakers"),
    [
        ([ORDERS], {}, 1),
        (ORDERS, {}, 1),
        ({"success": True, "data": [ORDERS]}, {}, 1),
        ({"flow": [ORDERS]}, {"kind": "flow"}, 1),
        ({"flow": [ORDERS]}, {"whole": False}, 1),
        ([ORDERS], {"whole": True}, 0),
    ],
)
def test_a_document_of_one_kind_leaves_the_others_unless_told(api, document, query, breakers):
    ok(api.save({"degrade": [BREAKER]}))
    ok(api.save(document, **query))
    assert api.read("entries")["counts"] == {"flow": 1, "degrade": breakers}


def test_validating_reads_yaml_gives_the_diff_and_saves_nothing(api):
    ok(api.save({"flow": [ORDERS]}))
    document = "flow:\n- {resource: orders, count: 5, durationInSec: 60}\n- {resource: 'a.*', count: 1}\n"
    outcome = ok(api.post("rules/validate", content=document))
    edited, added = outcome["changes"]
    assert (edited["fields"], edited["resetsUsage"]) == (["durationInSec"], True)
    assert (added["before"], added["after"]["name"]) == (None, "a.*")
    assert "looks like a pattern" in outcome["warnings"][0]
    assert (outcome["changed"], outcome["saved"], api.get("rules").headers["etag"]) == (True, False, '"1"')


def test_validating_finds_a_flow_id_of_another_namespace(api):
    with Api(api.server, "owner of 102") as other:
        ok(other.save({"flow": [flow_rule(102, 1)]}))
    reply = api.post("rules/validate", json={"flow": [flow_rule(102, 1)]})
    assert reply.status_code == 422
    assert "owner of 102" in reply.json()["error"]


def test_a_bad_rule_is_named_by_kind_position_and_field(api):
    reply = api.save({"flow": [ORDERS, {"resource": "b", "count": -1}]})
    assert reply.status_code == 422
    (fault,) = reply.json()["faults"]
    assert (fault["kind"], fault["index"], fault["rule"], fault["field"]) == ("flow", 1, "b", "count")
    assert api.read("rules") == {}


@pytest.mark.parametrize(
    ("body", "field"),
    [(b"{", "body"), (b"\xff", "body"), (b"{}", "edits"), (b'{"edits": [{"kind": "x"}]}', "edits.0.kind")],
)
def test_a_bad_body_names_its_field(api, body, field):
    assert fields(api.patch("rules", content=body, headers={"If-Match": "*"}), 400) == [field]


def test_a_mistyped_parameter_is_refused_rather_than_saved(api):
    assert fields(api.edit(add(ORDERS), dryrun=True), 400) == ["dryrun"]
    assert api.read("rules") == {}


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_past_the_cap_is_refused(api, chunked):
    body = b" " * (2**20 + 1)
    assert fields(api.post("usage", content=iter([body]) if chunked else body), 413) == ["body"]


def test_single_rules_are_added_replaced_and_removed_by_key(api):
    ok(api.edit(*(add({"resource": name, "count": 1}) for name in "abc"), add(BREAKER, "degrade"), version=0))
    a, b, _ = (entry["key"] for entry in api.read("entries", kind="flow")["entries"])
    edits = ({"kind": "flow", "key": a, "rule": {"resource": "a", "count": 9}}, {"kind": "flow", "key": b})

    preview = ok(api.edit(*edits, dryRun=True))
    assert ok(api.edit(*edits, version=1))["changes"] == preview["changes"]
    assert [(rule["resource"], rule["count"]) for rule in api.read("rules")["flow"]] == [("a", 9), ("c", 1)]
    assert fields(api.edit(*edits), 409) == ["key"]


def test_an_edits_fault_is_at_the_edits_position(api):
    ok(api.save({"flow": [ORDERS, flow_rule(103, 1)]}))
    first = api.read("entries")["entries"][0]["key"]
    reply = api.edit(
        add(ORDERS), add({"resource": "x"}), {"kind": "flow", "key": first, "rule": flow_rule(103, 2)}
    )
    assert fields(reply, 422) == ["count", "clusterConfig.flowId"]
    assert [fault["index"] for fault in reply.json()["faults"]] == [1, 2]


def test_a_flow_id_above_2_to_the_53_survives_an_edit_in_javascript(api):
    big = 2**53 + 1
    ok(api.save({"flow": [flow_rule(big, 1)]}))
    (entry,) = json.loads(api.get("entries").text, parse_int=float)["entries"]
    ok(api.edit({"kind": "flow", "key": entry["key"], "rule": entry["rule"] | {"count": 2}}))
    assert api.read("rules")["flow"][0]["clusterConfig"]["flowId"] == big
    assert api.server.connect().flow(big).status is Status.OK


def test_entries_are_searched_paged_and_put_in_words(api):
    rules = [{"resource": f"Shop-{n}", "count": n, "clusterMode": n != 1207} for n in range(1500)]
    ok(api.save({"flow": rules, "degrade": [BREAKER]}))
    page = api.read("entries", q="shop-12", offset=2, limit=3)
    assert (page["total"], page["counts"]) == (111, {"flow": 1500, "degrade": 1})
    assert [entry["name"] for entry in page["entries"]] == ["Shop-121", "Shop-122", "Shop-123"]
    first = page["entries"][0]
    assert (first["scope"], first["text"]) == ("cluster", "Shop-121: 121 a second across the cluster")
    (local,) = api.read("entries", q="shop process")["entries"]
    assert (local["name"], local["scope"]) == ("Shop-1207", "process")


def test_history_says_who_and_why_and_a_rollback_is_a_new_version(api):
    ok(api.save({"flow": [ORDERS]}, author="ada", message="launch"))
    ok(api.save({"flow": [ORDERS | {"count": 1}]}))
    (change,) = api.read("diff", **{"from": 1})["changes"]
    assert (change["fields"], change["resetsUsage"]) == (["count"], False)
    assert change["after"]["rule"]["count"] == 1

    assert api.post("versions/1/rollback", headers={"If-Match": '"1"'}).status_code == 412
    assert api.post("versions/9/rollback", headers={"If-Match": '"2"'}).status_code == 404
    assert ok(api.post("versions/1/rollback", headers={"If-Match": '"2"'}))["version"] == 3
    assert api.read("rules") == api.read("versions/1")
    history = api.read("versions")["versions"]
    assert [(each["version"], each["author"], each["message"]) for each in history] == [
        (3, "API client at 127.0.0.1", "rollback to version 1"),
        (2, "API client at 127.0.0.1", ""),
        (1, "ada", "launch"),
    ]


@pytest.mark.parametrize("name", ["a/b", "a%2Fb", "订单 <b>", "a/rules"])
def test_a_namespace_may_be_any_printable_text(api, name):
    api.namespace = name
    assert ok(api.save({"flow": [ORDERS]}, 0))["version"] == 1
    assert name in [each["name"] for each in api.read("/v1/namespaces")["namespaces"]]


def test_a_read_only_token_may_rehearse_but_not_write(api):
    ok(api.save({"flow": [ORDERS]}))
    with Api(api.server, api.namespace, READ_TOKEN) as reader:
        assert ok(reader.edit(add(BREAKER, "degrade"), dryRun=True))["changed"]
        assert reader.edit(add(BREAKER, "degrade")).status_code == 403
        assert reader.save({"flow": []}, dryRun=True).status_code == 400
    assert api.get("rules").headers["etag"] == '"1"'


def test_flow_ids_are_never_given_twice_by_any_server_even_after_redis_is_emptied(redis_server, start_api):
    apis = [start_api("--redis", redis_server.url) for _ in range(2)]

    def assign(number):
        return ok(apis[number % 2].post("/v1/flow-ids"))["flowId"]

    with ThreadPoolExecutor(6) as pool:
        ids = list(pool.map(assign, range(60)))
        redis_server.client().flushall()
        ids += pool.map(assign, range(20))
    assert len(set(ids)) == 80
    assert max(ids) < 2**53


def test_with_no_redis_flow_ids_differ_too(api):
    assert len({ok(api.post("/v1/flow-ids"))["flowId"] for _ in range(30)}) == 30


def test_rules_say_which_source_will_replace_them(start_api):
    api = start_api(rules={"flow": [ORDERS]})
    (source,) = api.read("entries")["sources"]
    assert source["name"].endswith("rules.json")
    assert (source["kinds"], source["writable"]) == (["flow"], False)

    api.server.rules_file.write_text("{")
    assert "rules.json" in api.wait_for_problem("source-failing")["summary"]
    assert not api.read("/v1/sources")["sources"][0]["ok"]
    assert re.search(r'^token_server_source_up\{.*rules\.json"\} 0$', api.get("/metrics").text, re.MULTILINE)
