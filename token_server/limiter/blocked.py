"""The exception for a refused call."""

from token_server.engine.decision import Decision, Reason
from token_server.rules.describe import describe
from token_server.rules.values import printable


class Blocked(Exception):
    def __init__(self, resource: str, decision: Decision) -> None:
        super().__init__(resource, decision)
        self.resource = resource
        self.decision = decision

    def __str__(self) -> str:
        return f"{printable(self.resource)} is refused by {explain(self.decision)}"


def explain(decision: Decision) -> str:
    """Say which rule refused, and when to retry."""
    rule = f'the {decision.rule.kind} rule "{describe(decision.rule)}"' if decision.rule else "a rule"
    cause = {Reason.STORE_DOWN: ", as Redis is away", Reason.BREAKER_OPEN: ", whose breaker is open"}
    if decision.retry_after is not None:
        advice = f"retry in {max(0.001, round(decision.retry_after, 3)):.10g} s"
    elif decision.reason is Reason.NOT_AUTHORIZED or (
        decision.reason is Reason.OVER_LIMIT and decision.reset_after is not None and not decision.degraded
    ):
        advice = "retrying will not help"
    else:
        advice = "retry later"
    return f"{rule}{cause.get(decision.reason, '')}; {advice}"
