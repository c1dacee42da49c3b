"""A version of a namespace's rules, as it is stored, and what a place that stores them must do."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple, Protocol

import msgpack

from token_server.rules.collector import full_collections_deferred
from token_server.rules.enums import Kind
from token_server.rules.models import Rule, RuleSet
from token_server.rules.normal_form import from_fields, to_normal_form
from token_server.rules.values import printable
from token_server.store.errors import Damaged, StoreError
from token_server.store.keys import FORMAT

KEPT_VERSIONS = 100
MAX_NAMESPACE_LENGTH = 200

NormalForm = dict[str, list[dict[str, Any]]]
# The normal form with each rule as MessagePack, in which rules can be copied and compared without decoding
# them. One call that decoded them all would also keep other threads from deciding.
Packed = dict[str, list[bytes]]


class Head(NamedTuple):
    number: int
    digest: str


class Version(NamedTuple):
    namespace: str
    number: int
    digest: str  # Of the content.
    time: float  # Epoch seconds, by the store's clock.
    author: str
    message: str
    source: str | None  # The source that it was published from, if any.
    sources: dict[str, dict[str, str]]  # By source and kind, the digest of what it last published.

    @property
    def head(self) -> Head:
        return Head(self.number, self.digest)

    def pack(self) -> bytes:
        packed: bytes = msgpack.packb({"format": FORMAT, **self._asdict()})
        return packed

    @classmethod
    def unpack(cls, packed: bytes) -> Version:
        try:
            record = msgpack.unpackb(packed)
            require_format(record["format"])
            return cls(*(record[name] for name in cls._fields))
        except (ValueError, KeyError, TypeError) as error:
            raise Damaged(f"a stored rule version is damaged ({error!r})") from None


class Stored(NamedTuple):
    version: Version
    body: bytes  # The normal form, as MessagePack, compressed with zlib.

    def content(self) -> bytes:
        try:
            content = zlib.decompress(self.body)
        except zlib.error:
            content = b""
        if digest_of(content) != self.version.digest:
            namespace = printable(self.version.namespace)
            raise Damaged(f"version {self.version.number} of the rules of {namespace} is damaged")
        return content

    def packed(self) -> Packed:
        return _split(self.content())

    def normal_form(self) -> NormalForm:
        return {kind: [msgpack.unpackb(rule) for rule in rules] for kind, rules in self.packed().items()}

    @full_collections_deferred()
    def rules(self, known: dict[bytes, Rule] | None = None) -> RuleSet:
        """`known` carries rules from one version to the next, so that a small edit is quick to load."""
        known = {} if known is None else known
        rules: RuleSet = {}
        loaded: dict[bytes, Rule] = {}
        packed = self.packed()
        for kind in (kind for kind in Kind if kind in packed):
            name, of_kind = kind.encode(), []
            for rule in packed[kind]:
                key = sha256(name + rule).digest()[:16]
                loaded[key] = known.get(key) or unpack_rule(kind, rule)
                of_kind.append(loaded[key])
            rules[kind] = tuple(of_kind)
        known.clear()
        known.update(loaded)
        return rules


def unpack_rule(kind: Kind, packed: bytes) -> Rule:
    return from_fields(kind, msgpack.unpackb(packed))


def pack_rules(rules: RuleSet) -> Packed:
    return _pack(to_normal_form(rules))


def pack_content(form: NormalForm) -> bytes:
    return content_of(_pack(form))


def _pack(form: NormalForm) -> Packed:
    packer = msgpack.Packer()
    return {kind: [packer.pack(rule) for rule in rules] for kind, rules in form.items()}


def _split(content: bytes) -> Packed:
    unpacker = msgpack.Unpacker(max_buffer_size=0)
    unpacker.feed(content)
    kinds: Packed = {}
    for _ in range(unpacker.read_map_header()):
        rules = kinds[unpacker.unpack()] = []
        for _ in range(unpacker.read_array_header()):
            start = unpacker.tell()
            unpacker.skip()
            rules.append(content[start : unpacker.tell()])
    return kinds


def content_of(packed: Packed) -> bytes:
    packer = msgpack.Packer()
    parts = [packer.pack_map_header(len(packed))]
    for kind, rules in sorted(packed.items()):
        parts += (packer.pack(kind), packer.pack_array_header(len(rules)), *rules)
    return b"".join(parts)


def digest_of(content: bytes) -> str:
    return sha256(content).hexdigest()[:20]


def digests_by_kind(packed: Packed) -> dict[str, str]:
    return {kind: digest_of(content_of({kind: rules})) for kind, rules in packed.items()}


def flow_ids(packed: Packed) -> set[tuple[str, int]]:
    return {
        (kind.value, flow_id)
        for kind in (Kind.FLOW, Kind.PARAM_FLOW)
        for rule in map(msgpack.unpackb, packed.get(kind, ()))
        if rule["clusterMode"] and (flow_id := (rule["clusterConfig"] or {}).get("flowId"))
    }


def require_format(found: object) -> None:
    if found != FORMAT:
        raise StoreError(
            f"the stored rules have format {found!r}, and this release reads {FORMAT}; upgrade it"
        )


def check_namespace(name: str) -> str:
    is_text = isinstance(name, str) and name.strip() and name.isprintable()
    if not is_text or len(name) > MAX_NAMESPACE_LENGTH:
        raise ValueError(f"namespace must be printable text of 1 to {MAX_NAMESPACE_LENGTH} characters")
    return name


class Heads(NamedTuple):
    revision: str  # Changes with every version of any namespace.
    by_namespace: Mapping[str, Head]


class Shelf(Protocol):
    """Redis or a directory. Every method raises StoreError when it cannot be reached."""

    def now(self) -> float: ...
    def heads(self) -> Heads: ...

    def history(self, namespace: str) -> list[Version]:
        """Newest first."""

    def get(self, namespace: str, number: int) -> Stored | None: ...

    def append(self, stored: Stored, expected: Heads) -> bool:
        """Make `stored` its namespace's newest version, unless the heads have changed."""

    def restore(self, stored: Stored) -> None:
        """Put back a version, unless an intact one has its number."""


def intact(shelf: Shelf, namespace: str, number: int) -> Stored | None:
    with suppress(Damaged):
        if (stored := shelf.get(namespace, number)) and stored.content():
            return stored
    return None


def newest_intact(shelf: Shelf, namespace: str, head: Head) -> Stored | None:
    """The head or, if it was evicted or damaged, the newest version that was not."""
    numbers = range(head.number, max(0, head.number - KEPT_VERSIONS), -1)
    return next(filter(None, (intact(shelf, namespace, number) for number in numbers)), None)
