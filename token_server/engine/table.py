"""What a node remembers of one hash of counters, whichever version of a rule is using it."""

import math
from typing import Any

lazy from token_server.engine.lane import Lane
lazy from token_server.engine.namespace import Namespace
lazy from token_server.engine.shares import Share
lazy from token_server.engine.split import SplitCall

# A rule's values can be spread over this many tables, and so over up to this many shards of a Redis Cluster.
SHARDS = 8

MAX_VALUES_PER_LIMIT = 2**17
# A large hash that is left to expire stalls Redis. So for this long before it may, a node has the script look
# at it with each sweep, and free it in the background if it has ended.
TIDY_SECONDS = 62
SINGLE_FIELD = b""  # Also the counter that new values share when there is no room for more.


class Table:
    """States by field: the live ones of a per-process limit, or else the last ones seen in Redis.

    They are kept in two generations, so that forgetting them never takes a pass over each.
    """

    __slots__ = (
        "__weakref__",
        "by_value",
        "ends",
        "held",
        "identity",
        "keys",
        "lane",
        "large_until",
        "most_values",
        "namespace",
        "older",
        "older_ends",
        "shard",
        "shares",
        "shares_since_sweep",
        "states",
        "tentative",
        "undone",
    )

    def __init__(self, namespace: Namespace, identity: str, shard: int, most_values: int, lane: Lane) -> None:
        self.namespace = namespace
        self.identity = identity
        self.shard = shard
        self.most_values = most_values
        self.by_value = most_values > 1
        self.lane = lane
        self.keys: tuple[bytes, ...] = ()  # In Redis. The store fills them in.
        self.states: dict[bytes, Any] = {}
        self.older: dict[bytes, Any] = {}
        self.ends = self.older_ends = -math.inf  # When each generation's last state is empty.
        self.large_until = -math.inf  # Till then, Redis may hold many values for it.
        self.held: dict[bytes, int] = {}  # Slots that this node holds, or has asked Redis for.
        self.shares: dict[bytes, Share] = {}
        self.shares_since_sweep = 0
        self.tentative: dict[SplitCall, None] = {}  # Calls charged here that Redis may yet refuse.
        self.undone = 0  # How many it has.

    def recall(self, field: bytes) -> Any:
        state = self.states.get(field)
        return self.older.get(field) if state is None else state

    def turn_over(self) -> None:
        self.older, self.older_ends = self.states, self.ends
        self.states, self.ends = {}, -math.inf

    def forget(self) -> None:
        self.states, self.older, self.shares = {}, {}, {}

    def sweep(self, now: float) -> bool:
        """Drop what has run out, and return whether anything is left."""
        if self.ends <= now:
            self.states = {}
        if self.older_ends <= now:
            self.turn_over()
        if now < self.large_until < now + TIDY_SECONDS and not self.lane.alone:
            self.lane.to_tidy.add(self)
        return bool(self.states or self.older or self.held or self.shares) or now < self.large_until
