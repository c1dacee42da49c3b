import tomllib
from pathlib import Path

import pytest

from tests.support.token_server import run_command


def test_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    finished = run_command("--version")
    assert (finished.returncode, finished.stdout) == (0, f"token-server {project['version']}\n")


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (("status", "--redis"), "give --server"),
        (("usage", "orders", "--server"), "give --redis"),
        (("reset", "orders", "--server"), "give --redis"),
    ],
)
def test_another_commands_option_points_to_the_right_one(arguments, advice):
    finished = run_command(*arguments, "redis://:hunter2@127.0.0.1:0")
    (line,) = finished.stderr.splitlines()
    assert (finished.returncode, advice in line, "hunter2" in line) == (1, True, False)


def test_status_ignores_the_redis_that_is_set_for_other_commands(start_server):
    server = start_server()
    where = ("--server", f"127.0.0.1:{server.port_of('Console')}", "--state-dir", server.state_dir)
    finished = run_command("status", *where, env={"TOKEN_SERVER_REDIS": "redis://:0"})
    assert (finished.returncode, finished.stderr) == (0, "")
