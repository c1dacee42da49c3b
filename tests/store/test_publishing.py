"""Writing versions, to Redis and to a directory alike."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.store.helpers import counts, push
from tests.support.documents import param_rule
from token_server.rules.errors import RuleError
from token_server.rules.reader import read_data
from token_server.store.errors import NoSuchVersion, VersionConflict
from token_server.store.publishing import newest, publish, roll_back


def push_param_rule(shelf, flow_id, namespace="shop"):
    rules = read_data({"param-flow": [param_rule(flow_id, 5)]}, source="test")
    return publish(shelf, namespace, rules, author="ci")


def test_the_same_content_adds_no_version(shelf):
    assert [push(shelf, count).changed for count in (10, 10, 20)] == [True, False, True]
    assert counts(shelf) == {1: 10, 2: 20}


def test_a_push_keeps_other_kinds_and_a_rollback_does_not(shelf):
    push(shelf, 10)
    assert set(push_param_rule(shelf, 2).after.normal_form()) == {"flow", "param-flow"}

    restored = roll_back(shelf, "shop", 1, author="ci").after

    assert (restored.version.number, set(restored.normal_form())) == (3, {"flow"})


def test_the_last_hundred_versions_are_kept(shelf):
    for count in range(1, 103):
        push(shelf, count)

    assert counts(shelf) == {number: number for number in range(3, 103)}
    with pytest.raises(NoSuchVersion, match="it has 3 to 102"):
        roll_back(shelf, "shop", 2, author="ci")


def test_writers_at_once_each_get_a_version(shelf):
    with ThreadPoolExecutor(4) as pool:
        numbers = list(pool.map(lambda count: push(shelf, count).after.version.number, range(12)))

    assert counts(shelf) == {number: count for count, number in enumerate(numbers)}
    assert sorted(numbers) == list(range(1, 13))


def test_of_writers_that_expect_one_version_only_one_succeeds(shelf):
    push(shelf, 100)
    with ThreadPoolExecutor(4) as pool:
        attempts = [pool.submit(push, shelf, count, if_version=1) for count in range(4)]

    assert sum(isinstance(attempt.exception(), VersionConflict) for attempt in attempts) == 3
    assert set(counts(shelf)) == {1, 2}


def test_a_write_to_another_namespace_makes_a_writer_look_again(shelf):
    """Or two namespaces could take one flowId at the same moment."""
    first = push(shelf, 10).after
    second = first._replace(version=first.version._replace(number=2))
    seen = shelf.heads()
    push(shelf, 10, namespace="billing", flow_id=2)

    assert not shelf.append(second, seen)
    assert shelf.append(second, shelf.heads())


def test_a_rollback_cannot_take_back_a_flow_id_that_has_moved(shelf):
    push(shelf, 10, flow_id=1)
    push(shelf, 10, flow_id=2)
    push(shelf, 10, namespace="billing", flow_id=1)

    with pytest.raises(RuleError, match="billing"):
        roll_back(shelf, "shop", 1, author="ci")
    assert newest(shelf, "shop").version.number == 2


def test_each_kind_has_flow_ids_of_its_own(shelf):
    push(shelf, 10, flow_id=1)

    assert push_param_rule(shelf, 1, namespace="billing").changed


def test_an_unchanged_source_does_not_undo_a_rollback(shelf):
    push(shelf, 10, source="rules.json")
    push(shelf, 20, source="rules.json")
    roll_back(shelf, "shop", 1, author="ci")

    assert not push(shelf, 20, source="rules.json").changed
    assert push(shelf, 30, source="rules.json").changed
    assert counts(shelf) == {1: 10, 2: 20, 3: 10, 4: 30}


def test_awkward_namespaces_stay_apart(shelf):
    names = ["shop", "Shop", "../shop", "a:b", "a%3Ab", "{rules}", "商店", "x" * 200, "x" * 199]
    for number, name in enumerate(names, 1):
        push(shelf, number, namespace=name, flow_id=number)

    assert {name: counts(shelf, name) for name in shelf.heads().by_namespace} == {
        name: {1: number} for number, name in enumerate(names, 1)
    }
