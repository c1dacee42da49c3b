"""Run the `token-server` command as a user does."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.programs import wait_until
from tests.support.wire import WireClient

COMMAND = str(Path(sys.executable).with_name("token-server"))
ANY_PORTS = {"TOKEN_SERVER_PORT": "0", "TOKEN_SERVER_HTTP_PORT": "0", "TOKEN_SERVER_ADMIN_PORT": "0"}
PATIENT = ("--redis-timeout-ms", "20000")  # For tests of exactness: a busy machine can stall Redis.


def run_command(*arguments, env=None, timeout=60):
    """Run `token-server` to its end, and return the completed process with its output as text."""
    return subprocess.run(
        [COMMAND, *map(str, arguments)],
        env=os.environ | ANY_PORTS | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


class TokenServer:
    """`with TokenServer("--redis", url) as server:` runs `token-server serve`, and always cleans up.

    `rules` is a document to serve from a file. `start()` after `stop()` or `kill()` keeps the state
    directory, and takes new ports and a new log.
    """

    def __init__(self, *arguments, rules=None, state_dir=None, env=None):
        self._scratch = tempfile.TemporaryDirectory(prefix="token-server-")
        self._directory = Path(self._scratch.name)
        self._arguments = [*map(str, arguments)]
        self._env = env or {}
        self._clients = []
        self.state_dir = Path(state_dir or self._directory / "state")
        self.process = None
        if rules is not None:
            self.rules_file = self._directory / "rules.json"
            self.rules_file.write_text(json.dumps(rules))
            self._arguments += ["--rules", str(self.rules_file)]

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    @property
    def banner(self):
        return (self._directory / "stdout").read_text()

    @property
    def log(self):
        return (self._directory / "stderr").read_text()

    @property
    def port(self):
        return self.port_of("Sentinel clients")

    @property
    def http_port(self):
        return self.port_of("HTTP decisions")

    @property
    def http_url(self):
        return f"http://127.0.0.1:{self.http_port}"

    def port_of(self, label):
        """Return the port on the banner's line that starts with `label`."""
        line = re.search(rf"^\s*{re.escape(label)}\s+\S+:(\d+)", self.banner, re.MULTILINE)
        assert line, f"no {label!r} line in the banner:\n{self.banner}"
        return int(line[1])

    def start(self):
        """Start the server and wait for the end of its banner."""
        assert self.process is None or self.process.poll() is not None, "the server is already running"
        command = [COMMAND, "serve", "--port", "0", "--state-dir", str(self.state_dir), *self._arguments]
        with (self._directory / "stdout").open("w") as out, (self._directory / "stderr").open("w") as err:
            self.process = subprocess.Popen(
                command,
                env=os.environ | ANY_PORTS | self._env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        wait_until(self._is_ready, 60, what="the server's banner", interval=0.005)
        return self

    def _is_ready(self):
        assert self.process.poll() is None, f"the server exited with {self.process.returncode}:\n{self.log}"
        return re.search(r"^\s*Try", self.banner, re.MULTILINE)

    def connect(self, namespace=None):
        """Return a wire client, closed with the server. With a `namespace` it pings first."""
        client = WireClient(self.port)
        self._clients.append(client)
        if namespace is not None:
            client.ping(namespace)
        return client

    def wait_for_log(self, text, times=1, timeout=30):
        try:
            wait_until(lambda: self.log.count(text) >= times, timeout)
        except AssertionError:
            raise AssertionError(f"{text!r} is not {times}x in the log:\n{self.log}") from None

    def stop(self):
        """Send SIGTERM and return the exit code."""
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        """End the server as `kill -9` does."""
        if self.process is not None:
            self.process.kill()
            self.process.wait()

    def close(self):
        self.kill()
        for client in self._clients:
            client.close()
        self._scratch.cleanup()
