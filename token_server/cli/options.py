"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer


def option(name: str, text: str, *short: str, **details: Any) -> Any:
    """An option that is also TOKEN_SERVER_<NAME> in the environment."""
    variable = "TOKEN_SERVER_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", *short, help=text, envvar=variable, show_envvar=False, **details)


def mistaken_option(name: str, advice: str) -> Any:
    """Another command's option, refused with advice. Its variable, set for those commands, is not read."""

    def refuse(value: str | None) -> None:
        if value is not None:
            raise ValueError(advice)

    return typer.Option(f"--{name}", hidden=True, callback=refuse)


Redis = Annotated[str | None, option("redis", "Where rules and counters are kept.", metavar="URL")]
Namespace = Annotated[str, option("namespace", "One application's rules; Sentinel's app name.")]
StateDir = Annotated[
    Path | None,
    option("state-dir", "Holds a copy of the rules, or with no Redis the rules themselves.", metavar="DIR"),
]
Json = Annotated[bool, option("json", "Print JSON.")]
