"""Keep a document within bounds, counting what its YAML aliases and `$ref` paths expand to."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from token_server.rules.errors import RuleError

MAX_BYTES = 32 * 2**20
MAX_DEPTH = 32

TOO_BIG = "is larger than 32 MiB, counting what aliases and $ref expand to; split it between namespaces"
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep, or holds an alias or $ref that leads back to itself"

# One step of a path as fastjson writes it: [0], .name or ['name'].
_STEP = re.compile(r"\[([0-9]{1,9})\]|\.((?:[^.\[\\]|\\.)++)|\['([^']*+)'\]")


def expand(document: object) -> Any:
    """Copy `document` as plain dicts and lists, with each `$ref` replaced by what it points to."""
    return _Expansion(document).visit(document, 0)[0]


class _Expansion:
    def __init__(self, root: object) -> None:
        self._root = root
        # Shared objects are visited once, so measuring an expansion costs no more than reading the text.
        self._seen: dict[int, tuple[object, tuple[Any, int, int]]] = {}
        self._targets: dict[str, object] = {}

    def visit(self, node: object, depth: int) -> tuple[Any, int, int]:
        """Return the copy of `node`, the least bytes that it takes as text, and its levels of nesting."""
        if not isinstance(node, dict | list | tuple | Mapping):
            # SQL drivers give NUMERIC columns as Decimal, which the models read best as text.
            return str(node) if isinstance(node, Decimal) else node, 1, 0
        if id(node) not in self._seen:
            if depth >= MAX_DEPTH:
                raise RuleError(TOO_DEEP)
            self._seen[id(node)] = node, self._copy(self._follow(node, 0), depth)
        result = self._seen[id(node)][1]
        if depth + result[2] > MAX_DEPTH:
            raise RuleError(TOO_DEEP)
        return result

    def _copy(self, node: Any, depth: int) -> tuple[Any, int, int]:
        copy: Any
        if isinstance(node, list | tuple):
            copy, entries, size = list(node), enumerate(node), len(node)
        elif isinstance(node, dict | Mapping):
            copy = {str(key): value for key, value in node.items()}
            entries, size = copy.items(), len(copy) + sum(map(len, copy))
        else:
            return node, len(node) if isinstance(node, str) else 1, 0
        levels = 0
        for key, value in entries:
            if type(value) is str:
                size += len(value)
            elif value is not None and type(value) not in (int, bool, float):
                copy[key], value_size, value_levels = self.visit(value, depth + 1)
                size += value_size
                levels = max(levels, value_levels)
            if size > MAX_BYTES:
                raise RuleError(TOO_BIG)
        return copy, size + 1, levels + 1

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
            except (LookupError, TypeError):
                raise missing from None
            position = step.end()
        if node is None:
            raise missing
        return self._follow(node, hops)
