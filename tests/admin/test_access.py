import json
import os
import pty
import re
import socket
import stat
import subprocess

import pytest

from tests.admin.client import READ_TOKEN, TOKEN, TOKENS, Api, ok
from tests.support.token_server import ANY_PORTS, COMMAND, run_command

OPEN_PATHS = {"/healthz", "/readyz", "/metrics"}


def operations(api):
    paths = api.read("/v1/openapi.json")["paths"]
    return [(method, path.format(namespace="x", version=1)) for path in paths for method in paths[path]]


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer wrong", f"Basic {TOKEN}", TOKEN, b"Bearer \xff"])
def test_everything_but_health_and_metrics_needs_the_token(api, header):
    with Api(api.server, token=None) as stranger:
        for method, path in operations(api):
            headers = {"Cookie": f"token={TOKEN}"} | ({"Authorization": header} if header else {})
            reply = stranger.request(method, path, params={"token": TOKEN}, headers=headers)
            assert reply.status_code == (200 if path in OPEN_PATHS else 401), path


def test_the_read_token_reads_and_changes_nothing(api):
    with Api(api.server, token=READ_TOKEN) as reader:
        assert reader.read("/v1/cluster")["role"] == "read"
        refused = [each for each in operations(api) if reader.request(*each).status_code == 403]
    assert sorted(refused) == [
        ("patch", "/v1/namespaces/x/rules"),
        ("post", "/v1/flow-ids"),
        ("post", "/v1/namespaces/x/usage/reset"),
        ("post", "/v1/namespaces/x/versions/1/rollback"),
        ("put", "/v1/namespaces/x/rules"),
    ]


def test_a_browser_is_never_told_that_another_site_may_call(api):
    asking = {"Origin": "http://other.test", "Access-Control-Request-Method": "PUT"}
    for reply in (api.options("rules", headers=asking), api.get("rules", headers=asking)):
        assert not [name for name in reply.headers if name.startswith("access-control")]


@pytest.mark.parametrize("path", ["/", "/v1/cluster", "/missing", "/static/missing.js"])
def test_every_reply_has_a_strict_policy(api, path):
    headers = api.get(path).headers
    policy = dict(part.strip().split(" ", 1) for part in headers["content-security-policy"].split(";"))
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert policy["script-src"] == "'self'"
    assert "unsafe" not in headers["content-security-policy"]
    assert headers["x-content-type-options"] == "nosniff"


@pytest.mark.parametrize(
    "path", ["../access.py", "%2e%2e/access.py", "..%2faccess.py", "%00", "x" * 5000, ""]
)
def test_only_the_consoles_own_files_are_served(api, path):
    with socket.create_connection(("127.0.0.1", api.server.port_of("Console"))) as connection:
        connection.sendall(f"GET /static/{path} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        assert connection.recv(12) == b"HTTP/1.1 404"


def test_a_generated_token_is_private_lasts_and_stays_out_of_redirected_output(start_server):
    server = start_server()
    file = server.state_dir / "admin-token"
    token = file.read_text().strip()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    assert len(token) >= 32
    assert token not in server.banner + server.log

    server.stop()
    with Api(server.start(), token=token) as api:
        assert api.read("/v1/cluster")["role"] == "admin"
        assert run_command("status", "--server", api.url, "--state-dir", server.state_dir).returncode == 0


def test_on_a_terminal_the_banner_links_to_the_console_with_the_token(tmp_path):
    ours, theirs = pty.openpty()
    command = [COMMAND, "serve", "--state-dir", tmp_path]
    with (
        subprocess.Popen(command, env=os.environ | ANY_PORTS, stdout=theirs) as process,
        open(ours) as terminal,
    ):
        os.close(theirs)
        try:
            line = next(line for line in terminal if "Console" in line)
        finally:
            process.kill()
    token = (tmp_path / "admin-token").read_text().strip()
    assert re.search(rf"http://127.0.0.1:\d+/#token={token}$", line)


@pytest.mark.parametrize("tokens", [("--admin-token", " "), ("--admin-token", "t", "--read-token", "t")])
def test_an_unusable_token_stops_the_start(tokens):
    finished = run_command("serve", *tokens)
    assert finished.returncode == 1
    assert tokens[-2] in finished.stderr


def test_bad_or_stalled_clients_neither_stop_the_server_nor_hold_up_its_end(start_server):
    server = start_server(*TOKENS, "--log-format", "json")
    address = ("127.0.0.1", server.port_of("Console"))
    upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: a"
    for junk in (
        b"\x16\x03\x01\xff\r\n\r\n",
        b"GET /\xff HTTP/1.1\r\nHost: x\r\n\r\n",
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + b"\xff" * 40,
        f"GET / HTTP/1.1\r\nHost: x\r\n{upgrade}\r\n\r\n".encode(),
    ):
        with socket.create_connection(address, 30) as connection:
            connection.sendall(junk)
            connection.shutdown(socket.SHUT_WR)
            connection.recv(100)
    with Api(server) as api, socket.socket() as stalled:
        ok(api.save({"flow": [{"resource": f"{n:0500}", "count": 1} for n in range(6000)]}))
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect(address)
        request = (
            f"GET /v1/namespaces/default/rules HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {TOKEN}\r\n\r\n"
        )
        stalled.sendall(request.encode())
        assert stalled.recv(12) == b"HTTP/1.1 200"
        assert api.get("/healthz").status_code == 200
        assert server.stop() == 0
    entries = [json.loads(line) for line in server.log.splitlines()]
    assert entries[-1]["message"].startswith("stopped after")
    assert {entry["level"] for entry in entries} == {"info"}
