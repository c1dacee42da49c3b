"""The `token-server` command."""

from typing import Annotated

import typer

from token_server.cli import quotas, rules, serve, status
from token_server.rules.values import printable
from token_server.store.errors import StoreError
lazy from token_server.node.reporter import release

app = typer.Typer(
    help="One exact limit across many machines. A command's options are also TOKEN_SERVER_<NAME> in the environment.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # They would show locals, and so passwords.
)
app.command(context_settings={"allow_extra_args": True})(serve.serve)
app.add_typer(rules.app, name="rules")
app.command()(status.status)
app.command()(quotas.usage)
app.command()(quotas.reset)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"token-server {release()}")
        raise typer.Exit


@app.callback()
def _own_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app()
    except (ValueError, StoreError) as error:
        lines = map(printable, str(error).split("\n"))
        raise SystemExit("token-server: " + "\n".join(lines)) from None
