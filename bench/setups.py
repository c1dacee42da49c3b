"""Our server with 100,000 rules, or with a distant Redis, beside itself with 1,000 rules and Redis on loopback."""

from collections.abc import Sequence

from bench import servers, wire
from bench.measure import Plan, going_on

MANY_RULES = ("100,000 rules", {"rule_count": 100_000})
DISTANT = ("Redis 1 ms away", {"redis_ms": 1})

LOADS = {
    "100k-rules": (wire.MANY_RULES, *MANY_RULES),
    "1ms-64x1": (wire.LOADS["64x1"], *DISTANT),
    "1ms-1000-rules": (wire.MANY_RULES, *DISTANT),
    "1ms-100k-values": (wire.LOADS["16x16-100k-values"], *DISTANT),
}


def run(loads: Sequence[str], plan: Plan) -> None:
    table = wire.new_table("Wire protocol, in other setups than the usual one")
    for name in loads:
        load, label, setup = LOADS[name]
        with servers.our_server() as usual, servers.our_server(**setup) as other, going_on():
            wire.compare(name, load, {"usual": usual, label: other}, plan, table)
