"""Whatever it is given, the reader returns rules that can be stored and shown, or raises RuleError."""

import copy
import json

import msgpack
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.rules.samples import EVERY_KIND
from token_server.rules.advice import warnings_for
from token_server.rules.describe import describe
from token_server.rules.errors import RuleError
from token_server.rules.models import Kind
from token_server.rules.normal_form import from_normal_form, to_normal_form
from token_server.rules.reader import read_data, read_document

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=400,
    suppress_health_check=list(HealthCheck),
)


def objects_in(node):
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from objects_in(child)


NORMAL = to_normal_form(read_data(EVERY_KIND, source="sample"))
FIELDS = sorted({key for each in objects_in(NORMAL) for key in each})
keys = st.sampled_from([*FIELDS, "rule", "$ref", "interval", "intervalUnit", "avgLoad", "data"]) | st.text()
awkward = st.sampled_from(
    [0, 1, 2, -1, 10**400, 1e308, -1e308, "", "$", "$[0]", "$.flow", "\ud800", "\0", "²", "day"]
)
scalars = awkward | st.none() | st.booleans() | st.integers() | st.floats() | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(keys, inner), max_leaves=6)
options = st.fixed_dictionaries({"kind": st.none() | st.sampled_from(Kind), "cluster": st.booleans()})
TEXTS = [json.dumps(EVERY_KIND, indent=1), json.dumps(EVERY_KIND["flow"]), yaml.safe_dump(EVERY_KIND)]


def check(read, given, **options):
    try:
        rules = read(given, source="any", **options)
    except RuleError as error:
        lines = str(error).split("\n")
    else:
        stored = msgpack.unpackb(msgpack.packb(to_normal_form(rules)))
        assert from_normal_form(stored) == read_data(stored, source="stored") == rules
        lines = [describe(rule) for group in rules.values() for rule in group] + warnings_for(rules)
    assert all(line.isprintable() for line in lines)


@seeded
@given(values | st.binary(), options)
def test_any_value(value, options):
    check(read_data, value, **options)
    check(read_document, value if isinstance(value, str | bytes) else json.dumps(value), **options)


@seeded
@given(st.data(), st.booleans())
def test_good_rules_with_fields_changed(data, cluster):
    kind = data.draw(st.sampled_from(list(NORMAL)))
    rules = copy.deepcopy(NORMAL[kind])
    for _ in range(data.draw(st.integers(1, 2))):
        target = data.draw(st.sampled_from(list(objects_in(rules))))
        key = data.draw(st.sampled_from([*target, "id"]) | keys)
        target[key] = data.draw(awkward | values | st.binary() | st.decimals() | st.dates())
    check(read_data, rules, cluster=cluster)
    check(read_data, {kind: rules}, cluster=cluster)


@seeded
@given(st.data(), st.sampled_from(TEXTS), st.text("[]{},:'\"\\/*#&!<-? \n\ta1\0", max_size=4))
def test_good_text_with_a_piece_replaced(data, text, piece):
    start = data.draw(st.integers(0, len(text)))
    end = start + data.draw(st.sampled_from([0, 1, 5, len(text)]))
    check(read_document, text[:start] + piece + text[end:])
