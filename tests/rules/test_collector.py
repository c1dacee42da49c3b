import gc
import json
import subprocess
import sys

import pytest

from token_server.rules.collector import full_collections_deferred
from token_server.rules.errors import RuleError
from token_server.rules.reader import read_document

COUNT_FULL_COLLECTIONS = """
import gc, sys
from token_server.rules.reader import read_document
text, generations = sys.stdin.read(), []
gc.collect()
gc.callbacks.append(lambda phase, details: generations.append(details["generation"]))
rules = read_document(text, source="test")
gc.disable()
print(generations.count(2))
"""


def test_a_large_document_is_read_with_no_full_collection():
    rules = [{"resource": f"r{n}", "count": 1, "clusterConfig": {"flowId": n + 1}} for n in range(30_000)]
    command = [sys.executable, "-c", COUNT_FULL_COLLECTIONS]
    assert subprocess.check_output(command, input=json.dumps(rules), text=True) == "0\n"


def test_the_programs_thresholds_are_kept():
    before = gc.get_threshold()
    with pytest.raises(RuleError):
        read_document("[{", source="test")
    assert gc.get_threshold() == before
    try:
        with full_collections_deferred():
            gc.set_threshold(900, 9, 9)
            chosen = gc.get_threshold()
        assert gc.get_threshold() == chosen
    finally:
        gc.set_threshold(*before)
