"""Keep a document within bounds, counting what its YAML aliases and `$ref` paths expand to."""

import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from token_server.rules.errors import RuleError

MAX_BYTES = 32 * 2**20
MAX_DEPTH = 32

TOO_BIG = "is larger than 32 MiB, counting what aliases and $ref expand to; split it between namespaces"
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, or holds an alias or $ref that leads back to itself"

_PLAIN = frozenset({int, float, bool, type(None)})

# One step of a path as fastjson writes it: [0], .name or ['name'].
_STEP = re.compile(r"\[([0-9]{1,9})\]|\.((?:[^.\[\\]|\\.)++)|\['([^']*+)'\]")


def expand(document: object) -> Any:
    """Return `document` as plain dicts and lists, with each `$ref` replaced by what it points to.

    The original is not changed; parts that need no change are shared with it.
    """
    return _Expansion(document).visit(document, 0)[0]


class _Expansion:
    def __init__(self, root: object) -> None:
        self._root = root
        # Shared objects are visited once, so measuring an expansion costs no more than reading the text.
        # Plain integers, unlike a tuple for each object, add nothing to the garbage collector's pauses.
        self._sizes: dict[int, int] = {}
        self._levels: dict[int, int] = {}
        self._replaced: dict[int, Any] = {}
        self._visited: list[object] = []  # Kept alive, so that no id is reused.
        self._targets: dict[str, object] = {}

    def visit(self, node: object, depth: int) -> tuple[Any, int, int]:
        """Return `node` expanded, the least bytes that it takes as text, and its levels of nesting."""
        node = self._follow(node, 0)
        if isinstance(node, Decimal):
            # SQL drivers give NUMERIC columns as Decimal, which the models read best as text.
            node = str(node)
        if not isinstance(node, dict | list | tuple | Mapping):
            return node, len(node) if isinstance(node, str) else 1, 0
        key = id(node)
        if key not in self._sizes:
            if depth >= MAX_DEPTH:
                raise RuleError(TOO_DEEP)
            expanded, self._sizes[key], self._levels[key] = self._expand(node, depth)
            self._visited.append(node)
            if expanded is not node:
                self._replaced[key] = expanded
        if depth + self._levels[key] > MAX_DEPTH:
            raise RuleError(TOO_DEEP)
        return self._replaced.get(key, node), self._sizes[key], self._levels[key]

    def _expand(self, node: Any, depth: int) -> tuple[Any, int, int]:
        entries: Iterable[tuple[Any, Any]]
        if isinstance(node, list | tuple):
            node = node if type(node) is list else list(node)
            entries, size = enumerate(node), len(node)
        else:
            if type(node) is not dict or set(map(type, node)) != {str}:
                node = {str(key): value for key, value in node.items()}
            entries, size = node.items(), len(node) + sum(map(len, node))
        expanded, levels = node, 0
        for key, value in entries:
            if type(value) is str:
                size += len(value)
            elif type(value) not in _PLAIN:
                child, child_size, child_levels = self.visit(value, depth + 1)
                size += child_size
                levels = max(levels, child_levels)
                if child is not value:
                    expanded = node.copy() if expanded is node else expanded
                    expanded[key] = child
        if size > MAX_BYTES:
            raise RuleError(TOO_BIG)
        return expanded, size + 1, levels + 1

    def _follow(self, node: object, hops: int) -> Any:
        if not isinstance(node, dict) or "$ref" not in node:
            return node
        path = node["$ref"]
        if not isinstance(path, str) or len(node) > 1:
            raise RuleError(
                'a $ref must be alone in its object, and hold a path such as "$[0].clusterConfig"'
            )
        if hops >= MAX_DEPTH:
            raise RuleError(TOO_DEEP)
        if path not in self._targets:
            self._targets[path] = self._find(path, hops + 1)
        return self._targets[path]

    def _find(self, path: str, hops: int) -> object:
        missing = RuleError(f'$ref "{path[:200]}" leads nowhere; write the object out in its place')
        if not path.startswith("$"):
            raise missing
        node: Any = self._root
        position = 1
        while position < len(path):
            if not (step := _STEP.match(path, position)):
                raise missing
            index, name, quoted = step.groups()
            key: Any = int(index) if index else re.sub(r"\\(.)", r"\1", name) if name else quoted
            node = self._follow(node, hops)
            try:
                node = node[key] if isinstance(node, list | tuple | Mapping) else None
            except LookupError, TypeError:
                raise missing from None
            position = step.end()
        if node is None:
            raise missing
        return self._follow(node, hops)
