"""Assemble the Lua files into scripts."""

from functools import cache
from pathlib import Path

_DIRECTORY = Path(__file__).parent.parent / "lua"
_ALGORITHMS = ("window", "calendar", "token_bucket", "pacing", "warm_up", "slots")


@cache
def script(name: str) -> bytes:
    return (_DIRECTORY / f"{name}.lua").read_bytes()


@cache
def deciding_script(*driver: str) -> bytes:
    """The algorithms and the batch logic, followed by the files that give them their states."""
    # Redis runs a script from the top on every call, so an algorithm is defined only when it is asked for.
    algorithms = [
        b'if name == "%b" then\n%bend' % (name.encode(), script(f"algorithms/{name}")) for name in _ALGORITHMS
    ]
    define = [b"local function define(name)", *algorithms, b"end"]
    return b"\n".join([script("algorithms/common"), *define, script("decide"), *map(script, driver)])
