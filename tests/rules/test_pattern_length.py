import pytest

from token_server import RuleError
from token_server.rules.reader import read_data


def group(pattern):
    return {"gw-api-group": [{"apiName": "a", "predicateItems": [{"pattern": pattern, "matchStrategy": 1}]}]}


def regex_rule(pattern):
    return {"flow": [{"resource": pattern, "regex": True, "count": 1}]}


@pytest.mark.parametrize("document", [group, regex_rule])
def test_a_pattern_may_have_8192_characters_and_no_more(document):
    assert read_data(document("/" * 8192), source="rules")
    with pytest.raises(RuleError, match="longer than 8,192"):
        read_data(document("/" * 8193), source="rules")
