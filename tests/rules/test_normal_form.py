import json
import pickle
import re
from pathlib import Path

import jsonschema
import msgpack
import pytest

from tests.rules.samples import EVERY_KIND
from token_server.rules.advice import warnings_for
from token_server.rules.errors import RuleError
from token_server.rules.models import MODELS, FlowRule, Kind, ParamFlowRule, SystemRule
from token_server.rules.normal_form import check_rule_set, from_normal_form, rule_set, to_normal_form
from token_server.rules.reader import read_data, read_document
from token_server.rules.schema import json_schema

RULES = read_data(EVERY_KIND, source="sample")
DOCS = Path(__file__).parents[2] / "docs"


def test_rules_come_back_whole_from_storage():
    stored = msgpack.packb(to_normal_form(RULES), strict_types=True)
    loaded = from_normal_form(msgpack.unpackb(stored))
    assert loaded == RULES
    assert repr(loaded) == repr(RULES)  # Equality alone would take 1 for Grade.RATE.
    assert set(loaded[Kind.FLOW]) == set(RULES[Kind.FLOW])


def test_the_normal_form_means_the_same_keyed_or_bare():
    normal = to_normal_form(RULES)
    assert read_document(json.dumps(normal), source="keyed") == RULES
    for kind, rules in normal.items():
        assert read_data(rules, source="bare") == {kind: RULES[kind]}


def test_the_order_of_kinds_and_fields_does_not_change_the_normal_form():
    backwards = {kind: [dict(reversed(rule.items())) for rule in rules] for kind, rules in EVERY_KIND.items()}
    rules = dict(reversed(read_data(backwards, source="backwards").items()))
    assert json.dumps(to_normal_form(rules)) == json.dumps(to_normal_form(RULES))


def test_no_rules_of_a_kind_differs_from_not_holding_it():
    assert from_normal_form(to_normal_form({Kind.FLOW: ()})) == {Kind.FLOW: ()}


def test_rules_stored_by_another_release_open():
    stored = {"flow": [{"resource": "orders", "count": 5, "addedLater": 1}], "later-kind": [{}]}
    assert from_normal_form(stored) == {Kind.FLOW: (FlowRule(resource="orders", count=5),)}


def test_a_stored_rule_without_its_count_is_an_error():
    with pytest.raises(RuleError, match="has no count"):
        from_normal_form({"flow": [{"resource": "orders"}]})


def test_a_flow_id_is_unique_among_the_cluster_rules_of_one_kind():
    fields = {"count": 1, "cluster_config": {"flow_id": 5}}
    rules = [
        FlowRule(resource="first", **fields),
        FlowRule(resource="local", cluster_mode=False, **fields),
        ParamFlowRule(resource="other kind", param_idx=0, **fields),
        FlowRule(resource="second", **fields),
    ]
    with pytest.raises(RuleError, match=r"^code: flow rule 3 \(second\).*5 is already.*\(first\)") as caught:
        check_rule_set(rule_set(rules), "code")
    assert len(caught.value.faults) == 1
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_set_holds_up_to_100_000_rules():
    rule = SystemRule(qps=1)
    check_rule_set({Kind.SYSTEM: (rule,) * 100_000}, "code")
    with pytest.raises(RuleError, match="100,000"):
        check_rule_set({Kind.SYSTEM: (rule,) * 100_001}, "code")


def test_the_published_schema_is_current():
    published = json.loads((DOCS / "rules.schema.json").read_text())
    assert published == json_schema(), "run: python -m token_server.rules.schema > docs/rules.schema.json"


@pytest.mark.parametrize(
    ("document", "valid"),
    [
        (EVERY_KIND, True),
        (to_normal_form(RULES), True),
        (EVERY_KIND["degrade"], True),
        ({"$schema": "rules.schema.json", "flow": []}, True),
        ({"flows": []}, False),
        ({"flow": [{"resource": "a"}]}, False),
        ({"flow": [{"resource": "a", "count": -1}]}, False),
        ({"flow": [{"resource": "a", "count": 1, "grade": "fast"}]}, False),
        ({"flow": [{"resource": "a", "count": 1, "intervalSec": 60}]}, False),
    ],
)
def test_the_schema_tells_good_documents_from_bad(document, valid):
    schema = json_schema()
    jsonschema.Draft202012Validator.check_schema(schema)
    assert jsonschema.Draft202012Validator(schema).is_valid(document) is valid


def test_the_reference_names_every_field_and_its_examples_are_sound():
    reference = (DOCS / "rules.md").read_text()
    definitions = json_schema()["$defs"].values()
    names = {*MODELS, *(field for definition in definitions for field in definition.get("properties", ()))}
    assert {name for name in names if f"`{name}`" not in reference} == set()

    examples = re.findall(r"```(?:json|yaml)\n(.*?)```", reference, re.DOTALL)
    assert examples
    for example in examples:
        assert warnings_for(read_document(example, source="rules.md")) == []
