"""Build and run the benchmark's C programs."""

import contextlib
import functools
import subprocess
from collections.abc import Iterator

from bench.measure import WrongAnswers
from tests.support.programs import LOOPBACK, ROOT, free_port, require
from tests.support.redis_server import RedisServer


@functools.cache
def built(name: str) -> str:
    program = ROOT / "build" / name
    program.parent.mkdir(exist_ok=True)
    subprocess.run(
        [require("cc"), "-std=c23", "-O2", "-o", program, ROOT / "bench" / f"{name}.c", "-lm"], check=True
    )
    return str(program)


@contextlib.contextmanager
def distant(redis: RedisServer, round_trip_ms: float) -> Iterator[str]:
    """Give a URL at which `redis` is this much further away."""
    if not round_trip_ms:
        yield redis.url
        return
    port = free_port()
    command = [built("relay"), str(port), str(redis.port), str(round(round_trip_ms * 1000))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as relay:
        if not relay.stdout.readline():
            raise WrongAnswers("the relay did not start")
        yield f"redis://{LOOPBACK}:{port}"
