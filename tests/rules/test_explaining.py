"""Rules in plain words: descriptions, warnings and differences."""

import pytest

from tests.rules.samples import EVERY_KIND
from token_server.rules.advice import warnings_for
from token_server.rules.describe import describe
from token_server.rules.diff import Change, diff_rules
from token_server.rules.models import FlowRule, Kind, SystemRule
from token_server.rules.normal_form import rule_set
from token_server.rules.reader import read_data

RULE = {"resource": "orders", "count": 100}
SERVED = RULE | {"clusterConfig": {"flowId": 7}}


def read(document):
    return read_data(document, source="rules")


def test_every_kind_is_described():
    assert [describe(rule) for rules in read(EVERY_KIND).values() for rule in rules] == [
        "orders: 100 a minute across the cluster, flowId 9223372036854775807",
        "reports: 5,000 a calendar month (Asia/Tokyo) across the cluster, shadow (refuses nothing)",
        "resources matching mail/.+: 0.5 a second in each process, evenly paced, waiting up to 500 ms",
        "search: 3 a second for each value of argument -1 per connected client, pooled across the cluster, "
        "with a burst of 2 more, 1 exception, flowId 9, refuses everything while Redis is away",
        "bank: opens for 30 seconds when more than 50% of calls fail, given at least 5 calls in 1 second",
        "refunds: allows only finance, support",
        "system: refuses a process's inbound calls above 200 at a time or 90% CPU",
        'public: 20 an hour for each value of header X-Key starting with "t-" across the cluster',
        "public: the paths /, /v1/** (Ant)",
    ]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"grade": 0, "controlBehavior": 2}, "100 at a time across the cluster"),
        ({"durationInSec": 90, "limitApp": "web"}, "100 every 90 seconds from web across the cluster"),
        ({"strategy": 1, "refResource": "pay"}, "100 a second in each process, counting calls to pay"),
        ({"controlBehavior": 1}, "100 a second across the cluster, warming up over 10 seconds"),
        (
            {"clusterConfig": {"windowIntervalMs": 60_000}},
            "100 a second across the cluster, averaged over 1 minute",
        ),
        ({"limitApp": "\x1b[2J"}, "100 a second from \\x1b[2J across the cluster"),
    ],
)
def test_a_flow_rule_is_described_by_what_it_does(fields, words):
    assert describe(FlowRule(**RULE | fields)) == f"orders: {words}"


def test_sound_rules_draw_no_warning():
    assert warnings_for(read(EVERY_KIND)) == []


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (
            [{"apiName": "a", "predicateItems": [{"items": [{"pattern": "/a/**"}]}]}],
            "/a/** is matched exactly",
        ),
        ([{"apiName": "a", "predicateItems": [{"pattern": "a/b"}]}], "starts with /"),
        ([{"apiName": "a", "predicateItems": [{"pattern": ""}]}], "no pattern"),
        ({"flow": [SERVED | {"grade": 0}]}, "flowId 7 cannot be served"),
        ({"flow": [SERVED | {"limitApp": "web"}]}, "flowId 7 cannot be served"),
        ({"flow": [SERVED | {"regex": True}]}, "flowId 7 cannot be served"),
        ({"flow": [SERVED | {"strategy": 2, "refResource": "web"}]}, "flowId 7 cannot be served"),
        ({"flow": [RULE | {"strategy": 1, "refResource": "pay"}]}, "in each process"),
        ([RULE | {"grade": 0, "strategy": 1}], "needs a refResource"),
        ([RULE | {"grade": 0, "controlBehavior": 2}], "no effect"),
        ([RULE | {"grade": 0, "count": 0.5}], "refuses every call"),
        ([RULE | {"limitApp": "web,batch"}], "one caller"),
        ([RULE | {"limitApp": "Default "}], 'write "default"'),
        ([RULE | {"limitApp": "default."}], 'write "default"'),
        ([RULE | {"limitApp": "\uff4fther"}], 'write "other"'),
        ([RULE | {"resource": "orders "}], "space"),
        ([RULE | {"resource": "new\xa0orders"}], "special space"),
        ([RULE | {"resource": "cafe\u0301"}], "accent"),
        ([RULE | {"resource": "orders/.*"}], "set regex"),
        ([RULE | {"onRedisFailure": "deny"}], "set clusterMode"),
        ([RULE, RULE | {"count": 5}], "flow rule 1 (orders): never acts, as rule 2"),
        ([RULE | {"paramIdx": 0, "controlBehavior": 1}], "only flow rules warm up"),
        ([RULE | {"paramIdx": 0, "paramFlowItemList": [{"object": 1, "count": 1}] * 2}], "only the last"),
        ([RULE | {"burst": 5, "controlBehavior": 2}], "burst has no effect"),
        ({"gw-flow": [RULE | {"resourceMode": 1}], "gw-api-group": []}, "no API group"),
        ({"authority": [{"resource": "a", "limitApp": "*"}]}, "no wildcards"),
        ({"authority": [{"resource": "a", "limitApp": ","}]}, "no caller"),
        ({"system": [{}]}, "no threshold"),
    ],
)
def test_a_rule_that_will_not_do_what_it_says_draws_a_warning(document, words):
    (warning,) = warnings_for(read(document))
    assert words in warning


def test_a_group_is_not_missed_when_groups_come_from_elsewhere():
    assert warnings_for(read([RULE | {"resourceMode": 1}])) == []


def flow(resource, count, **fields):
    return FlowRule(resource=resource, count=count, **fields)


def changes(old, new):
    return [(change.before, change.after) for change in diff_rules(rule_set(old), rule_set(new))]


def test_reordering_is_no_change_but_a_repeat_is():
    a, b = flow("a", 1), flow("b", 1)
    assert changes([a, b], [b, a]) == []
    assert changes([a], [a, a]) == [(None, a)]


def test_edits_pair_up_by_window_and_caller():
    shapes = [{}, {"duration_in_sec": 60}, {"limit_app": "web"}]
    old = [flow("a", 1, **shape) for shape in shapes]
    new = [flow("a", 2, **shape) for shape in shapes]
    assert changes(old, new[::-1]) == list(zip(old, new, strict=True))[::-1]


def test_a_flow_id_follows_a_renamed_rule_and_nothing_else_does():
    old = [flow("a", 1, cluster_config={"flow_id": 3}), flow("gone", 1)]
    new = [flow("b", 1, cluster_config={"flow_id": 3}), flow("new", 1)]
    assert changes(old, new) == [(old[0], new[0]), (None, new[1]), (old[1], None)]


def test_an_absent_kind_has_no_rules():
    rule = SystemRule(qps=1)
    assert diff_rules({Kind.SYSTEM: (rule,)}, {Kind.FLOW: ()}) == [Change(Kind.SYSTEM, rule, None)]
