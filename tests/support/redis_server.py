"""A real Redis in a process of its own, which a test may kill, freeze and restart."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.programs import LOOPBACK, free_port, require, wait_until


class RedisServer:
    """`with RedisServer("--appendonly", "yes") as server:` starts it, and always cleans up.

    It saves nothing unless `config` or a SAVE says so. `start()` after `kill()` keeps the port and directory.
    """

    def __init__(self, *config, password=None):
        self._program = require("redis-server")
        self._config = [*map(str, config), *(["--requirepass", password] if password else [])]
        self._scratch = tempfile.TemporaryDirectory(prefix="redis-")
        self._clients = []
        self.directory = Path(self._scratch.name)
        self.password = password
        self.port = free_port()
        self.process = None

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *_):
        self.close()

    @property
    def url(self):
        credentials = f":{self.password}@" if self.password else ""
        return f"redis://{credentials}{LOOPBACK}:{self.port}"

    @property
    def log(self):
        return (self.directory / "redis.log").read_text()

    def client(self, **options):
        """Return a redis-py client that never retries, closed with the server."""
        defaults = {"password": self.password, "socket_timeout": 30, "retry": Retry(NoBackoff(), 0)}
        self._clients.append(redis.Redis(LOOPBACK, self.port, **defaults | options))
        return self._clients[-1]

    def start(self):
        """Start Redis and wait until it answers."""
        assert self.process is None, "Redis is already running"
        command = [self._program, "--bind", LOOPBACK, "--port", str(self.port), "--save", "", *self._config]
        with (self.directory / "redis.log").open("a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        client = self.client()
        wait_until(lambda: self._answers(client), what="Redis to start", interval=0.005)
        client.close()
        return self

    def _answers(self, client):
        assert self.process.poll() is None, f"Redis exited:\n{self.log}"
        try:
            return client.ping()
        except redis.ConnectionError:
            return False

    def kill(self):
        """End Redis as `kill -9` does."""
        if self.process is not None:
            self.process.kill()
            self.process.wait()
            self.process = None

    def restart(self):
        self.kill()
        return self.start()

    def freeze(self):
        """Stop Redis with its connections left open; returns once it has stopped."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        self.kill()
        for client in self._clients:
            client.close()
        self._scratch.cleanup()
