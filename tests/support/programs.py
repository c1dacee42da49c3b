"""Find outside programs, give them ports, and wait for them."""

import collections
import os
import random
import shutil
import socket
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
LOOPBACK = "127.0.0.1"

# Below the range that the kernel gives to outgoing connections, so a restarted server finds its port free.
PORTS = range(20_000, 32_000)
MAX_CLAIMS = 200

_claims = collections.deque()


def find(program):
    """Return the path of a program, or of a file given by absolute path; None when it is missing."""
    if os.path.isabs(program):
        return program if os.path.exists(program) else None
    return shutil.which(program, path=os.environ["PATH"] + os.pathsep + "/usr/sbin")


def require(program, package=None):
    """Return the path of a program, or skip the calling test or module with the line that installs it."""
    __tracebackhide__ = True  # So that the skip is reported under the name of the calling suite.
    if path := find(program):
        return path
    package = package or _package_of(program)
    remedy = f"sudo apt-get install {package}" if package else "CONTRIBUTING.md lists the tools"
    pytest.skip(f"{program} is missing: {remedy}", allow_module_level=True)


def _package_of(program):
    lines = (ROOT / "scripts" / "debian-packages.txt").read_text().splitlines()
    rows = (line.split() for line in lines if not line.startswith("#"))
    return {name: package for _, name, package in rows}.get(program)


def free_port():
    """Return a loopback TCP port that no other test process is given.

    The claim is a UDP socket of the same number: other processes see it, and it ends with this one.
    """
    while True:
        port = random.SystemRandom().choice(PORTS)
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind((LOOPBACK, port))
            with socket.socket() as probe:
                probe.bind((LOOPBACK, port))
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > MAX_CLAIMS:
            _claims.popleft().close()
        return port


def wait_until(condition, timeout=30, *, what=None, interval=0.02):
    """Poll `condition` and return its first true result. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or condition}; last saw {result!r}")
        time.sleep(interval)
    return result
