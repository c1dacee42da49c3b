"""What nodes tell the console through Redis. All of it expires, and none of it is needed to decide."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgpack

from token_server.store.home import RedisHome
from token_server.store.samples import KEPT_SECONDS, REPORT_FORMAT, Sample, pack

STATUS_LIFE_MS = 60_000  # Long enough to tell of a node that has gone silent.
OWN_RULES_LIFE_MS = 60_000
MAX_STREAM_BYTES = 32 * 2**20
MAX_STREAM_SAMPLES = 100_000
MAX_NODES_READ = 2000
SAMPLES_PER_READ = 100


class Receipt(NamedTuple):
    time: float  # Redis's.
    has_own_rules: bool


class Reports:
    """Every method raises StoreError when Redis cannot be reached."""

    def __init__(self, home: RedisHome) -> None:
        self._home = home
        self._keys = home.keys.reports(REPORT_FORMAT)
        # Times are Redis's, as last heard. A node's own clock must not trim others' reports.
        self._redis_time = self._keep_from = 0.0
        self._marks: deque[tuple[float, int]] = deque()  # The bytes that all nodes had written by each time.

    def _run(self, *commands: tuple[object, ...]) -> list[Any]:
        with self._home.errors():
            pipeline = self._home.client(self._keys.nodes).pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command)  # type: ignore[no-untyped-call]
            replies: list[Any] = pipeline.execute(raise_on_error=False)  # Its own error quotes the arguments.
            if errors := [reply for reply in replies if isinstance(reply, Exception)]:
                raise errors[0]
            return replies

    def send(self, status: dict[str, Any], samples: Sequence[Sample]) -> Receipt:
        node, oldest_ms = status["id"], self._oldest_ms()
        time, has_own_rules, *replies = self._run(
            ("TIME",),
            ("PEXPIRE", self._keys.own_rules(status["own_digest"]), OWN_RULES_LIFE_MS),
            ("SET", self._keys.status(node), pack(status), "PX", STATUS_LIFE_MS),
            ("ZADD", self._keys.nodes, status["at"], node),
            ("ZREMRANGEBYSCORE", self._keys.nodes, "-inf", self._redis_time - STATUS_LIFE_MS / 1000),
            ("PEXPIRE", self._keys.nodes, STATUS_LIFE_MS),
            *([("XTRIM", self._keys.samples, "MINID", "~", oldest_ms)] if samples else []),
            *self._adding(samples),
        )
        self._redis_time = time[0] + time[1] / 1e6
        if samples:
            self._note_written(replies[-2])
        return Receipt(self._redis_time, bool(has_own_rules))

    def _oldest_ms(self) -> int:
        return int(max(self._keep_from, self._redis_time - KEPT_SECONDS) * 1000)

    def _note_written(self, total: int) -> None:
        """Redis caps a stream by entries only, and one node's can be a thousand times the size of another's."""
        marks, now = self._marks, self._redis_time
        then, total_then = marks[-1] if marks else (now, total)
        if now < then or total < total_then:  # Its clock went back, or it lost its data.
            marks.clear()
            self._keep_from = 0.0
        marks.append((now, total))
        while total - marks[0][1] >= MAX_STREAM_BYTES or marks[0][0] < now - KEPT_SECONDS:
            self._keep_from = marks.popleft()[0]

    def leave(self, node: str, samples: Sequence[Sample]) -> None:
        self._run(*self._adding(samples), ("DEL", self._keys.status(node)), ("ZREM", self._keys.nodes, node))

    def _adding(self, samples: Sequence[Sample]) -> Iterator[tuple[object, ...]]:
        for sample in samples:
            yield ("XADD", self._keys.samples, "MAXLEN", "~", MAX_STREAM_SAMPLES, "*", "sample", pack(sample))
        if samples:
            yield ("EXPIRE", self._keys.samples, KEPT_SECONDS)
            yield ("HINCRBY", self._keys.written, "bytes", sum(len(sample.body) for sample in samples))
            yield ("EXPIRE", self._keys.written, KEPT_SECONDS)

    def statuses(self) -> list[dict[str, Any]]:
        (nodes,) = self._run(("ZRANGE", self._keys.nodes, -MAX_NODES_READ, -1))
        keys = [self._keys.status(node.decode()) for node in nodes]
        return [msgpack.unpackb(each) for each in self._run(("MGET", *keys))[0] if each] if keys else []

    def samples_after(self, position: str) -> Iterator[tuple[str, Sample]]:
        """Each sample comes with its position, of which the first is "0"."""
        while True:
            (entries,) = self._run(
                ("XRANGE", self._keys.samples, f"({position}", "+", "COUNT", SAMPLES_PER_READ)
            )
            for entry, fields in entries:
                position = entry.decode()
                yield position, Sample(*msgpack.unpackb(fields[b"sample"]))
            if len(entries) < SAMPLES_PER_READ:
                return

    def put_own_rules(self, digest: str, body: bytes) -> None:
        self._run(("SET", self._keys.own_rules(digest), body, "PX", OWN_RULES_LIFE_MS))

    def own_rules(self, digest: str) -> bytes | None:
        body: bytes | None = self._run(("GET", self._keys.own_rules(digest)))[0]
        return body

    def claim_millisecond(self) -> int:
        """Return a moment of Redis's clock that no other caller gets."""
        while True:
            ((seconds, microseconds),) = self._run(("TIME",))
            moment: int = seconds * 1000 + microseconds // 1000
            if self._run(("SET", self._keys.claim(moment), "", "NX", "EX", KEPT_SECONDS))[0]:
                return moment
