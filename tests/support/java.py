"""Build the Maven project in tests/java, and run its programs on the real Sentinel jars."""

import fcntl
import functools
import hashlib
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

from tests.support.programs import ROOT, require

PROJECT = ROOT / "tests" / "java"
TARGET = PROJECT / "target"


@functools.cache
def classpath():
    """Compile the project if its sources changed, one process at a time, and return its classpath."""
    require("javac")
    maven = require("mvn")
    sources = [PROJECT / "pom.xml", *sorted((PROJECT / "src").rglob("*.java"))]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    built, jars = TARGET / "built-from.txt", TARGET / "dependencies.txt"
    TARGET.mkdir(exist_ok=True)
    with (TARGET / "build.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not built.exists() or built.read_text() != digest:
            command = [
                maven,
                "-B",
                "-q",
                "compile",
                "dependency:build-classpath",
                f"-Dmdep.outputFile={jars}",
            ]
            build = subprocess.run(command, cwd=PROJECT, capture_output=True, text=True)
            assert build.returncode == 0, f"Maven failed:\n{build.stdout}{build.stderr}"
            built.write_text(digest)
    return f"{TARGET / 'classes'}{os.pathsep}{jars.read_text()}"


class JavaProgram:
    """A main class that reads lines and answers each with a line of JSON. Use it in a `with` block."""

    def __init__(self, main_class, *arguments, options=()):
        command = [require("java"), "-cp", classpath()]
        self._scratch = tempfile.TemporaryDirectory(prefix="sentinel-")
        self._errors = Path(self._scratch.name) / "stderr"
        logs = [f"-Duser.home={self._scratch.name}", f"-Dcsp.sentinel.log.dir={self._scratch.name}"]
        with self._errors.open("w") as errors:
            self.process = subprocess.Popen(
                [*command, *logs, *options, main_class, *map(str, arguments)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                encoding="utf-8",
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        self._scratch.cleanup()

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def receive(self):
        for line in self.process.stdout:
            if line.startswith("{"):  # Sentinel prints its log settings too.
                return json.loads(line)
        raise AssertionError(f"the Java program ended:\n{self._errors.read_text()}")


class Calls(NamedTuple):
    """How a run's calls ended. Each is counted once."""

    admitted: int
    blocked: int
    timed_out: int  # No reply in time. The server may still have charged the call.
    fell_back: int  # A reply that decided nothing, such as NO_RULE_EXISTS.
    seconds: float

    @property
    def total(self):
        return self.admitted + self.blocked + self.timed_out + self.fell_back


class JavaClient(JavaProgram):
    """An application that calls `SphU.entry` with the stock token client connected to `port`."""

    def __init__(self, port, namespace="default", timeout_ms=20):
        super().__init__("rig.Client", port, timeout_ms, options=[f"-Dproject.name={namespace}"])
        self._connected = False

    def wait_until_connected(self):
        if not self._connected:
            self.receive()
            self._connected = True

    def begin(self, flow_id, *values, threads=1, calls=2**62, seconds=120):
        """Start a run that ends after `calls` or `seconds`. Values such as "long:7" make it param-flow."""
        self.wait_until_connected()
        self.send("\t".join(map(str, [flow_id, threads, calls, round(seconds * 1000), *values])))

    def finish(self):
        return Calls(**self.receive())

    def run(self, *arguments, **options):
        self.begin(*arguments, **options)
        return self.finish()


class StockServer(JavaProgram):
    """Sentinel's own token server on loopback, with global thresholds."""

    def __init__(self, namespace):
        super().__init__("rig.StockServer", namespace)

    @functools.cached_property
    def port(self):
        return self.receive()["port"]

    def load_rules(self, document):
        """Replace the rules with the flowIds and counts of a document keyed by kind."""
        assert self.port
        self.send(
            " ".join(
                f"{kind}:{rule['clusterConfig']['flowId']}:{rule['count']}"
                for kind, rules in document.items()
                for rule in rules
            )
        )
        self.receive()
