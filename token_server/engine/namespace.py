"""What a node knows of one namespace beyond its rules: who else is in it, and what was decided."""

import math
from dataclasses import dataclass, field

from token_server.rules.index import RuleIndex
from token_server.rules.models import Rule

MAX_REFUSED_VALUES = 256
MAX_REFUSED_VALUE_BYTES = 256


@dataclass(slots=True)
class Tally:
    """Decisions that named one rule. A shadow rule's refusals are those it would have made."""

    rule: Rule
    admitted: int = 0
    refused: int = 0
    # Of a per-value rule. They can be secrets; whoever reports them masks them and empties this.
    refused_values: dict[bytes, int] = field(default_factory=dict)

    def note_refused(self, value: bytes, calls: int) -> None:
        """Keep the values refused most, approximately, in bounded space."""
        values, value = self.refused_values, value[:MAX_REFUSED_VALUE_BYTES]
        values[value] = values.get(value, 0) + calls
        if len(values) > MAX_REFUSED_VALUES:
            kept = sorted(values, key=values.__getitem__, reverse=True)[: MAX_REFUSED_VALUES // 4]
            self.refused_values = {each: values[each] for each in kept}


@dataclass(slots=True, eq=False)
class Namespace:
    name: str
    own_clients: int = 0
    other_clients: int = 0
    other_nodes: int = 0  # Those deciding requests here.
    announced: bool = False  # Whether the other nodes have been told that this one is deciding.
    decided_at: float = -math.inf
    tallies: dict[str, Tally] = field(default_factory=dict)
    retired_decisions: int = 0  # Those of rules that are gone.

    @property
    def nodes(self) -> int:
        return self.other_nodes + 1

    @property
    def clients(self) -> int:
        return max(1, self.own_clients + self.other_clients)

    def tally(self, identity: str, rule: Rule) -> Tally:
        """The figures for a rule, which carry on across its edits."""
        tally = self.tallies.setdefault(identity, Tally(rule))
        tally.rule = rule
        return tally

    def retire_tallies(self, index: RuleIndex) -> None:
        """Drop the figures of resources that no longer have rules."""
        patterns = {rule.name for rule in index.by_pattern} | {rule.name for rule in index.system}
        for key, tally in list(self.tallies.items()):
            if tally.rule.name not in index.by_name and tally.rule.name not in patterns:
                self.retired_decisions += tally.admitted + tally.refused
                del self.tallies[key]

    def decisions(self) -> int:
        return self.retired_decisions + sum(tally.admitted + tally.refused for tally in self.tallies.values())
