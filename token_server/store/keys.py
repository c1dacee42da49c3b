"""The names of everything in Redis. They are part of the stored format."""

from urllib.parse import quote

FORMAT = 1

# One in the middle of each eighth of Redis Cluster's slots, so that they spread evenly over the shards.
TAGS = ("bq", "wk", "ss", "fi", "ci", "b7", "rk", "s5")


class Keys:
    def __init__(self, prefix: str, database: int) -> None:
        self._prefix = prefix
        self.channel = f"{prefix}:news:{database}"  # Channels are shared between a Redis's databases.
        self.index = f"{prefix}:{{rules}}:index"
        self.members = tuple(
            f"{prefix}:{{rules}}:members:{part}" for part in ("deadlines", "parts", "totals")
        )

    def versions(self, namespace: str) -> str:
        return f"{self._prefix}:{{rules}}:versions:{quote(namespace, safe='')}"

    def reports(self, report_format: int) -> ReportKeys:
        return ReportKeys(f"{self._prefix}:{{rules}}:live{report_format}")

    def counters(self, namespace: str, identity: str, shard: int, by_value: bool) -> tuple[str, ...]:
        """A table's key, and if it holds many values, the key of its older generation."""
        key = f"{self.shard(shard)}:{quote(namespace, safe='')}:{identity}"
        return (key, f"{key}:older") if by_value else (key,)

    def shard(self, shard: int) -> str:
        """A name in the same Cluster slot as a shard's counters."""
        return f"{self._prefix}:c{FORMAT}:{{{TAGS[shard]}}}"


class ReportKeys:
    """What nodes tell the console, all in one Cluster slot."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix
        self.nodes = f"{prefix}:nodes"
        self.samples = f"{prefix}:samples"
        self.written = f"{prefix}:written"

    def status(self, node: str) -> str:
        return f"{self._prefix}:node:{node}"

    def own_rules(self, digest: str) -> str:
        return f"{self._prefix}:own:{digest}"

    def claim(self, millisecond: int) -> str:
        return f"{self._prefix}:claimed:{millisecond}"
