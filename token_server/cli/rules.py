"""`token-server rules`: check documents, and publish and inspect versions."""

import getpass
import json
import socket
import sys
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from token_server.cli.options import Json, Namespace, Redis, StateDir, option
from token_server.rules.advice import warnings_for
from token_server.rules.compile import LimitRule, resets_usage
from token_server.rules.describe import describe
from token_server.rules.diff import Change, diff_rules
from token_server.rules.models import Kind, RuleSet
from token_server.rules.normal_form import to_fields, to_normal_form
from token_server.rules.values import printable
from token_server.store import publishing
from token_server.store.disk_shelf import DiskShelf, default_state_dir, shelf_directory
from token_server.store.versions import Shelf, check_namespace

REDIS_PATIENCE = 10.0
MAX_CHANGES_SHOWN = 50  # By push and rollback; `diff` shows all.

app = typer.Typer(help="Check, publish and inspect rules.", no_args_is_help=True)

File = Annotated[
    Path, typer.Argument(help="A rule document, JSON or YAML; - for standard input.", allow_dash=True)
]
KindOption = Annotated[Kind | None, option("kind", "The kind of a bare list, if it cannot be inferred.")]
IfVersion = Annotated[
    int | None, option("if-version", "Refuse unless the rules are at this version; 0 for none.")
]
Author = Annotated[str | None, option("author", "For the history; by default user@host.")]
Message = Annotated[str, option("message", "Why, for the history.", "-m")]


@app.command()
def check(file: File, kind: KindOption = None, as_json: Json = False) -> None:
    """Read a document and say what it means. Nothing is published."""
    _print_rules(_read(file, kind), as_json)


@app.command()
def push(
    file: File,
    kind: KindOption = None,
    if_version: IfVersion = None,
    message: Message = "",
    author: Author = None,
    redis: Redis = None,
    namespace: Namespace = "default",
    state_dir: StateDir = None,
) -> None:
    """Publish a new version, replacing the kinds that the document holds."""
    rules, shelf = _read(file, kind), _shelf(redis, namespace, state_dir)
    author = author or _user()
    _report(
        publishing.publish(shelf, namespace, rules, author=author, message=message, if_version=if_version),
        shelf,
    )


@app.command()
def show(
    version: Annotated[int | None, typer.Argument(help="By default the newest.")] = None,
    as_json: Json = False,
    redis: Redis = None,
    namespace: Namespace = "default",
    state_dir: StateDir = None,
) -> None:
    """Print the rules."""
    shelf = _shelf(redis, namespace, state_dir)
    stored = (
        publishing.newest(shelf, namespace)
        if version is None
        else publishing.require(shelf, namespace, version)
    )
    if stored is None:
        others = ", ".join(map(printable, sorted(shelf.heads().by_namespace)))
        print(
            f"Namespace {namespace} has no rules" + (f"; these have: {others}" if others else ""),
            file=sys.stderr,
        )
    elif not as_json:
        print(f"Namespace {namespace}, version {stored.version.number}")
    _print_rules(stored.rules() if stored else {}, as_json)


@app.command()
def history(
    as_json: Json = False, redis: Redis = None, namespace: Namespace = "default", state_dir: StateDir = None
) -> None:
    """List the versions, newest first."""
    entries = [
        {
            "version": version.number,
            "time": datetime.fromtimestamp(version.time, UTC).isoformat(timespec="seconds"),
            "author": version.author,
            "message": version.message,
            "source": version.source,
            "digest": version.digest,
        }
        for version in _shelf(redis, namespace, state_dir).history(namespace)
    ]
    if as_json:
        print(json.dumps(entries, indent=2))
        return
    for entry in entries:
        print(printable("{version:>4}  {time}  {author}  {message}".format_map(entry).rstrip()))
    if not entries:
        print(f"Namespace {namespace} has no versions", file=sys.stderr)


@app.command()
def diff(
    old: int, new: int, redis: Redis = None, namespace: Namespace = "default", state_dir: StateDir = None
) -> None:
    """Show what changed from one version to another."""
    shelf = _shelf(redis, namespace, state_dir)
    changes = diff_rules(*(publishing.require(shelf, namespace, number).rules() for number in (old, new)))
    print("\n".join(map(_describe_change, changes)) or "No rule differs")


@app.command()
def rollback(
    version: int,
    if_version: IfVersion = None,
    message: Message = "",
    author: Author = None,
    redis: Redis = None,
    namespace: Namespace = "default",
    state_dir: StateDir = None,
) -> None:
    """Publish an earlier version's rules as a new version."""
    shelf, author = _shelf(redis, namespace, state_dir), author or _user()
    _report(
        publishing.roll_back(
            shelf, namespace, version, author=author, message=message, if_version=if_version
        ),
        shelf,
    )


def _read(file: Path, kind: Kind | None) -> RuleSet:
    from token_server.rules.bounds import MAX_BYTES
    from token_server.rules.reader import read_document

    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(f"{file}: {error.strerror}") from None
    rules = read_document(content, source=str(file), kind=kind)
    for warning in warnings_for(rules):
        print(f"warning: {warning}", file=sys.stderr)
    return rules


def _shelf(redis: str | None, namespace: str, state_dir: Path | None) -> Shelf:
    check_namespace(namespace)
    if redis is None:
        return DiskShelf(shelf_directory(state_dir or default_state_dir(), None))
    from token_server.store.home import RedisHome
    from token_server.store.redis_shelf import RedisShelf

    return RedisShelf(RedisHome(redis, REDIS_PATIENCE))


def _user() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return f"{getpass.getuser()}@{socket.gethostname()}"
    return socket.gethostname()


def _print_rules(rules: RuleSet, as_json: bool) -> None:
    if as_json:
        print(json.dumps(to_normal_form(rules), indent=2))
        return
    for kind in (kind for kind in Kind if kind in rules):
        print("\n  ".join([f"{kind}:", *(map(describe, rules[kind]) if rules[kind] else ["no rules"])]))


def _report(published: publishing.Published, shelf: Shelf) -> None:
    version = published.after.version
    if not published.changed:
        print(f"Nothing changed; namespace {version.namespace} stays at version {version.number}")
        return
    place = (
        f", in {printable(str(shelf.directory))} as no --redis is given"
        if isinstance(shelf, DiskShelf)
        else ""
    )
    print(f"Published version {version.number} of namespace {version.namespace}{place}")
    changes = diff_rules(published.before.rules() if published.before else {}, published.after.rules())
    for number, change in enumerate(changes):
        if number < MAX_CHANGES_SHOWN or _resets(change):
            print(_describe_change(change))
    if len(changes) > MAX_CHANGES_SHOWN:
        print(f"{len(changes)} changes in all")


def _resets(change: Change) -> bool:
    _, before, after = change
    return isinstance(before, LimitRule) and isinstance(after, LimitRule) and resets_usage(before, after)


def _describe_change(change: Change) -> str:
    kind, before, after = change
    lines = [f"{sign} {kind} {describe(rule)}" for sign, rule in (("-", before), ("+", after)) if rule]
    if before and after:
        old, new = to_fields(before), to_fields(after)
        lines.append("  changed: " + ", ".join(name for name in new if old[name] != new[name]))
    if _resets(change):
        lines.append("  this resets its usage, as the rule now counts in another counter")
    return "\n".join(lines)
