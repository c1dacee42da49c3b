"""Stock Sentinel on a manual clock.

It has no clock to inject, so copies of its classes go ahead of its jars, with each reference to a clock
or to a sleep renamed to java/ManualTime.java. None of its logic changes.
"""

import itertools
import os
import subprocess
import zipfile
from pathlib import Path

from tests.differential.traffic import events
from tests.support.java import JavaProgram, classpath
from tests.support.programs import require

SOURCES = Path(__file__).with_name("java")
HOUR_MS = 3_600_000
FIRST_START_MS = 1_800_000_000_000

CLOCK = {"com/alibaba/csp/sentinel/util/TimeUtil": "ManualTime"}
UNIT = {
    "java/util/concurrent/TimeUnit": "ManualTime$Unit",
    "Ljava/util/concurrent/TimeUnit;": "LManualTime$Unit;",
}
SLEEPS = dict.fromkeys(
    ["java/lang/System", "java/lang/Thread", "java/util/concurrent/locks/LockSupport"], "ManualTime"
)


def _renames_for(name):
    if "/flow/controller/" in name:
        return CLOCK | UNIT | SLEEPS
    if name.endswith("/ParamFlowChecker.class"):
        return CLOCK | UNIT
    return CLOCK if name.endswith(".class") and "/TimeUtil" not in name else {}


def _constant(text):
    """A name as a class file's constant pool holds it."""
    return b"\x01" + len(text).to_bytes(2) + text.encode()


def build(directory):
    """Compile the driver and write the renamed classes into `directory`."""
    command = [require("javac"), "-cp", classpath(), "-d", directory, *SOURCES.glob("*.java")]
    compiled = subprocess.run(command, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr
    for path in map(Path, classpath().split(os.pathsep)):
        if path.name.startswith(("sentinel-core", "sentinel-parameter-flow-control")):
            with zipfile.ZipFile(path) as jar:
                for name in jar.namelist():
                    code = original = jar.read(name)
                    for old, new in _renames_for(name).items():
                        code = code.replace(_constant(old), _constant(new))
                    if code != original:
                        (directory / name).parent.mkdir(parents=True, exist_ok=True)
                        (directory / name).write_bytes(code)


class Stock(JavaProgram):
    def __init__(self, directory):
        build(directory)
        options = ["-cp", f"{directory}{os.pathsep}{classpath()}", "-XX:TieredStopAtLevel=1"]
        super().__init__("Replay", options=options)
        self._runs = itertools.count()

    def replay(self, rules, calls, *, host=(0, 0), occupy_timeout_ms=500):
        """Return each call's wait in milliseconds, or None where it was refused."""
        # Sentinel's state is static, so each run has names and an hour of its own.
        run = next(self._runs)
        prefix, start_ms = f"run{run}-", FIRST_START_MS + run * HOUR_MS
        lines = [("at", start_ms), ("host", *host)]
        lines += [("rule", kind, *_fields(rule, prefix)) for kind in rules for rule in rules[kind]]
        lines.append(("load", occupy_timeout_ms))
        for at_ms, number, begins in events(calls):
            call = calls[number]
            lines.append(("at", start_ms + at_ms))
            if begins:
                who = (call.origin or "", prefix + call.entrance, call.priority, call.inbound)
                args = [",".join(each) if isinstance(each, list) else each or "" for each in call.args]
                lines.append(("enter", number, prefix + call.resource, call.count, *who, *args))
            else:
                lines.append(("exit", number, call.fails))
        self.send("\n".join("\t".join(map(str, line)) for line in [*lines, ("report",)]))
        return self.receive()["waits"]


def _fields(rule, prefix):
    for name, value in rule.items():
        if name in ("resource", "refResource"):
            value = prefix + value
        elif name == "paramFlowItemList":
            value = ",".join(f"{item['object']}={item['count']}" for item in value)
        yield from (name, value)
