import itertools
import json

import pytest

from tests.support.token_server import PATIENT, run_command


@pytest.fixture
def push(redis_server, tmp_path):
    """Return a function that publishes a document with `token-server rules push`."""
    files = (tmp_path / f"pushed-{number}.json" for number in itertools.count())

    def push(document, *arguments):
        file = next(files)
        file.write_text(json.dumps(document))
        result = run_command("rules", "push", file, "--redis", redis_server.url, *arguments)
        assert result.returncode == 0, result.stderr

    return push


@pytest.fixture
def serve(redis_server, start_server):
    """Return a function that starts a server on the test's Redis, which it never gives up waiting for."""
    return lambda *arguments, **options: start_server(
        "--redis", redis_server.url, *PATIENT, *arguments, **options
    )
