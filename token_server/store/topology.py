"""Which Redis server holds a key, as Redis Sentinel or a Redis Cluster tells it.

Only the first look may fail. After it, the last known answer stands for as long as nobody gives another,
since a master is often well while those who describe it are not.
"""

import math
import time
from collections.abc import Callable
from typing import Any, Protocol

import redis
from redis.crc import key_slot

from token_server.store.redis_url import Host

Ask = Callable[..., Any]  # Send a command to a host, and return its reply.

REST_SECONDS = 5.0  # Waiting for a hung Sentinel holds up the heartbeat, so it is not asked every time.


class Topology(Protocol):
    def refresh(self) -> None: ...

    def address_of(self, key: str) -> Host:
        """Only once `refresh` has succeeded."""

    def hosts(self) -> set[Host]:
        """All that are worth keeping a connection to."""


class Sentinels:
    def __init__(self, hosts: list[Host], master_name: str, ask: Ask) -> None:
        self._ask_at = dict.fromkeys(hosts, -math.inf)
        self._master_name = master_name
        self._ask = ask
        self._master: Host | None = None
        self._epoch = -1

    def refresh(self) -> None:
        """Ask them all and believe the latest, as one that is cut off goes on naming the old master."""
        answers: list[tuple[int, Host]] = []
        faults, has_waited = [], False
        for sentinel, ask_at in sorted(self._ask_at.items(), key=lambda each: each[1]):
            # When none answers it may be this node that was cut off, so one is tried before its time.
            if self._master and time.monotonic() < ask_at and (answers or has_waited):
                break
            try:
                answers.append(self._master_according_to(sentinel))
                self._ask_at[sentinel] = -math.inf
            except redis.RedisError as error:
                faults.append(error)
                if isinstance(error, redis.TimeoutError):
                    self._ask_at[sentinel], has_waited = time.monotonic() + REST_SECONDS, True
        if not answers:
            if self._master is None:
                raise _most_telling(faults)
            return
        epoch, master = max(answers)
        # Epochs start again when Sentinels are set up anew, which a majority of them then shows.
        if epoch >= self._epoch or 2 * len(answers) > len(self._ask_at):
            self._epoch, self._master = epoch, master

    def _master_according_to(self, sentinel: Host) -> tuple[int, Host]:
        # In this order, so that the address is no older than the epoch. During a failover the
        # address in the first reply is still the old one.
        fields = self._ask(sentinel, "SENTINEL", "MASTER", self._master_name)
        address = self._ask(sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._master_name)
        if not address:
            raise redis.ResponseError("No such master with that name")
        return int(fields[fields.index(b"config-epoch") + 1]), (address[0].decode(), int(address[1]))

    def address_of(self, key: str) -> Host:
        assert self._master is not None
        return self._master

    def hosts(self) -> set[Host]:
        return {*self._ask_at, *([self._master] if self._master else [])}


class Cluster:
    def __init__(self, seeds: list[Host], ask: Ask) -> None:
        self._seeds = seeds
        self._ask = ask
        self._informants = seeds  # The first is asked until it fails, so that the map does not flap.
        self._ranges: list[tuple[int, int, Host]] = []

    def refresh(self) -> None:
        faults = []
        for informant in self._informants:
            try:
                # A node that is cut off from the others knows it, and its map may be out of date.
                is_well = b"cluster_state:ok" in self._ask(informant, "CLUSTER", "INFO")
                if is_well or not self._ranges:
                    self._learn(informant, self._ask(informant, "CLUSTER", "SLOTS"))
                if is_well:
                    return
            except redis.RedisError as error:
                faults.append(error)
            self._informants = [*(each for each in self._informants if each != informant), informant]
            if self._ranges:
                return  # The next one is asked next time, so one hung node is all that is waited for.
        raise _most_telling([*faults, redis.ConnectionError("the cluster serves no slots")])

    def _learn(self, informant: Host, slots: list[Any]) -> None:
        def host_of(node: list[Any]) -> Host:
            return informant[0] if node[0] in (None, b"", b"?") else node[0].decode(), node[1]

        members = [host_of(node) for row in slots for node in row[2:]]
        self._ranges = [(row[0], row[1], host_of(row[2])) for row in slots]
        self._informants = list(dict.fromkeys([informant, *members, *self._seeds]))

    def address_of(self, key: str) -> Host:
        slot = key_slot(key.encode())
        for first, last, master in self._ranges:
            if first <= slot <= last:
                return master
        raise redis.ConnectionError(f"no node of the cluster serves slot {slot}")

    def hosts(self) -> set[Host]:
        return set(self._informants)


def _most_telling(faults: list[redis.RedisError]) -> redis.RedisError:
    """A refusal says more than a host that is away."""
    return min(faults, key=lambda fault: type(fault) in (redis.ConnectionError, redis.TimeoutError))
