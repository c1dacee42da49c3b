import json
import re
import shlex
import socket
import subprocess

import pytest

from tests.support.programs import require


def first_step(server):
    return re.search(r"^\s*Try\s+(.+)", server.banner, re.MULTILINE)[1]


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0"])
def test_the_request_to_try_works_when_this_machine_is_allowed(start_server, host):
    server = start_server("--host", host, "--allow-from", "10.0.0.0/8", "--allow-from", "127.0.0.1")
    curl, *request = shlex.split(first_step(server))
    answer = subprocess.check_output([require(curl), "-sS", "--noproxy", "*", *request], timeout=60)
    assert json.loads(answer)["allowed"] is True


def test_a_server_that_nobody_can_reach_says_so_and_offers_no_request(start_server):
    step = first_step(start_server("--allow-from", "10.0.0.0/8"))
    assert step.startswith("adding --allow-from 127.0.0.1, or another --host: ")
    assert "curl" not in step


def test_a_server_for_other_hosts_offers_a_request_to_make_from_them(start_server):
    server = start_server("--host", "0.0.0.0", "--allow-from", "10.0.0.0/8")
    step = first_step(server)
    assert step.startswith("from a host in 10.0.0.0/8: curl ")
    assert step.endswith(f" http://{socket.gethostname()}:{server.http_port}/v1/namespaces/default/acquire")
