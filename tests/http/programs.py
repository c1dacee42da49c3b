"""Run web servers in processes of their own."""

import contextlib
import os
import signal
import socket
import subprocess
import sys

from tests.support.programs import LOOPBACK, ROOT, free_port, require, wait_until


@contextlib.contextmanager
def running(command, port, **env):
    """Give the server's URL once it listens, and end it with all its workers afterwards."""

    def listens():
        assert process.poll() is None, f"{command} exited with {process.returncode}"
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, port)) == 0

    process = subprocess.Popen(
        list(map(str, command)), cwd=ROOT, env=os.environ | env, start_new_session=True
    )
    try:
        wait_until(listens, 120)
        yield f"http://{LOOPBACK}:{port}"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def uvicorn(factory, *options, **env):
    port = free_port()
    quiet = ["--log-level", "warning", "--timeout-worker-healthcheck", 120]
    command = [sys.executable, "-m", "uvicorn", "--factory", factory, "--port", port, *quiet, *options]
    return running(command, port, **env)


def gunicorn(factory, *options, **env):
    port = free_port()
    return running(
        [sys.executable, "-m", "gunicorn", f"{factory}()", "-b", f"{LOOPBACK}:{port}", *options], port, **env
    )


def example_nginx(directory, backend_port, check_port):
    """The shipped configuration, with only its ports changed."""
    port, text = free_port(), (ROOT / "examples" / "nginx" / "nginx.conf").read_text()
    for written, actual in {8080: port, 8000: backend_port, 18731: check_port}.items():
        text = text.replace(f"{LOOPBACK}:{written};", f"{LOOPBACK}:{actual};")
    (directory / "nginx.conf").write_text(text)
    return running([require("nginx"), "-p", directory, "-c", directory / "nginx.conf"], port)
