import subprocess
import sys

import pytest

from token_server.rules.models import (
    ApiGroup,
    AuthorityRule,
    Behavior,
    BreakerGrade,
    ClusterConfig,
    DegradeRule,
    FlowRule,
    GatewayFlowRule,
    Grade,
    ParamException,
    ParamFlowRule,
    ParamItem,
    PathPredicate,
    PredicateGroup,
    SystemRule,
)
from token_server.rules.patterns import compile_pattern

ELEVEN_YEARS = 11 * 365 * 86_400


def flow(**fields):
    return FlowRule(**{"resource": "orders", "count": 10} | fields)


def param(**fields):
    return ParamFlowRule(**{"resource": "orders", "count": 10, "param_idx": 0} | fields)


def test_a_typed_rule_is_cluster_wide_with_a_global_threshold():
    rule = flow(cluster_config=ClusterConfig(flow_id=7))
    assert (rule.cluster_mode, rule.per_client, rule.flow_id) == (True, False, 7)


def test_a_per_process_rule_has_no_flow_id_and_no_clients():
    config = ClusterConfig(flow_id=7, threshold_type="per-client", window_interval_ms=5000)
    rule = flow(cluster_mode=False, cluster_config=config)
    assert (rule.per_client, rule.flow_id, rule.window_interval_ms) == (False, None, 1000)
    assert flow(cluster_config=config).per_client


def test_either_style_of_name_builds_one_frozen_value():
    assert len({flow(limit_app="web"), flow(limitApp="web")}) == 1
    with pytest.raises(ValueError, match="frozen"):
        flow().count = 5


@pytest.mark.parametrize("written", [3, "3", 3.0, "warm-up-pace", "WARM_UP_PACE", "WarmUpPace"])
def test_a_choice_is_given_by_number_or_name(written):
    assert flow(control_behavior=written).control_behavior is Behavior.WARM_UP_PACE


def test_the_java_fallback_is_on_for_flow_rules_and_off_for_parameter_rules():
    assert flow(cluster_config=ClusterConfig()).cluster_config.fallback_to_local_when_fail
    assert not param(cluster_config=ClusterConfig()).cluster_config.fallback_to_local_when_fail
    asked = ClusterConfig(fallback_to_local_when_fail=True)
    assert param(cluster_config=asked).cluster_config.fallback_to_local_when_fail


@pytest.mark.parametrize(
    ("build", "fields", "words"),
    [
        (flow, {"resource": " "}, "resource"),
        (flow, {"count": -1}, "count"),
        (flow, {"count": True}, "must be a number"),
        (flow, {"count": float("inf")}, "finite"),
        (flow, {"count": 1e-10}, "ten years"),
        (flow, {"cuont": 1}, "cuont"),
        (flow, {"grade": 2}, "concurrency"),
        (flow, {"grade": BreakerGrade.ERROR_RATIO}, "concurrency"),
        (flow, {"duration_in_sec": ELEVEN_YEARS}, "duration_in_sec"),
        (flow, {"duration_in_sec": 60, "grade": Grade.CONCURRENCY}, "no window"),
        (flow, {"duration_in_sec": 60, "cluster_config": {"window_interval_ms": 5000}}, "disagrees"),
        (flow, {"period": "day", "duration_in_sec": 1}, "durationInSec"),
        (flow, {"period": "day", "control_behavior": "pace"}, "pacing"),
        (flow, {"period": "day", "grade": "concurrency"}, "concurrency"),
        (flow, {"period": "day", "cluster_config": {"window_interval_ms": 5000}}, "windowIntervalMs"),
        (flow, {"period": "day", "count": 0.5}, "less than one call a day"),
        (flow, {"period": "day", "timezone": "Mars/Olympus"}, "IANA"),
        (flow, {"period": "day", "timezone": "localtime"}, "IANA"),
        (flow, {"timezone": "Asia/Tokyo"}, "needs a period"),
        (flow, {"strategy": "relate"}, "refResource"),
        (flow, {"control_behavior": "warm-up", "warm_up_period_sec": 0}, "warmUpPeriodSec"),
        (flow, {"control_behavior": "pace", "max_queueing_time_ms": 0}, "maxQueueingTimeMs"),
        (flow, {"regex": True, "resource": "(open"}, "regular expression"),
        (param, {"period": "month", "burst_count": 1}, "burstCount"),
        (param, {"period": "month", "duration_in_sec": 60}, "durationInSec"),
        (ClusterConfig, {"flow_id": 2**63}, "flow_id"),
        (ClusterConfig, {"flow_id": 1.79e18}, "rounded"),
        (ClusterConfig, {"sample_count": 3}, "divide"),
        (ClusterConfig, {"sample_count": 2000, "window_interval_ms": 2000}, "sample_count"),
        (
            DegradeRule,
            {"resource": "a", "count": 50, "grade": "error-ratio", "time_window": 1},
            "0.5 for 50%",
        ),
        (
            DegradeRule,
            {"resource": "a", "count": 5, "slow_ratio_threshold": 2, "time_window": 1},
            "slowRatio",
        ),
        (SystemRule, {"highest_cpu_usage": 80}, "0.8 for 80%"),
        (AuthorityRule, {"resource": "a", "limit_app": ""}, "limit_app"),
        (ParamItem, {"parse_strategy": "header"}, "fieldName"),
        (ParamItem, {"pattern": "[", "match_strategy": "regex"}, "regular expression"),
        (PathPredicate, {"pattern": "[", "match_strategy": "regex"}, "regular expression"),
        (ParamException, {"object": "seven", "class_type": "long", "count": 1}, "not a valid long"),
    ],
)
def test_an_invalid_rule_is_a_value_error_that_names_the_cause(build, fields, words):
    with pytest.raises(ValueError, match=words):
        build(**fields)


def test_what_sentinel_leaves_unused_is_accepted_and_unused():
    assert not flow(warm_up_period_sec=0, max_queueing_time_ms=-1).paced
    in_flight = flow(grade=0, control_behavior=3, max_queueing_time_ms=0)
    assert (in_flight.paced, in_flight.warms_up) == (False, False)
    assert not param(control_behavior=3).paced
    assert GatewayFlowRule(resource="a", count=1, control_behavior=2, burst=5).paced
    assert flow(count=1e300).count == 1e300


@pytest.mark.parametrize(
    ("written", "class_type", "text"),
    [
        ("007", "int", "7"),
        ("+7", "java.lang.Long", "7"),
        ("007", "java.lang.String", "007"),
        ("0.10000000149", "float", "0.1"),
        ("2.50d", "double", "2.5"),
        ("3", "double", "3.0"),
        ("TRUE", "boolean", "true"),
        ("yes", "java.lang.Boolean", "false"),
        ("xyz", "char", "x"),
        ("xyz", "java.lang.Character", "xyz"),
        (True, "", "true"),
    ],
)
def test_an_exception_is_parsed_by_its_java_type(written, class_type, text):
    assert ParamException(object=written, class_type=class_type, count=1).text == text


def test_a_blank_name_is_no_name():
    assert flow(ref_resource=" ", limit_app="") == flow()
    assert ParamException(object="a", class_type="", count=1) == ParamException(object="a", count=1)


def test_callers_are_trimmed_and_may_be_a_list():
    assert AuthorityRule(resource="a", limit_app="web, batch,").origins == {"web", "batch"}
    assert AuthorityRule(resource="a", limit_app=["web", "batch"]).limit_app == "web,batch"


def test_a_groups_paths_are_flattened_without_blanks():
    inner = PredicateGroup(items=[PathPredicate(pattern="/b"), PathPredicate(pattern=" ")])
    group = ApiGroup(api_name="shop", predicate_items=[PathPredicate(pattern="/a"), inner])
    assert [path.pattern for path in group.paths] == ["/a", "/b"]


@pytest.mark.parametrize(
    "build",
    [
        lambda text: PathPredicate(pattern=text, match_strategy="ant"),
        lambda text: flow(resource=text, regex=True),
    ],
    ids=["ant", "regex"],
)
def test_a_pattern_may_have_8192_characters_and_no_more(build):
    assert build("/" * 8192)
    with pytest.raises(ValueError, match="longer than 8,192"):
        build("/" * 8193)


def test_a_pattern_that_would_backtrack_for_ever_just_fails_to_match():
    pattern = compile_pattern("(a+)+")
    assert pattern.fullmatch("a" * 5000)
    assert not pattern.fullmatch("a" * 5000 + "b")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("(?!admin).*", "look-around"),
        ("(?<=a)b", "look-around"),
        (r"(a)\1", "back-references"),
        ("a*+", "possessive"),
        ("[a-z&&[^b]]", "intersected"),
        ("(a", "missing"),
    ],
)
def test_a_refused_pattern_says_why_and_prints_nothing(text, words, capfd):
    with pytest.raises(ValueError, match=words):
        compile_pattern(text)
    assert capfd.readouterr().err == ""


def test_reading_plain_json_loads_neither_yaml_nor_re2():
    program = (
        "import sys; from token_server.rules.reader import read_document;"
        """read_document('[{"resource": "a", "count": 1}]', source='x');"""
        "print({'yaml', 're2'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
