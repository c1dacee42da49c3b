import pytest

from token_server.rules.reader import read_data
from token_server.sources.stock import translate

ID = {"clusterConfig": {"flowId": 7}}
LOCAL = {"clusterMode": False}
COMMON = {
    "flow": {"resource": "r", "count": 10},
    "param-flow": {"resource": "r", "count": 10, "paramIdx": 0},
    "degrade": {"resource": "r", "count": 10, "timeWindow": 5},
    "authority": {"resource": "r", "limitApp": "b, a"},
    "gw-flow": {"resource": "r", "count": 10},
    "gw-api-group": {"apiName": "r"},
    "system": {},
}


def translated(kind, *rules):
    return translate(read_data({kind: [COMMON[kind] | fields for fields in rules]}, source="test")[kind])


def exported(kind, fields):
    (rule,), left_out = translated(kind, fields)
    assert left_out == []
    return rule


def test_a_plain_rule_has_stock_fields_only():
    assert exported("flow", ID | {"onRedisFailure": "deny"}) == {
        "resource": "r",
        "count": 10,
        "grade": 1,
        "controlBehavior": 0,
        "limitApp": "default",
        "regex": False,
        "strategy": 0,
        "warmUpPeriodSec": 10,
        "maxQueueingTimeMs": 500,
        "clusterMode": True,
        "clusterConfig": {
            "flowId": 7,
            "thresholdType": 1,
            "fallbackToLocalWhenFail": True,
            "windowIntervalMs": 1000,
            "sampleCount": 10,
        },
    }


@pytest.mark.parametrize(
    ("kind", "fields", "falls_back"),
    [
        ("flow", {"period": "day"}, False),
        ("flow", {"durationInSec": 60}, False),
        ("flow", {"durationInSec": 1}, True),
        ("flow", {"shadow": True}, False),
        ("flow", {"count": 0.5}, False),
        ("flow", {"count": 0}, True),
        ("flow", {"count": 2, "controlBehavior": 1}, False),
        ("param-flow", {"durationInSec": 60}, True),
        ("param-flow", {"period": "month"}, False),
    ],
)
def test_a_client_falls_back_only_where_a_local_check_is_right(kind, fields, falls_back):
    rule = exported(kind, fields | {"clusterConfig": {"flowId": 7, "fallbackToLocalWhenFail": True}})
    assert rule["clusterConfig"]["fallbackToLocalWhenFail"] is falls_back


@pytest.mark.parametrize(
    ("kind", "fields", "words"),
    [
        ("flow", {}, "no flowId"),
        ("flow", ID | {"limitApp": "billing"}, "limitApp"),
        ("flow", ID | {"grade": 0}, "call has ended"),
        ("flow", ID | {"regex": True}, "regex"),
        ("flow", ID | {"strategy": 2, "refResource": "web"}, "chain"),
        ("flow", LOCAL | {"shadow": True}, "shadow"),
        ("flow", LOCAL | {"period": "day"}, "per day"),
        ("flow", LOCAL | {"durationInSec": 60}, "per 60 seconds"),
        ("flow", LOCAL | {"count": 0.2, "controlBehavior": 2}, "this low"),
        ("flow", LOCAL | {"count": 3000, "controlBehavior": 3}, "this fast"),
        ("flow", LOCAL | {"regex": True, "controlBehavior": 2}, "regex"),
        ("param-flow", LOCAL | {"limitApp": "free"}, "limitApp"),
        ("param-flow", LOCAL | {"burstCount": 2**31}, "burstCount is too large"),
        ("param-flow", LOCAL | {"count": 0.5}, "down to 0"),
        ("degrade", {"shadow": True}, "shadow"),
        ("gw-flow", {}, "each instance"),
        ("system", {}, "no threshold"),
    ],
)
def test_a_rule_that_would_change_its_meaning_is_left_out_by_name(kind, fields, words):
    rules, [(name, reason)] = translated(kind, fields)
    assert (rules, name) == ([], "system" if kind == "system" else "r")
    assert words in reason


@pytest.mark.parametrize(
    ("kind", "fields", "expected"),
    [
        ("flow", LOCAL | {"limitApp": "billing"}, {"limitApp": "billing"}),
        ("flow", LOCAL | {"count": 120, "durationInSec": 60, "controlBehavior": 2}, {"count": 2}),
        ("flow", LOCAL | {"count": 0, "controlBehavior": 3}, {"controlBehavior": 0}),
        ("flow", ID | {"count": 0.2, "controlBehavior": 2}, {"controlBehavior": 0}),
        ("flow", ID | {"strategy": 1, "refResource": "writes"}, LOCAL),
        ("authority", {}, {"limitApp": "a,b"}),
        (
            "gw-flow",
            LOCAL | {"paramItem": {"pattern": "10.", "matchStrategy": 1}},
            {"paramItem": {"parseStrategy": 0, "pattern": r"10\..*", "matchStrategy": 2}},
        ),
        (
            "gw-api-group",
            {"predicateItems": [{"items": [{"pattern": "/a", "matchStrategy": 1}]}]},
            {"predicateItems": [{"pattern": "/a", "matchStrategy": 0}]},
        ),
    ],
)
def test_a_rule_is_reworded_where_that_keeps_its_meaning(kind, fields, expected):
    rule = exported(kind, fields)
    assert {name: rule[name] for name in expected} == expected


def test_other_callers_do_not_take_in_one_whose_rule_is_left_out():
    rules, left_out = translated("flow", LOCAL | {"limitApp": "other"}, ID | {"limitApp": "billing"})
    assert (rules, len(left_out)) == ([], 2)


def test_a_second_authority_rule_is_reported():
    rules, left_out = translated("authority", {}, {"limitApp": "c", "strategy": 1})
    assert (len(rules), len(left_out)) == (1, 1)
