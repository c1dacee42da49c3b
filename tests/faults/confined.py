"""Run the `token-server` command under a tighter limit than the tests have."""

import os
import shlex

from tests.support import token_server
from tests.support.programs import require

COMMAND = token_server.COMMAND


def confine(monkeypatch, directory, *wrapper):
    script = directory / "confined"
    script.write_text(f'#!/bin/sh\nexec {shlex.join([*wrapper, COMMAND])} "$@"\n')
    script.chmod(0o755)
    monkeypatch.setattr(token_server, "COMMAND", str(script))


def with_limit(option):
    return require("prlimit", "util-linux"), option


def heeding_permissions():
    """Root may write anywhere, unless it gives that up."""
    return (require("setpriv", "util-linux"), "--bounding-set=-dac_override") if os.geteuid() == 0 else ()
