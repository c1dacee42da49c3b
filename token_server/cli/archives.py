"""Where the `rules` commands find a namespace's versions: in Redis, on disk, or through a server."""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import typer

from token_server.admin.changes import version_view
from token_server.cli.remote import Remote, namespace_path
from token_server.rules.diff import Change, diff_rules
from token_server.rules.models import Kind, RuleSet
from token_server.rules.normal_form import from_normal_form, to_normal_form
from token_server.rules.values import printable
from token_server.store import publishing
from token_server.store.disk_shelf import DiskShelf, default_state_dir, shelf_directory
from token_server.store.versions import Shelf, check_namespace, unpack_rule
lazy from token_server.admin.shapes import VersionView
lazy from token_server.store.home import RedisHome
lazy from token_server.store.redis_shelf import RedisShelf

REDIS_PATIENCE = 10.0


class Notes(NamedTuple):
    author: str
    message: str
    if_version: int | None


class Result(NamedTuple):
    version: int
    changes: list[Change] | None  # None if no version was added.


class ShelfArchive:
    def __init__(self, shelf: Shelf, namespace: str) -> None:
        self._shelf = shelf
        self._namespace = namespace

    def namespaces(self) -> list[str]:
        return sorted(self._shelf.heads().by_namespace)

    def rules(self, number: int | None) -> tuple[int, RuleSet]:
        """By default the newest, which is 0 if there is none."""
        shelf, name = self._shelf, self._namespace
        stored = publishing.newest(shelf, name) if number is None else publishing.require(shelf, name, number)
        return (stored.version.number, stored.rules()) if stored else (0, {})

    def history(self) -> list[VersionView]:
        return list(map(version_view, self._shelf.history(self._namespace)))

    def push(self, rules: RuleSet, notes: Notes) -> Result:
        published = publishing.publish(self._shelf, self._namespace, rules, **notes._asdict())
        return self._result(published, pushed=rules)

    def roll_back(self, number: int, notes: Notes) -> Result:
        published = publishing.roll_back(self._shelf, self._namespace, number, **notes._asdict())
        return self._result(published, pushed={})

    def _result(self, published: publishing.Published, pushed: RuleSet) -> Result:
        changes = _changes(published, pushed) if published.changed else None
        return Result(published.after.version.number, changes)


def _changes(published: publishing.Published, pushed: RuleSet) -> list[Change]:
    """Loading rules costs more than publishing them, so load only those that differ and are not at hand."""
    before, after = published.before.packed() if published.before else {}, published.after.packed()
    removed: RuleSet = {}
    added: RuleSet = {}
    for kind in Kind:
        old, new = before.get(kind, []), after.get(kind, [])
        at_hand = dict(zip(new, pushed.get(kind, ()), strict=False))
        removed[kind] = tuple(unpack_rule(kind, rule) for rule in _without(old, new))
        added[kind] = tuple(at_hand.get(rule) or unpack_rule(kind, rule) for rule in _without(new, old))
    return diff_rules(removed, added)


def _without(rules: list[bytes], others: list[bytes]) -> Iterator[bytes]:
    """Each of `others` cancels one equal rule."""
    left = Counter(others)
    for rule in rules:
        if left.get(rule):
            left[rule] -= 1
        else:
            yield rule


class ServerArchive:
    """Does what `ShelfArchive` does."""

    def __init__(self, remote: Remote, namespace: str) -> None:
        self._remote = remote
        self._path = namespace_path(namespace)

    def namespaces(self) -> list[str]:
        return [each["name"] for each in self._remote.get("/v1/namespaces")["namespaces"] if each["version"]]

    def rules(self, number: int | None) -> tuple[int, RuleSet]:
        path = "/rules" if number is None else f"/versions/{number}"
        response = self._remote.call("GET", self._path + path)
        return int(response.headers["etag"].removeprefix("W/").strip('"')), from_normal_form(response.json())

    def history(self) -> list[VersionView]:
        return list(self._remote.get(f"{self._path}/versions")["versions"])

    def push(self, rules: RuleSet, notes: Notes) -> Result:
        return self._write("PUT", "/rules", notes, {"whole": "false"}, json=to_normal_form(rules))

    def roll_back(self, number: int, notes: Notes) -> Result:
        return self._write("POST", f"/versions/{number}/rollback", notes, {})

    def _write(self, method: str, path: str, notes: Notes, options: dict[str, str], **body: Any) -> Result:
        headers = {"If-Match": "*" if notes.if_version is None else f'"{notes.if_version}"'}
        query = {"author": notes.author, "message": notes.message}
        query = options | {name: text[: publishing.MAX_NOTE_LENGTH] for name, text in query.items()}
        outcome = self._remote.call(method, self._path + path, headers, params=query, **body).json()
        if not outcome["changed"]:
            return Result(outcome["version"], None)
        before = self.rules(outcome["previous"])[1] if outcome["previous"] else {}
        return Result(outcome["version"], diff_rules(before, self.rules(outcome["version"])[1]))


def open_archive(
    context: typer.Context,
    redis: str | None,
    server: str | None,
    token: str | None,
    namespace: str,
    state_dir: Path | None,
) -> ShelfArchive | ServerArchive:
    check_namespace(namespace)
    if redis is not None and server is not None:
        typed = [name for name in ("redis", "server") if _is_typed(context, name)]
        if len(typed) != 1:
            raise ValueError("give --redis or --server, not both")
        server = server if typed == ["server"] else None
    if server is not None:
        return ServerArchive(Remote(server, token, state_dir), namespace)
    if redis is None:
        directory = state_dir or default_state_dir()
        # Said before anything else, as a forgotten --redis explains an error as well as a result.
        note = f"Using the state directory {printable(str(directory))}, as no --redis or --server is given"
        print(note, file=sys.stderr)
        return ShelfArchive(DiskShelf(shelf_directory(directory, None)), namespace)

    return ShelfArchive(RedisShelf(RedisHome(redis, REDIS_PATIENCE)), namespace)


def _is_typed(context: typer.Context, name: str) -> bool:
    """Whether an option is on the command line, which outranks the environment."""
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"
