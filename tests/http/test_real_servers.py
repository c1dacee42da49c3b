"""uvicorn, gunicorn and nginx under the same rules."""

import collections
import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import yaml

from tests.http.programs import example_nginx, gunicorn, uvicorn
from tests.support.programs import ROOT, wait_until
from tests.support.token_server import PATIENT

RULES = ROOT / "examples" / "nginx" / "rules.yaml"


def new_connections():
    return httpx.Client(trust_env=False, timeout=60, headers={"Connection": "close"})


def test_three_kinds_of_server_share_one_group_limit(redis_server, start_server, backend, tmp_path):
    server = start_server("--redis", redis_server.url, *PATIENT, "--rules", RULES)
    env = {"REDIS_URL": redis_server.url}
    with contextlib.ExitStack() as stack:
        client, pool = stack.enter_context(new_connections()), stack.enter_context(ThreadPoolExecutor(8))
        programs = [
            uvicorn("tests.http.apps:served_fastapi", "--workers", 2, **env),
            gunicorn(
                "tests.http.apps:served_flask", "--workers", 2, "--preload", "--no-control-socket", **env
            ),
            example_nginx(tmp_path, backend.server_port, server.http_port),
        ]
        urls = [stack.enter_context(program) for program in programs]
        workers = set()

        def all_workers_answer():
            workers.update(
                answer.text for answer in pool.map(client.get, [f"{u}/users/me" for u in urls[:2]] * 8)
            )
            return len(workers) == 4

        wait_until(all_workers_answer, 120)
        answers = list(pool.map(client.get, [f"{url}/pool/a" for url in urls] * 60))
        refused = client.get(f"{urls[2]}/%70ool/a.html")

    assert collections.Counter(answer.status_code for answer in answers) == {200: 100, 429: 80}
    assert len({answer.url for answer in answers if answer.status_code == 200}) == 3
    assert (refused.status_code, refused.json()["status"]) == (429, 429)
    assert refused.headers["Content-Type"] == "application/problem+json"
    assert 0 < int(refused.headers["Retry-After"]) <= 60
    assert refused.headers["RateLimit-Policy"] == '"pool";q=100'


def test_a_caller_cannot_talk_its_way_past_nginx(start_server, backend, tmp_path):
    rules = yaml.safe_load(RULES.read_text()) | {"authority": [{"resource": "site", "limitApp": "staff"}]}
    server = start_server(rules=rules)
    with example_nginx(tmp_path, backend.server_port, server.http_port) as url, new_connections() as client:
        forged = [{"X-Forwarded-For": f"198.51.100.{n}", "X-Forwarded-Uri": "/#"} for n in range(7)]
        answers = [client.post(f"{url}/orders?route=free", headers=each, content="order") for each in forged]
        assert [answer.status_code for answer in answers] == [200] * 5 + [429] * 2
        assert client.get(url).status_code == 403
    assert len(backend.paths) == 5


def test_a_request_that_never_finishes_is_cut_off_while_others_are_served(start_server):
    server = start_server()
    with (
        socket.create_connection(("127.0.0.1", server.http_port), timeout=60) as slow,
        new_connections() as client,
    ):
        slow.sendall(b"POST /v1/namespaces/default/acquire HTTP/1.1\r\nContent-Length: 9\r\n\r\n{")
        answer = client.post(f"{server.http_url}/v1/namespaces/default/acquire", json={"resource": "a"})
        assert answer.is_success
        assert slow.recv(1) == b""
