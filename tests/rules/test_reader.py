"""Documents as data: their shapes, kinds, defaults and field names."""

import itertools
from decimal import Decimal
from types import MappingProxyType

import pytest

from token_server.rules.errors import KindUnknown, RuleError
from token_server.rules.models import ClusterConfig, DegradeRule, FlowRule, Kind, SystemRule
from token_server.rules.reader import read_data

RULE = {"resource": "orders", "count": 10}


def read(data, **options):
    return read_data(data, source="rules", **options)


def only(data, **options):
    ((rule,),) = read(data, **options).values()
    return rule


def faults(data, **options):
    with pytest.raises(RuleError) as caught:
        read(data, **options)
    return caught.value.faults


def test_a_bare_list_has_sentinels_defaults_and_a_keyed_document_has_ours():
    shared = RULE | {"clusterMode": True}
    assert not only([RULE]).cluster_mode
    assert only({"flow": [RULE]}).cluster_mode
    assert only([shared | {"clusterConfig": {"flowId": 1}}]).per_client
    assert not only({"flow": [shared | {"clusterConfig": {"flowId": 1}}]}).per_client
    assert not only([shared]).per_client


@pytest.mark.parametrize(
    "rule",
    [
        RULE | {"clusterMode": False, "clusterConfig": {"flowId": 4, "thresholdType": 0}},
        RULE | {"clusterConfig": ClusterConfig(flow_id=4, threshold_type=0)},
        FlowRule(**RULE, cluster_mode=False, cluster_config=ClusterConfig(flow_id=4, threshold_type=0)),
    ],
)
def test_the_cluster_option_makes_rules_cluster_wide_and_global(rule):
    assert only([rule], cluster=True) == FlowRule(**RULE, cluster_config=ClusterConfig(flow_id=4))


def test_the_cluster_option_leaves_other_kinds_alone():
    assert only([{"qps": 5}], cluster=True) == SystemRule(qps=5)


@pytest.mark.parametrize(
    ("rule", "kind"),
    [
        (RULE, Kind.FLOW),
        (RULE | {"grade": 1, "controlBehavior": 2}, Kind.FLOW),
        (RULE | {"durationInSec": 60, "paramIdx": None, "timeWindow": None}, Kind.FLOW),
        (RULE | {"param_idx": 0}, Kind.PARAM_FLOW),
        (RULE | {"timeWindow": 5, "limitApp": "default", "strategy": 0}, Kind.DEGRADE),
        (RULE | {"intervalSec": 60}, Kind.GW_FLOW),
        (RULE | {"paramItem": {"parseStrategy": 0, "index": 0}}, Kind.GW_FLOW),
        ({"resource": "orders", "limitApp": "web", "id": 3, "port": 8719}, Kind.AUTHORITY),
        ({"resource": None, "limitApp": "default", "qps": 5}, Kind.SYSTEM),
        ({"apiName": "shop", "predicateItems": []}, Kind.GW_API_GROUP),
    ],
)
def test_a_bare_lists_kind_is_told_by_its_fields(rule, kind):
    assert only([rule]).kind is kind


@pytest.mark.parametrize(
    "extra", [{"count": None}, {"cuont": 5}, {"limit": 5}, {"grade": 1}, {"limitApp": "default"}]
)
def test_a_flow_rule_without_a_count_is_never_taken_for_an_allow_list(extra):
    (fault,) = faults([{"resource": "orders", "limitApp": "web"} | extra])
    assert fault.kind is Kind.FLOW
    assert "count" in str(fault)


def test_an_empty_list_needs_a_kind():
    assert read([], kind=Kind.DEGRADE) == read({"degrade": []}) == {Kind.DEGRADE: ()}
    with pytest.raises(KindUnknown, match=r"^rules: .*kind"):
        read([])


def test_a_keyed_document_must_agree_with_a_given_kind():
    assert only({"flow": [RULE]}, kind=Kind.FLOW).count == 10
    assert [fault.kind for fault in faults({"flow": [RULE], "system": []}, kind=Kind.FLOW)] == [Kind.SYSTEM]


def test_kinds_are_spelt_freely_and_notes_beside_them_are_ignored():
    document = {"$schema": "x", "version": 3, "owners": ["ops"], "GW_FLOW": [], "System": {"qps": 1}}
    assert read(document) == {Kind.SYSTEM: (SystemRule(qps=1),), Kind.GW_FLOW: ()}


@pytest.mark.parametrize(
    ("document", "words"),
    [
        ({"flows": [RULE]}, "did you mean flow"),
        ({"flow": [], "degradeRules": []}, "did you mean degrade"),
        ({"flow": [], "hotspots": [RULE]}, "not a kind of rule"),
        ({"sentinel": {"flow": [RULE]}}, "not a kind of rule"),
        ({"flow": [RULE], "clusterMode": False}, "inside each rule"),
        ({"gw-flow": [], "gwFlow": []}, "twice"),
        ({"flow": ["orders"]}, "must be an object"),
        ({"flow": [SystemRule(qps=1)]}, "is a system rule"),
    ],
)
def test_nothing_that_looks_like_rules_is_passed_over(document, words):
    (fault,) = faults(document)
    assert words in fault.message


def test_typed_rules_of_any_kinds_mix_with_plain_ones():
    typed, breaker = FlowRule(**RULE), DegradeRule(**RULE, time_window=5)
    assert read(iter([breaker, typed, RULE])) == {
        Kind.FLOW: (typed, FlowRule(**RULE, cluster_mode=False)),
        Kind.DEGRADE: (breaker,),
    }
    assert only(typed) is typed


def test_an_endless_iterable_is_refused():
    with pytest.raises(RuleError, match="100,000"):
        read(itertools.repeat(RULE))


def test_a_database_row_is_a_rule():
    row = {"RESOURCE": "orders", "count": Decimal("2.50"), "grade": Decimal(1), "limit_app": 42}
    row |= {"resource_type": 0, "warm_up_period_sec": 0, "ref_resource": "", "strategy": None, "enabled": 1}
    expected = FlowRule(
        resource="orders", count=2.5, limit_app="42", warm_up_period_sec=0, cluster_mode=False
    )
    assert only([MappingProxyType(row)]) == expected


def test_quoted_values_take_their_fields_type_and_blanks_mean_the_default():
    written = {"count": " 1e3 ", "durationInSec": "6e1", "shadow": "FALSE", "grade": "1", "limitApp": " "}
    written |= {"warmUpPeriodSec": "", "clusterConfig": {"flowId": "9007199254740993"}}
    expected = FlowRule(
        resource="orders", count=1000, duration_in_sec=60, cluster_config={"flow_id": 2**53 + 1}
    )
    assert only({"flow": [RULE | written]}) == expected


def test_the_rule_that_a_dashboard_nests_wins_over_the_fields_beside_it():
    entity = {"id": 3, "app": "shop", "COUNT": 1, "paramIdx": 2, "rule": RULE | {"paramIdx": None}}
    rule = only([entity])
    assert (rule.kind, rule.count, rule.param_idx) == (Kind.PARAM_FLOW, 10, 2)


@pytest.mark.parametrize(("unit", "seconds"), [(None, 3), (0, 3), ("1", 180), ("hour", 10_800), (3, 259_200)])
def test_a_dashboards_interval_becomes_seconds(unit, seconds):
    assert only([RULE | {"interval": 3, "intervalUnit": unit}]).interval_sec == seconds


@pytest.mark.parametrize(
    ("extra", "field"), [({"intervalUnit": 4}, "intervalUnit"), ({"intervalSec": 5}, "intervalSec")]
)
def test_an_unclear_interval_is_refused(extra, field):
    assert [fault.field for fault in faults([RULE | {"interval": 3} | extra])] == [field]


def test_the_old_name_of_the_load_threshold_is_read():
    assert only([{"avgLoad": 4, "highestSystemLoad": -1}]).highest_system_load == 4
    assert only([{"avgLoad": -1, "highestSystemLoad": 3}]).highest_system_load == 3
    assert faults([{"avgLoad": 4, "highestSystemLoad": 3}])[0].field == "avgLoad"


@pytest.mark.parametrize("config", [{"flowId": 0}, {"sampleCount": 7}, {"strategy": 1}])
def test_a_bad_cluster_config_matters_only_in_cluster_mode(config):
    assert only([RULE | {"clusterConfig": config}]).cluster_config is None
    (fault,) = faults([RULE | {"clusterMode": True, "clusterConfig": config}])
    assert fault.field == f"clusterConfig.{next(iter(config))}"


def test_all_that_the_java_classes_write_is_accepted():
    config = {"flowId": 3, "strategy": 0, "acquireRefuseStrategy": 0, "clientOfflineTime": 2000}
    config |= {"resourceTimeout": 2000, "resourceTimeoutStrategy": 0}
    written = RULE | {"id": None, "regex": False, "clusterMode": True, "clusterConfig": config}
    assert only([written]).flow_id == 3


@pytest.mark.parametrize(
    "key", ["account", "country", "source", "owner", "description", "appName", "createdBy"]
)
def test_a_note_is_not_a_misspelling(key):
    assert only([RULE | {key: "x"}]) == only([RULE])


@pytest.mark.parametrize(
    ("extra", "field", "meant"),
    [
        ({"controlBehaviour": 2}, "controlBehaviour", "controlBehavior"),
        ({"cluster": True}, "cluster", "clusterMode"),
        ({"duration": 60}, "duration", "durationInSec"),
        ({"garde": 0}, "garde", "grade"),
        ({"paramIndex": 0}, "paramIndex", "paramIdx"),
        ({"clusterConfig": {"flowIdd": 1}}, "clusterConfig.flowIdd", "flowId"),
        ({"paramItem": {"patern": "x"}}, "paramItem.patern", "pattern"),
    ],
)
def test_a_near_miss_is_refused_with_the_real_name(extra, field, meant):
    (fault,) = faults([RULE | extra])
    assert (fault.field, fault.message) == (field, f"is not a field; did you mean {meant}?")


@pytest.mark.parametrize(
    ("kind", "extra", "fix"),
    [
        ("flow", {"intervalSec": 60}, "use durationInSec"),
        ("flow", {"timeWindow": 60}, "use durationInSec"),
        ("flow", {"burstCount": 5}, "make this a param-flow rule"),
        ("flow", {"paramIdx": 0}, "make this a param-flow rule"),
        ("flow", {"flowId": 7}, "inside clusterConfig"),
        ("flow", {"clusterConfig": {"durationInSec": 60}}, "out to the rule"),
        ("gw-flow", {"durationInSec": 60}, "use intervalSec"),
        ("gw-flow", {"period": "day"}, "use intervalSec"),
        ("gw-flow", {"burstCount": 5}, "use burst"),
        ("gw-flow", {"maxQueueingTimeMs": 50}, "use maxQueueingTimeoutMs"),
        ("gw-flow", {"limitApp": "web"}, "remove it"),
        ("gw-flow", {"fieldName": "X-Key"}, "inside paramItem"),
        ("authority", {"limitApp": "web"}, "remove it"),
        ("degrade", {"timeWindow": 5, "clusterMode": True}, "remove it"),
    ],
)
def test_a_misplaced_field_that_would_change_the_limit_is_refused(kind, extra, fix):
    (fault,) = faults({kind: [RULE | extra]})
    assert fix in fault.message


def test_a_misplaced_field_that_changes_nothing_is_ignored():
    extra = {"intervalSec": "1", "burstCount": 0, "paramFlowItemList": [], "resourceMode": 1}
    assert only({"flow": [RULE | extra]}) == FlowRule(**RULE)


def test_two_spellings_of_a_field_must_agree():
    assert only([RULE | {"Count": 10}]).count == 10
    assert faults([RULE | {"Count": 11}])[0].message == "is set twice, once as Count; keep one"


def test_every_fault_is_listed_with_its_rule_field_and_fix():
    document = {
        "flow": [RULE, {"resource": "a\nb", "count": "5/s", "grade": 7}, {"count": -2}],
        "gw-api-group": [{"apiName": "shop", "predicateItems": [{"items": [{"matchStrategy": 1}]}]}],
    }
    with pytest.raises(RuleError) as caught:
        read(document)
    assert str(caught.value).splitlines() == [
        "rules: 5 faults:",
        '  flow rule 2 (a\\nb): count: must be a number, with no unit or thousands separator (found "5/s")',
        "  flow rule 2 (a\\nb): grade: must be one of concurrency (0), rate (1) (found 7)",
        "  flow rule 3: resource: is required; add it",
        "  flow rule 3: count: must be 0 or more (found -2)",
        "  gw-api-group rule 1 (shop): predicateItems[0].items[0].pattern: is required; add it",
    ]
    first = caught.value.faults[0]
    assert (first.kind, first.index, first.rule, first.field) == (Kind.FLOW, 1, "a\nb", "count")


def test_a_shared_flow_id_is_reported_beside_other_faults():
    shared = RULE | {"clusterConfig": {"flowId": 8}}
    found = faults({"flow": [{"resource": "x"}, shared, shared]})
    assert [(fault.index, fault.field) for fault in found] == [(0, "count"), (2, "clusterConfig.flowId")]
