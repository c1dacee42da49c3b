"""Every Python example in the README and the docs runs, every command parses, and every link leads somewhere.

A page is one program: its blocks run in order and share names, in an empty directory.
- A fenced block whose first line has `title="NAME"` is written to that file.
- Python in a comment from a line `<!-- setup` to a line `-->` runs too, unseen by readers.
- `redis://localhost` is an empty Redis of the test's own.
- `http://localhost:18731` is a server on that Redis, with the page's first `rules.*` file.
- A connection to anything else, other than a port that the example opened, is stopped and fails the test.
"""

import json
import re
import shlex
import socket
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest
import typer

from tests.support.programs import LOOPBACK, ROOT
from tests.support.token_server import PATIENT
from token_server.cli import app

BLOCK = re.compile(
    r"^ *(?:```(?P<language>\w*)(?P<options>.*)|<!-- setup)\n(?P<text>(?s:.*?))^ *(?(language)```|-->)$",
    re.MULTILINE,
)
REDIS_URL = re.compile(r"redis://(localhost|127\.0\.0\.1)(:6379)?(?![\w:.])")
SERVER_URL = re.compile(r"http://(localhost|127\.0\.0\.1):18731")

RUNNER = """
import json, os, sys, traceback

def run(page, programs, ports):
    bound = []

    def confine(event, arguments):
        if event == "socket.bind":
            bound.append(arguments[0])
        elif event == "socket.getaddrinfo":
            require(arguments[0] in (None, "localhost", "127.0.0.1", b"localhost", b"127.0.0.1"), arguments)
        elif event == "socket.connect":
            own = [each.getsockname()[1] for each in bound if each.fileno() >= 0]
            host, port = arguments[1][:2]
            require(host in ("127.0.0.1", "::1", "localhost") and port in (*ports, *own), arguments[1])

    def require(allowed, address):
        if not allowed:  # An exception would pass for an outage.
            traceback.print_stack()
            print("The example reaches for", address, file=sys.stderr, flush=True)
            os._exit(1)

    sys.addaudithook(confine)
    for line, text in programs:
        exec(compile("\\n" * line + text, page, "exec"), vars(sys.modules["__main__"]))

run(*json.load(sys.stdin))
"""


class Block(NamedTuple):
    line: int
    is_python: bool
    file_name: str | None
    text: str


def blocks_of(page):
    text = page.read_text()
    for match in BLOCK.finditer(text):
        title = re.search(r'title="([\w.-]+)"', match["options"] or "")
        line = text.count("\n", 0, match.start("text"))
        is_python = match["language"] in ("python", "py", None)
        yield Block(line, is_python, title and title[1], textwrap.dedent(match["text"]))


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ALL_PAGES = [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("examples/*/*.md"))]


@pytest.fixture
def run_examples(redis_server, start_server, tmp_path):
    def run(page):
        blocks, ports = list(blocks_of(page)), [redis_server.port]
        (directory := tmp_path / "examples").mkdir()
        files = [block for block in blocks if block.file_name]
        for block in reversed(files):
            (directory / block.file_name).write_text(REDIS_URL.sub(redis_server.url, block.text))

        programs = [
            (each.line, REDIS_URL.sub(redis_server.url, each.text)) for each in blocks if each.is_python
        ]
        if any(SERVER_URL.search(text) for _, text in programs):
            rules = [directory / each.file_name for each in files if Path(each.file_name).stem == "rules"]
            server = start_server("--redis", redis_server.url, *PATIENT, *(rules and ["--rules", rules[0]]))
            programs = [(line, SERVER_URL.sub(server.http_url, text)) for line, text in programs]
            ports.append(server.http_port)

        job = json.dumps([str(page), programs, ports])
        command = [sys.executable, "-c", RUNNER]
        return subprocess.run(command, input=job, cwd=directory, capture_output=True, text=True, timeout=120)

    return run


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(block.is_python for block in blocks_of(page))],
    ids=lambda page: page.name,
)
def test_the_examples_run(run_examples, page):
    result = run_examples(page)
    assert result.returncode == 0, result.stdout + result.stderr


def test_a_failing_example_is_reported_at_its_line(run_examples, tmp_path):
    lines = [
        "<!-- setup",
        "limit = 1",
        "-->",
        "```sh",
        "ls",
        "```",
        "- Then:",
        "  ```python",
        "  assert limit == 2",
    ]
    (page := tmp_path / "page.md").write_text("\n".join([*lines, "  ```", ""]))
    result = run_examples(page)
    assert result.returncode != 0
    assert 'page.md", line 9' in result.stderr
    assert "AssertionError" in result.stderr


def test_an_example_reaches_the_tests_server_and_no_other(run_examples, tmp_path):
    with socket.create_server((LOOPBACK, 0)) as other:
        (page := tmp_path / "page.md").write_text(f"""
```json title="rules.json"
{{"flow": [{{"resource": "a", "count": 7}}]}}
```
```python
import socket, token_server
print(token_server.Limiter("redis://localhost:6379").acquire("a").limit, "http://localhost:18731", flush=True)
socket.create_connection({other.getsockname()})
```
""")
        result = run_examples(page)
    assert result.stdout.startswith(f"7 http://{LOOPBACK}:")
    assert ":18731" not in result.stdout
    assert "reaches for" in result.stderr


def commands_of(page):
    for block in blocks_of(page):
        for line in re.findall(r"^(?:\$ )?token-server (.+)", block.text.replace("\\\n", ""), re.MULTILINE):
            yield shlex.split(line, comments=True)


def parse(arguments):
    """Raise what the command would for an unknown name or a bad argument, without running it."""
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        command, arguments = command.commands[arguments[0]], arguments[1:]
    assert command.make_context("token-server", arguments).args == []


def test_the_commands_parse():
    commands = [command for page in ALL_PAGES for command in commands_of(page)]
    assert {"serve", "rules", "status", "usage"} <= {command[0] for command in commands}
    for command in commands:
        parse(command)


def test_a_command_with_an_unknown_option_does_not_parse():
    with pytest.raises(Exception, match="No such option"):
        parse(["rules", "push", "rules.json", "--radish"])


def prose_of(page):
    return BLOCK.sub("", page.read_text())


def broken_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            yield link


def anchors_of(page):
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    assert [(page.name, link) for page in ALL_PAGES for link in broken_links(page)] == []


def test_a_link_to_a_missing_file_or_heading_is_found(tmp_path):
    (page := tmp_path / "page.md").write_text("# It's `here`\n[a](#its-here) [b](page.md#gone) [c](gone.md)")
    assert list(broken_links(page)) == ["page.md#gone", "gone.md"]
