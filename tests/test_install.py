"""Start as users do: `make run` in a fresh clone, or an install that is used from another directory."""

import functools
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import httpx
import pytest

from tests.support.programs import ROOT, free_port, require, wait_until
from tests.support.token_server import ANY_PORTS, PATIENT, TokenServer

pytestmark = pytest.mark.xdist_group("install")  # The tests share one virtualenv.

RULES = {"flow": [{"resource": "orders", "count": 1, "durationInSec": 3600}]}
EXAMPLE = """
import sys, token_server
from token_server import FlowRule, Limiter

with Limiter(sys.argv[1], rules=FlowRule(resource="mail", count=2, duration_in_sec=3600)) as limiter:
    print([limiter.acquire("mail").allowed for _ in range(3)], token_server.__file__)
"""


def environment():
    """Without what the test run's own Python, git and make pass down, such as `ARGS`."""
    inherited = ("PYTHON", "GIT_", "MAKE", "MFLAGS", "ARGS")
    return {name: value for name, value in os.environ.items() if not name.startswith(inherited)}


def run(*command, cwd):
    done = subprocess.run([*map(str, command)], cwd=cwd, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def pip(venv, *arguments):
    """Use this environment's pip on another, which then needs none of its own."""
    python = venv / "bin" / "python"
    options = ("--quiet", "--disable-pip-version-check")
    run(sys.executable, "-m", "pip", "--python", python, *options, *arguments, cwd=venv)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The work tree as a commit in a repository of its own, so that uncommitted changes are tested too."""
    folder, git = tmp_path_factory.mktemp("repository"), require("git")
    for name in run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split(
        "\0"
    ):
        if name and (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name, follow_symlinks=False)
    settings = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    for arguments in (["init"], ["add", "."], [*settings, "commit", "--no-verify", "--message", "Work tree"]):
        run(git, *arguments, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Return a function that builds a "wheel" or an "sdist" of a source tree with the project's backend."""
    tools = new_virtualenv(tmp_path_factory)
    pip(
        tools,
        "install",
        "--no-compile",
        *tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"],
    )

    @functools.cache
    def build(target, source):
        output = tmp_path_factory.mktemp(target)
        run(tools / "bin" / "python", "-m", "hatchling", "build", "-t", target, "-d", output, cwd=source)
        (built,) = output.iterdir()
        return built

    return build


def new_virtualenv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    return new_virtualenv(tmp_path_factory)


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        assert len(names) == len(set(names))
        return {name: archive.read(name) for name in names}


def test_a_wheel_holds_the_package_with_its_scripts_and_console_and_nothing_else(build, repository):
    sources = {"token_server": repository / "token_server", "token_server/lua": repository / "lua"}
    expected = {
        f"{place}/{file.relative_to(folder)}": file.read_bytes()
        for place, folder in sources.items()
        for file in folder.rglob("*")
        if file.is_file()
    }
    shipped = contents(build("wheel", repository))

    assert {name: data for name, data in shipped.items() if ".dist-info/" not in name} == expected
    assert {".py", ".typed", ".lua", ".html", ".js", ".css"} <= {Path(name).suffix for name in shipped}


def test_an_sdist_builds_the_same_wheel(build, repository, tmp_path):
    run("tar", "xf", build("sdist", repository), "--strip-components", 1, cwd=tmp_path)

    assert contents(build("wheel", tmp_path)) == contents(build("wheel", repository))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_command_and_library_work(
    source, build, repository, venv, redis_server, tmp_path, monkeypatch
):
    pip(venv, "uninstall", "--yes", "token-server")
    assert not list(venv.rglob("token_server"))
    package = build("wheel", repository) if source == "wheel" else f"git+{repository.as_uri()}"
    pip(venv, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setattr("tests.support.token_server.COMMAND", str(venv / "bin" / "token-server"))

    with TokenServer("--redis", redis_server.url, *PATIENT, rules=RULES) as server:
        assert Path(server.process.args[0]).is_relative_to(venv)
        curl, *request = shlex.split(re.search(r"^\s*Try\s+(.+)", server.banner, re.MULTILINE)[1])
        answers = [json.loads(run(require(curl), "--noproxy", "*", *request, cwd=tmp_path)) for _ in range(2)]
        assert [(answer["allowed"], answer["degraded"]) for answer in answers] == [
            (True, False),
            (False, False),
        ]

        with httpx.Client(
            base_url=f"http://127.0.0.1:{server.port_of('Console')}", trust_env=False, timeout=60
        ) as console:
            page = console.get("/").raise_for_status().text
            assets = re.findall(r'(?:src|href)="([^"]*static/[^"]+)"', page)
            assert {".js", ".css"} <= {Path(asset).suffix for asset in assets}
            for asset in assets:
                console.get(asset).raise_for_status()
        assert server.stop() == 0

    printed = run(venv / "bin" / "python", "-c", EXAMPLE, redis_server.url, cwd=tmp_path)
    assert printed.startswith(f"[True, True, False] {venv}")


@pytest.mark.timeout(600)
def test_make_run_in_a_fresh_clone_refuses_the_readme_s_sixth_request(repository, tmp_path):
    clone, output, port = tmp_path / "clone", tmp_path / "output", free_port()
    run(require("git"), "clone", repository, clone, cwd=tmp_path)
    request = re.search(r"^curl (.+)", (clone / "README.md").read_text(), re.MULTILINE)[1]
    curl = [require("curl"), "--noproxy", "*", *shlex.split(request.replace(":18731/", f":{port}/"))]
    settings = {"TOKEN_SERVER_HTTP_PORT": str(port), "TOKEN_SERVER_STATE_DIR": str(tmp_path / "state")}

    with output.open("w") as file:
        make = subprocess.Popen(
            [require("make"), "run", f"PYTHON={sys.executable}"],
            cwd=clone,
            env=environment() | ANY_PORTS | settings,
            stdout=file,
            stderr=file,
            start_new_session=True,
        )
    try:
        wait_until(lambda: "  Try " in output.read_text() or make.poll() is not None, 540)
        assert make.poll() is None, output.read_text()
        answers = [json.loads(run(*curl, cwd=tmp_path))["allowed"] for _ in range(6)]
    finally:
        if make.poll() is None:
            os.killpg(make.pid, signal.SIGTERM)
        make.wait()

    assert answers == [True] * 5 + [False]
    assert run("git", "status", "--porcelain", cwd=clone) == ""
