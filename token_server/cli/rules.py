"""`token-server rules`: check documents, and publish and inspect versions."""

import getpass
import json
import socket
import sys
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from token_server.admin.changes import changed_fields, resets
from token_server.cli.archives import Notes, Result, open_archive
from token_server.cli.options import Json, Namespace, Redis, StateDir, option
from token_server.cli.remote import AdminToken, Server
from token_server.rules.advice import warnings_for
from token_server.rules.bounds import MAX_BYTES
from token_server.rules.collector import full_collections_deferred
from token_server.rules.describe import describe
from token_server.rules.diff import Change, diff_rules
from token_server.rules.errors import Fault
from token_server.rules.models import FlowRule, Kind, ParamFlowRule, RuleSet
from token_server.rules.normal_form import to_normal_form
from token_server.rules.values import printable
lazy from token_server.rules.reader import is_keyed, parse_document, read_data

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


@app.callback()
def _before_each_command(context: typer.Context) -> None:
    context.with_resource(full_collections_deferred())


@app.command()
def check(file: File, kind: KindOption = None, as_json: Json = False) -> None:
    """Read a document and say what it means. Nothing is published."""
    _print_rules(_read(file, kind), as_json)


@app.command()
def push(
    context: typer.Context,
    file: File,
    kind: KindOption = None,
    if_version: IfVersion = None,
    message: Message = "",
    author: Author = None,
    redis: Redis = None,
    server: Server = None,
    admin_token: AdminToken = None,
    namespace: Namespace = "default",
    state_dir: StateDir = None,
) -> None:
    """Publish a new version, replacing the kinds that the document holds."""
    rules = _read(file, kind)
    archive = open_archive(context, redis, server, admin_token, namespace, state_dir)
    _report(archive.push(rules, Notes(author or _user(), message, if_version)), namespace)


@app.command()
def show(
    context: typer.Context,
    version: Annotated[int | None, typer.Argument(help="By default the newest.")] = None,
    as_json: Json = False,
    redis: Redis = None,
    server: Server = None,
    admin_token: AdminToken = None,
    namespace: Namespace = "default",
    state_dir: StateDir = None,
) -> None:
    """Print the rules."""
    archive = open_archive(context, redis, server, admin_token, namespace, state_dir)
    number, rules = archive.rules(version)
    if not number:
        print(f"Namespace {namespace} has no rules{_elsewhere(archive.namespaces())}", file=sys.stderr)
    elif not as_json:
        print(f"Namespace {namespace}, version {number}")
    _print_rules(rules, as_json)


@app.command()
def history(
    context: typer.Context,
    as_json: Json = False,
    redis: Redis = None,
    server: Server = None,
    admin_token: AdminToken = None,
    namespace: Namespace = "default",
    state_dir: StateDir = None,
) -> None:
    """List the versions, newest first."""
    archive = open_archive(context, redis, server, admin_token, namespace, state_dir)
    entries = [
        {**entry, "time": datetime.fromtimestamp(entry["time"], UTC).isoformat(timespec="seconds")}
        for entry in archive.history()
    ]
    if as_json:
        print(json.dumps(entries, indent=2))
        return
    for entry in entries:
        print(printable("{version:>4}  {time}  {author}  {message}".format_map(entry).rstrip()))
    if not entries:
        print(f"Namespace {namespace} has no versions{_elsewhere(archive.namespaces())}", file=sys.stderr)


@app.command()
def diff(
    context: typer.Context,
    old: Annotated[int, typer.Argument(help="A version's number, from `rules history`.")],
    new: Annotated[int | None, typer.Argument(help="By default the newest.")] = None,
    redis: Redis = None,
    server: Server = None,
    admin_token: AdminToken = None,
    namespace: Namespace = "default",
    state_dir: StateDir = None,
) -> None:
    """Show what changed from one version to another."""
    archive = open_archive(context, redis, server, admin_token, namespace, state_dir)
    changes = diff_rules(archive.rules(old)[1], archive.rules(new)[1])
    print("\n".join(map(_describe_change, changes)) or "No rule differs")


@app.command()
def rollback(
    context: typer.Context,
    version: int,
    if_version: IfVersion = None,
    message: Message = "",
    author: Author = None,
    redis: Redis = None,
    server: Server = None,
    admin_token: AdminToken = None,
    namespace: Namespace = "default",
    state_dir: StateDir = None,
) -> None:
    """Publish an earlier version's rules as a new version."""
    archive = open_archive(context, redis, server, admin_token, namespace, state_dir)
    _report(archive.roll_back(version, Notes(author or _user(), message, if_version)), namespace)


def _read(file: Path, kind: Kind | None) -> RuleSet:
    source = "standard input" if str(file) == "-" else str(file)
    try:
        with sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise ValueError(f"{source}: {error.strerror}") from None
    document = parse_document(content, source=source)
    rules = read_data(document, source=source, kind=kind)
    warnings = warnings_for(rules)
    if not is_keyed(document):  # Sentinel's own format, and so most likely meant for its clients.
        warnings += _out_of_javas_reach(rules)
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    return rules


def _out_of_javas_reach(rules: RuleSet) -> Iterator[str]:
    for kind, of_kind in rules.items():
        for index, rule in enumerate(of_kind):
            if isinstance(rule, FlowRule | ParamFlowRule) and rule.cluster_mode and rule.flow_id is None:
                # In a bare list, a new clusterConfig would by default multiply the count by the clients.
                config = "" if rule.cluster_config else ", with thresholdType 1 to keep the count a total"
                message = f"has no flowId, so Java clients cannot reach it; set clusterConfig.flowId{config}"
                yield str(Fault(message, kind, index, rule.name))


def _elsewhere(namespaces: list[str]) -> str:
    return f"; these have: {', '.join(map(printable, namespaces))}" if namespaces else ""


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


def _report(result: Result, namespace: str) -> None:
    if (changes := result.changes) is None:
        print(f"Nothing changed; namespace {namespace} stays at version {result.version}")
        return
    print(f"Published version {result.version} of namespace {namespace}")
    for number, change in enumerate(changes):
        if number < MAX_CHANGES_SHOWN or resets(change):
            print(_describe_change(change))
    if len(changes) > MAX_CHANGES_SHOWN:
        print(f"{len(changes)} changes in all")


def _describe_change(change: Change) -> str:
    kind, before, after = change
    lines = [f"{sign} {kind} {describe(rule)}" for sign, rule in (("-", before), ("+", after)) if rule]
    if before and after:
        lines.append("  changed: " + ", ".join(changed_fields(change)))
    if resets(change):
        lines.append("  this resets its usage, as the rule now counts in another counter")
    return "\n".join(lines)
