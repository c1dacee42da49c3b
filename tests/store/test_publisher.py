"""Rules that a server holds back until the store can take them."""

from contextlib import closing

import pytest

from tests.store.helpers import counts, push
from tests.support.documents import flow_rule
from token_server.node.clock import Clock
from token_server.node.node import Node
from token_server.node.publisher import Publisher
from token_server.node.upkeep import Upkeep
from token_server.rules.errors import RuleError
from token_server.rules.reader import read_data
from token_server.sources.feed import Update


@pytest.fixture
def upkeep(tmp_path):
    """It has no thread, so the test says when a round ends."""
    with closing(Node(None, namespace=None, timeout=1, state_dir=tmp_path, clock=Clock())) as node:
        yield Upkeep(node, lambda stored, rules: None, parent=None)


def update(flow_id, count):
    rules = read_data({"flow": [flow_rule(flow_id, count)]}, source="test")
    return Update("shop", rules, "rules.json", is_joined=False)


def test_a_refused_edit_does_not_lose_the_rules_that_were_held_back(upkeep, monkeypatch):
    publisher = Publisher(upkeep)
    push(upkeep.shelf, 5, namespace="billing", flow_id=2)
    with monkeypatch.context() as outage:
        outage.setattr(upkeep, "is_in_touch", lambda: False)
        publisher.offer(update(flow_id=1, count=10))

    with pytest.raises(RuleError, match="billing"):
        publisher.offer(update(flow_id=2, count=20))
    upkeep.after_round()

    assert counts(upkeep.shelf) == {1: 10}
