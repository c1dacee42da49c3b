"""Documents as text: encodings, JSON's and YAML's traps, and the limits on size."""

import json

import pytest

from token_server.rules.errors import RuleError
from token_server.rules.models import FlowRule, Kind
from token_server.rules.reader import read_data, read_document

PLAIN = '[{"resource": "café // #1, ]", "count": 5}]'
EXPECTED = {Kind.FLOW: (FlowRule(resource="café // #1, ]", count=5, cluster_mode=False),)}


def read(content, **options):
    return read_document(content, source="rules", **options)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN.encode(),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        "\ufeff" + PLAIN,
        json.dumps(PLAIN),
        json.dumps(json.dumps(PLAIN)),
        '// it\'s "new"\r\n[{"resource": "café // #1, ]", /* was\n 6, */ "count": 5, }, // last\r\n]',
        "# a note\n" + PLAIN,
        "[{resource: 'café // #1, ]', count: 5e0}]",
        '[\xa0{"resource": "café // #1, ]",\u3000"count": 5}]',
        "- resource: 'café // #1, ]'\r\n  count: 5\r\n",
        "---\n- !!com.example.FlowRule {resource: 'café // #1, ]', count: 5, grade: ~}\n---\n",
        PLAIN[1:-1],
        '{"success": true, "code": 0, "data": ' + PLAIN + "}",
    ],
)
def test_every_way_of_saving_a_rule_gives_that_rule(content):
    assert read(content) == EXPECTED


@pytest.mark.parametrize(
    "text", ["{flow: [{resource: orders, count: 5}]}", '"flow":\n- {resource: orders, count: 5}']
)
def test_yaml_may_start_like_json(text):
    assert read(text) == {Kind.FLOW: (FlowRule(resource="orders", count=5),)}


def test_single_quotes_keep_the_quotes_inside_them():
    (rule,) = read("""[{'resource': 'it\\'s "a"', 'count': 1}]""")[Kind.FLOW]
    assert rule.resource == 'it\'s "a"'


@pytest.mark.parametrize(
    "name", ["007", "no", "on", "1:30", "2024-01-01", "1.10", "0x1F", "1e3", "true", "="]
)
def test_yaml_leaves_names_and_values_as_written(name):
    text = f"""
    - resource: {name}
      paramIdx: 0
      count: 010
      clusterMode: yes
      paramFlowItemList:
        - object: {name}
          count: 1
    """
    (rule,) = read(text)[Kind.PARAM_FLOW]
    assert (rule.resource, rule.param_flow_item_list[0].text) == (name, name)
    assert (rule.count, rule.cluster_mode) == (10, True)


@pytest.mark.parametrize("name", ["404", "1.10"])
def test_a_json_number_used_as_a_name_is_left_as_written(name):
    assert read(f'[{{"resource": {name}, "count": 1}}]')[Kind.FLOW][0].resource == name


def test_yaml_anchors_and_merges_share_fields():
    text = """
    minute: &minute {count: 5, durationInSec: 60}
    hour: &hour {count: 7, durationInSec: 3600, shadow: true}
    flow:
      - {<<: *minute, resource: a}
      - {resource: b, count: 9, <<: [*minute, *hour]}
    """
    assert read(text)[Kind.FLOW] == (
        FlowRule(resource="a", count=5, duration_in_sec=60),
        FlowRule(resource="b", count=9, duration_in_sec=60, shadow=True),
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "empty"),
        (b"\xef\xbb\xbf \r\n", "empty"),
        ("// all gone\n", "empty"),
        ("# all gone\n---\n", "empty"),
        ("null", "empty"),
        ('""', "empty"),
        ("{}", "empty"),
        ("flow:\n", r"\[\] for none"),
        ("[,]", "line 1"),
        ("[ /* */ , ]", "line 1"),
        ('/* a\n b */ [\n{"resource": "a", "count": 1}\n{"resource": "b"}]', "line 4, column 1"),
        ('[{"resource": "a", "count": 1},\n', "line 2.*cut short"),
        ('[{"resource": "a", "count": 1}] /* open', "line 1"),
        ('[{"resource": "a", "count": 1}]\n[]', "one list"),
        ('[{"resource": "/a/\\d+", "regex": true, "count": 1},]', "backslash"),
        ('[{"resource": "a", "count": 1, "count": 2},]', '"count" appears twice in the rule for a'),
        ('[{"resource": "a", "count": NaN}]', "finite"),
        ('[{"resource": "a", "count": 1e999}]', "finite"),
        ('[{"resource": "a", "count": ' + "9" * 5000 + "}]", "digits"),
        ('[{"resource": "\\ud800", "count": 1}]', "Unicode"),
        ('[{"resource": "café", "count": 1}]'.encode("latin-1"), "save it as UTF-8"),
        ("flow: []\nflow: []", "line 2.*flow appears twice"),
        ("flow: []\n---\ndegrade: []", "several YAML documents"),
        ("flow:\n\t- resource: a", "line 2.*tabs"),
        ("```yaml\nflow: []\n```", "remove the ```"),
        ("- resource:\xa0a\n  count: 1", "non-breaking space"),
        ("- resource: !env NAME\n  count: 1", "!env"),
        ("- resource: a\n  count: 1:30", "must be a number"),
        ("- &loop [*loop]", "alias"),
        ("<html>Bad gateway</html>", "must be a list of rules"),
        ('{"success": false, "data": []}', "holds no rules"),
    ],
    ids=lambda value: ascii(value)[:40],
)
def test_text_that_is_blank_broken_or_ambiguous_is_refused(content, words):
    with pytest.raises(RuleError, match=f"^rules: .*{words}"):
        read(content, kind=Kind.FLOW)


def test_a_ref_stands_for_the_object_at_its_path_and_the_data_is_left_alone():
    exception = {"object": "a", "count": 2}
    rule = {"resource": "r", "paramIdx": 0, "count": 1}
    data = {
        "param-flow": [
            rule | {"paramFlowItemList": [exception]},
            rule | {"paramFlowItemList": {"$ref": "$.param\\-flow[0].paramFlowItemList"}},
            rule | {"paramFlowItemList": [{"$ref": "$['param-flow'][1].paramFlowItemList[0]"}]},
        ]
    }
    before = json.dumps(data)
    first, second, third = read_data(data, source="rules")[Kind.PARAM_FLOW]
    assert first == second == third
    assert json.dumps(data) == before


@pytest.mark.parametrize(
    ("path", "words"),
    [("$[3].x", "nowhere"), ("@", "nowhere"), ("$[0]", "back to itself"), ("$[0].note", "back to itself")],
)
def test_a_ref_that_leads_nowhere_or_in_a_circle_is_refused(path, words):
    with pytest.raises(RuleError, match=words):
        read(json.dumps([{"resource": "a", "count": 1, "note": {"$ref": path}}]))


def nested(levels):
    return '[{"resource": "a", "count": 1, "note": ' + "[" * (levels - 2) + "]" * (levels - 2) + "}]"


def test_32_levels_are_read():
    assert len(read(nested(32))[Kind.FLOW]) == len(read("---\n" + nested(32))[Kind.FLOW]) == 1


def alias_chain(width, length):
    lines = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * width)}]" for n in range(1, length)]
    return "\n".join(["flow: []", "a0: &a0 [x]", *lines])


def ref_chain(width, length):
    return json.dumps([["x"], *([{"$ref": f"$[{n}]"}] * width for n in range(length))])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: nested(33), "32 levels"),
        (lambda: nested(200_000), "32 levels"),
        (lambda: "---\n" + nested(500), "32 levels"),
        (lambda: alias_chain(1, 40), "32 levels"),
        (lambda: ref_chain(1, 40), "32 levels"),
        (lambda: alias_chain(10, 20), "32 MiB"),
        (lambda: ref_chain(10, 20), "32 MiB"),
        (lambda: json.dumps([[0] * 200_000, *[{"$ref": "$[0]"}] * 90_000]), "32 MiB"),
        (lambda: b"[]" + b" " * 2**25, "32 MiB"),
        (lambda: json.dumps([{}] * 100_001), "100,000 rules"),
        (lambda: json.dumps({"flow": [{}] * 50_001, "system": [{}] * 50_000}), "100,000 rules"),
        (lambda: "flow:\n" + "- x\n" * 100_001, "100,000 rules"),
        (lambda: "[" + "/* " * 500_000, "not valid JSON"),
        (lambda: "[" + "'\\" * 500_000, "not valid JSON"),
    ],
)
def test_a_document_past_a_limit_is_refused_without_being_expanded(make, words):
    with pytest.raises(RuleError, match=words):
        read(make())
