"""Add, replace and remove single rules."""

from dataclasses import replace

from token_server.admin.entries import key_of
from token_server.admin.errors import Refusal
from token_server.admin.shapes import Edit
from token_server.rules.errors import Fault, RuleError
from token_server.rules.models import Kind, Rule, RuleSet
from token_server.rules.normal_form import flow_id_faults
from token_server.rules.reader import read_data


def apply_edits(current: RuleSet, edits: list[Edit]) -> RuleSet:
    """Return the kinds that `edits` touch. A fault's index is that of its edit."""
    faults: list[Fault] = []
    edited: RuleSet = {}
    for kind in dict.fromkeys(edit.kind for edit in edits):
        of_kind = {number: edit for number, edit in enumerate(edits) if edit.kind is kind}
        edited[kind] = _apply(kind, current.get(kind, ()), of_kind, faults)
    if faults:
        raise RuleError(faults)
    return edited


def _apply(
    kind: Kind, current: tuple[Rule, ...], edits: dict[int, Edit], faults: list[Fault]
) -> tuple[Rule, ...]:
    rules: list[Rule | None] = list(current)
    places: dict[str, list[int]] = {}
    if any(edit.key is not None for edit in edits.values()):
        for place, each in enumerate(current):
            places.setdefault(key_of(each), []).append(place)
    edit_at: dict[int, int] = {}
    for number, edit in edits.items():
        if edit.key is None:
            if edit.rule is None:
                raise Refusal(400, [Fault("needs a key, a rule or both", field=f"edits.{number}")])
            place = len(rules)
            rules.append(None)
        elif places.get(edit.key):
            place = places[edit.key].pop(0)
        else:
            message = "that rule has since been changed or removed; look at it again"
            raise Refusal(409, [Fault(message, kind, number, field="key")])
        rules[place], edit_at[place] = None, number
        if edit.rule is not None:
            try:
                rules[place] = read_data({kind.value: [edit.rule]}, source="")[kind][0]
            except RuleError as error:
                faults += (replace(fault, index=number) for fault in error.faults)
    kept = [(place, rule) for place, rule in enumerate(rules) if rule]
    # Of two rules with one flowId the later is blamed, so the edited ones go last.
    for fault in flow_id_faults(sorted(kept, key=lambda each: each[0] in edit_at)):
        faults.append(replace(fault, index=None if fault.index is None else edit_at.get(fault.index)))
    return tuple(rule for _, rule in kept)
