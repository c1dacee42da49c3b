"""Versions that are told apart by the count of their one rule."""

from tests.support.documents import flow_rule
from token_server.rules.reader import read_data
from token_server.store.publishing import publish


def push(shelf, count, namespace="shop", flow_id=1, **options):
    rules = read_data({"flow": [flow_rule(flow_id, count)]}, source="test")
    return publish(shelf, namespace, rules, author="ci", **options)


def count_of(stored):
    return stored.normal_form()["flow"][0]["count"]


def counts(shelf, namespace="shop"):
    """The count of each version, by its number."""
    return {each.number: count_of(shelf.get(namespace, each.number)) for each in shelf.history(namespace)}
