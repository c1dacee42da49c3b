"""Run `token-server rules push` again and again, in several processes, without paying for each start.

Arguments: a scratch directory, the writers, each one's pushes, and the command's options. A push names
itself in two kinds of rule and in its message. Once it has succeeded, that name is printed.
"""

import contextlib
import io
import json
import os
import sys
from pathlib import Path

import token_server.store.redis_shelf  # noqa: F401 - Loaded once, before the forks.
from token_server.cli import app

directory, writers, pushes, *options = sys.argv[1:]


def write():
    for number in range(int(pushes)):
        name = f"{os.getpid()}-{number}"
        file = Path(directory, f"{name}.json")
        kinds = {"flow": [{"resource": name, "count": 1}], "authority": [{"resource": name, "limitApp": "a"}]}
        file.write_text(json.dumps(kinds))
        with contextlib.redirect_stdout(io.StringIO()):
            app(["rules", "push", str(file), "--message", name, *options], standalone_mode=False)
        os.write(1, f"{name}\n".encode())


for _ in range(int(writers) - 1):
    if os.fork() == 0:
        write()
        os._exit(0)
write()
with contextlib.suppress(ChildProcessError):
    while True:
        os.wait()
