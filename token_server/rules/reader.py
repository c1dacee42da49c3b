"""Read a rule document, in any of its forms, into rules. One fault refuses the whole document."""

import json
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any, TypeGuard

from token_server.rules.bounds import MAX_BYTES, TOO_BIG, expand
from token_server.rules.collector import full_collections_deferred
from token_server.rules.entries import Entry, show, unwrap
from token_server.rules.enums import Kind
from token_server.rules.errors import Fault, KindUnknown, RuleError
from token_server.rules.fields import Model, fold
from token_server.rules.inference import infer_kind
from token_server.rules.json_text import opening_character, parse_json
from token_server.rules.models import CountingRule, Rule, RuleSet
from token_server.rules.normal_form import MAX_RULES, TOO_MANY, flow_id_faults, to_fields
from token_server.rules.spelling import closest, intended_field
lazy from token_server.rules.yaml_text import parse_yaml

_KINDS = {fold(kind): kind for kind in Kind}
_KIND_NAMES = ", ".join(Kind)
_EMPTY = "is empty; to remove every rule of a kind, write [] and give the kind"
# What was found instead is not quoted: a mistyped key or URL may have fetched a secret.
_WRONG_SHAPE = "must be a list of rules, or an object keyed by kind, in JSON or YAML"
_MAX_ENCODINGS = 3


@full_collections_deferred()
def read_document(
    content: bytes | str, *, source: str, kind: Kind | None = None, cluster: bool = False
) -> RuleSet:
    """Read JSON or YAML text, as `read_data` reads what it holds. A blank document is an error."""
    return read_data(parse_document(content, source=source), source=source, kind=kind, cluster=cluster)


@full_collections_deferred()
def parse_document(content: bytes | str, *, source: str) -> object:
    try:
        data = _parse(_decode(content))
    except RuleError as error:
        raise RuleError(error.faults, source) from None
    if data == {}:
        raise RuleError(_EMPTY, source)
    return data


def is_keyed(data: object) -> bool:
    """Whether `data` is in our own form, an object keyed by kind, rather than one of Sentinel's."""
    return isinstance(data, Mapping) and any(map(_is_kind, data))


def _is_kind(key: object) -> bool:
    return fold(str(key)) in _KINDS


@full_collections_deferred()
def read_data(data: object, *, source: str, kind: Kind | None = None, cluster: bool = False) -> RuleSet:
    """Read a mapping keyed by kind, a bare list or one bare rule; rules may be mappings or typed models.

    `source` names the data in errors. `kind` is that of a bare list, and is inferred if not given.
    `cluster` makes every counting rule cluster-wide, with a global threshold.
    """
    try:
        return _Reading(None if kind is None else Kind(kind), cluster).read(data)
    except RuleError as error:
        raise type(error)(error.faults, source) from None


def _decode(content: bytes | str) -> str:
    if len(content) > MAX_BYTES:
        raise RuleError(TOO_BIG)
    if isinstance(content, str):
        if not content.isascii() and len(content.encode(errors="replace")) > MAX_BYTES:
            raise RuleError(TOO_BIG)
        return content.removeprefix("\ufeff")
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise RuleError(f"is not UTF-8 text (see line {line}); save it as UTF-8") from None


def _parse(text: str) -> Any:
    # A serializer that is handed JSON text wraps it in a string.
    for _ in range(_MAX_ENCODINGS):
        data = _parse_once(text)
        if not isinstance(data, str) or opening_character(data) not in ("[", "{", '"', ""):
            break
        text = data
    return data


def _parse_once(text: str) -> Any:
    opening = opening_character(text)
    if not opening:
        return None
    if opening in '[{"/':
        try:
            return parse_json(text)
        except RuleError:
            # YAML can start like JSON. Broken JSON is never retried as YAML, which might misread it.
            if not _may_be_yaml(text, opening):
                raise

    return parse_yaml(text)


def _may_be_yaml(text: str, opening: str) -> bool:
    if opening == '"':
        return not text.lstrip().startswith(('"[', '"{'))
    return ": " in text and not any(mark in text for mark in ('":', '" :', "':", "//", "/*"))


def _is_list(data: object) -> TypeGuard[Iterable[Any]]:
    return isinstance(data, Iterable) and not isinstance(data, str | bytes | bytearray | Mapping | Model)


class _Reading:
    def __init__(self, kind: Kind | None, cluster: bool) -> None:
        self._kind = kind
        self._cluster = cluster
        self._faults: list[Fault] = []
        self._rules: dict[Kind, list[tuple[int, Rule]]] = {}
        self._room = MAX_RULES

    def read(self, data: object) -> RuleSet:
        if data is None:
            raise RuleError(_EMPTY)
        if isinstance(data, Mapping):
            self._read_object(data)
        elif isinstance(data, Rule):
            self._read_bare([data])
        elif _is_list(data):
            self._read_bare(expand(self._take(data)))
        else:
            raise RuleError(_WRONG_SHAPE)
        for numbered in self._rules.values():
            self._faults += flow_id_faults(numbered)
        if self._faults:
            raise RuleError(self._faults)
        return {kind: tuple(rule for _, rule in self._rules[kind]) for kind in Kind if kind in self._rules}

    def _take(self, entries: Iterable[Any]) -> list[Any]:
        taken = list(islice(entries, self._room + 1))
        self._room -= len(taken)
        if self._room < 0:
            raise RuleError(TOO_MANY)
        return taken

    def _read_object(self, data: Mapping[Any, Any]) -> None:
        keyed = is_keyed(data)
        fields = dict(data)
        for key, value in data.items():
            if (_is_kind(key) if keyed else key == "data") and _is_list(value):
                fields[key] = self._take(value)
        document = expand(fields)
        if not isinstance(document, dict):
            raise RuleError(_WRONG_SHAPE)
        if keyed:
            self._read_keyed(document)
        elif document.get("success") is True and isinstance(document.get("data"), list):
            self._read_bare(document["data"])  # A reply of the dashboard's own API.
        elif any(map(intended_field, islice(unwrap(document), 100))) and not any(map(_near_kind, document)):
            self._read_bare([document])
        elif document:
            self._read_keyed(document)
            if not self._faults:
                raise RuleError(f"holds no rules; write a list of rules, or an object keyed by {_KIND_NAMES}")

    def _read_keyed(self, document: dict[str, Any]) -> None:
        for key, value in document.items():
            kind = _KINDS.get(fold(key))
            if kind is None:
                self._check_stray_key(key, value)
            elif kind in self._rules:
                self._faults.append(Fault("appears twice; join the two lists", kind))
            elif self._kind not in (None, kind):
                message = f"is in a document that was to hold {self._kind} rules"
                self._faults.append(Fault(f"{message}; leave the kind unset to read all", kind))
            elif isinstance(value, list | Rule) or (value and isinstance(value, dict)):
                self._rules[kind] = []
                for index, entry in enumerate(value if isinstance(value, list) else [value]):
                    self._add(kind, index, _unwrapped(entry), sentinel_defaults=False)
            else:
                message = f"must be a list of rules, or [] for none (found {show(value)})"
                self._faults.append(Fault(message, kind))

    def _check_stray_key(self, key: str, value: object) -> None:
        """Pass over notes and YAML anchors, but not over what looks like rules."""
        if key.startswith(("$", "x-", ".", "_")):
            return
        first = value[0] if isinstance(value, list) and value else None
        if near := _near_kind(key):
            self._faults.append(Fault(f"is not a kind of rule; did you mean {near}?", field=key[:200]))
        elif isinstance(first, dict | Model) or is_keyed(value):
            self._faults.append(Fault(f"is not a kind of rule; use one of {_KIND_NAMES}", field=key[:200]))
        elif fold(key) in ("clustermode", "shadow", "onredisfailure", "resource", "count", "timezone"):
            self._faults.append(Fault("would be ignored here; move it inside each rule", field=key))

    def _read_bare(self, entries: list[Any]) -> None:
        if not entries and self._kind is None:
            raise KindUnknown(f"is an empty list, so its kind cannot be inferred; give one of {_KIND_NAMES}")
        entries = list(map(_unwrapped, entries))
        kind = self._kind or infer_kind(entry for entry in entries if isinstance(entry, dict))
        if self._kind:
            self._rules[kind] = []
        for index, entry in enumerate(entries):
            its_kind = entry.kind if isinstance(entry, Rule) and not self._kind else kind
            self._add(its_kind, index, entry, sentinel_defaults=True)

    def _add(self, kind: Kind, index: int, written: object, *, sentinel_defaults: bool) -> None:
        if not isinstance(written, dict):
            if not isinstance(written, Rule):
                self._faults.append(Fault(f"must be an object (found {show(written)})", kind, index))
                return
            if written.kind is not kind:
                self._faults.append(Fault(f"is a {written.kind} rule; move it", kind, index, written.name))
                return
            if not (self._cluster and isinstance(written, CountingRule)):
                self._rules.setdefault(kind, []).append((index, written))
                return
            written = to_fields(written)
        entry = Entry(kind, written, sentinel_defaults=sentinel_defaults, cluster=self._cluster)
        if entry.rule is None:
            for field, message in entry.conflicts:
                self._faults.append(Fault(message, kind, index, entry.name, field))
        else:
            self._rules.setdefault(kind, []).append((index, entry.rule))


def _unwrapped(entry: object) -> object:
    return unwrap(entry) if isinstance(entry, dict) else entry


def _near_kind(key: str) -> str | None:
    return closest(fold(key).removesuffix("rules").removesuffix("rule").replace("gateway", "gw"), list(Kind))
