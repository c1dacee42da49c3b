"""An overloaded process may have no file left to open, and so nothing may be imported or read to decide."""

import subprocess
import sys

PROGRAM = """
import contextlib, os, resource
from token_server import Blocked, Limiter
from token_server.integrations.wsgi import LimiterMiddleware

by_cookie = {"parseStrategy": 4, "fieldName": "user"}
limiter = Limiter(rules={
    "gw-flow": [{"resource": "/", "count": 1, "intervalSec": 3600, "paramItem": by_cookie}],
    "flow": [{"resource": "closed", "count": 0}],
    "system": [{"highestCpuUsage": 1}],
})
app = LimiterMiddleware(lambda _, start: start("200 OK", []) or [], limiter)

resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
with contextlib.suppress(OSError):
    while True:
        os.open(os.devnull, os.O_RDONLY)

for cookie in ("user=a", 'user="a"', "user=b"):
    request = {"REQUEST_METHOD": "GET", "PATH_INFO": "/", "REMOTE_ADDR": "127.0.0.1", "HTTP_COOKIE": cookie}
    list(app(request, lambda status, *_: print(status)))
try:
    with limiter.entry("closed"):
        pass
except Blocked as refusal:
    print(refusal)
"""


def test_cookie_rules_system_rules_and_refusals_need_no_file():
    run = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True, timeout=60)
    assert run.returncode == 0, run.stderr
    *statuses, refusal = run.stdout.splitlines()
    assert [status[:3] for status in statuses] == ["200", "429", "200"]
    assert refusal.startswith("closed is refused by the flow rule")
