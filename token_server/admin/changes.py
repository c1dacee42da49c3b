"""Versions and their changes, for the API and the commands alike."""

from collections.abc import Iterator
from typing import Any

from token_server.rules.compile import LimitRule, resets_usage
from token_server.rules.diff import Change
from token_server.rules.normal_form import to_fields
from token_server.store.versions import Version
lazy from token_server.admin.shapes import VersionView


def version_view(version: Version) -> VersionView:
    return {
        "version": version.number,
        "time": version.time,
        "author": version.author,
        "message": version.message,
        "source": version.source,
        "digest": version.digest,
    }


def resets(change: Change) -> bool:
    _, before, after = change
    return isinstance(before, LimitRule) and isinstance(after, LimitRule) and resets_usage(before, after)


def changed_fields(change: Change) -> list[str]:
    _, before, after = change
    return list(_differences(to_fields(before), to_fields(after))) if before and after else []


def _differences(old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    for name, value in new.items():
        if isinstance(value, dict) and isinstance(old[name], dict):
            yield from (f"{name}.{inner}" for inner in _differences(old[name], value))
        elif value != old[name]:
            yield name
