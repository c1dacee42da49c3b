"""What is wrong with a rule document, as text for people and as data for forms."""

from collections.abc import Iterable
from dataclasses import dataclass

from token_server.rules.enums import Kind
from token_server.rules.values import printable


@dataclass(frozen=True, slots=True)
class Fault:
    """One thing to fix. The parts that locate it are None where they do not apply."""

    message: str
    kind: Kind | None = None
    index: int | None = None  # In the kind's list, from 0; messages count from 1.
    rule: str | None = None  # The resource or API group.
    field: str | None = None  # A path of document names, such as "clusterConfig.flowId".

    def __str__(self) -> str:
        place = []
        if self.index is not None:
            place.append(f"{self.kind or ''} rule {self.index + 1}".lstrip())
            if self.rule:
                place[0] += f" ({self.rule})"
        elif self.kind:
            place.append(self.kind)
        if self.field:
            place.append(self.field)
        return printable(": ".join([*place, self.message]))


class RuleError(ValueError):
    """Rules that cannot be used. Built from a list of faults, or from the message of a single one."""

    def __init__(self, faults: Iterable[Fault] | str, source: str = "") -> None:
        self.faults = [Fault(faults)] if isinstance(faults, str) else list(faults)
        self.source = source
        super().__init__(self.faults, source)

    def __str__(self) -> str:
        prefix = f"{printable(self.source)}: " if self.source else ""
        if len(self.faults) == 1:
            return f"{prefix}{self.faults[0]}"
        return "\n  ".join([f"{prefix}{len(self.faults)} faults:", *map(str, self.faults)])


class KindUnknown(RuleError):
    """An empty list came with no kind, so there is no telling which rules it clears."""
