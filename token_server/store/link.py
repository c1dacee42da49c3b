"""One non-blocking connection that carries a lane's batches to Redis and their answers back."""

import socket
import ssl
from hashlib import sha1
from typing import Any

import hiredis
import msgpack

from token_server.engine.batch import Batch
from token_server.engine.meter import Meter, Spec
from token_server.engine.scripts import deciding_script
from token_server.engine.table import Table
from token_server.store.keys import Keys
lazy from token_server.store.home import Address, RedisHome

READ_SIZE = 64 * 1024
SCRIPT = ("hashes", "decide_in_redis")
REPEATED = 0

_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Link:
    def __init__(self, sock: socket.socket, keys: Keys, address: Address, store_seconds: float) -> None:
        self.socket = sock
        self.address = address
        self.store_seconds = store_seconds  # Redis's clock when it was opened.
        self.unsent = b""
        self.script_is_loaded = True
        self._keys = keys
        self._sha = sha1(deciding_script(*SCRIPT)).hexdigest().encode()
        self._reader = hiredis.Reader()
        self._pack = msgpack.Packer(use_bin_type=False).pack  # Redis's MessagePack has no binary type.
        self._is_tls = isinstance(sock, ssl.SSLSocket)

    @classmethod
    def open(cls, home: RedisHome, shard: int) -> Link:
        """Connect, log in and check that the server takes writes. This blocks."""
        key = home.keys.shard(shard)
        with home.errors():
            address = home.address_of(key)
            pool = home.client(key).connection_pool
            connection = pool.connection_class(**pool.connection_kwargs)
            try:
                # The SET changes nothing, but a replica or a full Redis refuses it.
                for command in (
                    ("SCRIPT", "LOAD", deciding_script(*SCRIPT)),
                    ("SET", key, "", "XX"),
                    ("TIME",),
                ):
                    connection.send_command(*command)
                    reply = connection.read_response()
                sock, connection._sock = connection._sock, None
            finally:
                connection.disconnect()
        sock.setblocking(False)
        return cls(sock, home.keys, address, int(reply[0]) + int(reply[1]) / 1e6)

    def send(self, batch: Batch, now_ms: float) -> None:
        """lua/decide_in_redis.lua describes the arguments."""
        specs: dict[Spec, int] = {}
        hashes: dict[Table, int] = {}
        keys: list[bytes] = []
        crowds = []
        for crowd in batch.crowds:
            limit = specs.setdefault(crowd.meter.spec(now_ms), len(specs) + 1)
            crowds.append((limit, self._add_hash(crowd.table, hashes, keys), crowd.fields, crowd.costs))
        rows: list[object] = []
        first_rows: dict[tuple[Table, bytes], tuple[Meter, int, int]] = {}
        for counter, tokens, detail in batch.rows:
            meter, table, field = counter.meter, counter.table, counter.field
            if first := first_rows.get((table, field)):
                limit = (
                    first[1] if first[0] is meter else specs.setdefault(meter.spec(now_ms), len(specs) + 1)
                )
                rows += (limit, REPEATED, first[2], tokens, detail)
            else:
                limit = specs.setdefault(meter.spec(now_ms), len(specs) + 1)
                first_rows[table, field] = (meter, limit, len(rows))
                rows += (
                    limit,
                    hashes.get(table) or self._add_hash(table, hashes, keys),
                    field,
                    tokens,
                    detail,
                )
        to_tidy = [self._add_hash(table, hashes, keys) for table in batch.to_tidy]
        argument = self._pack((list(specs), crowds, rows, batch.adjustments, batch.leases, to_tidy))
        call = (b"EVALSHA", self._sha) if self.script_is_loaded else (b"EVAL", deciding_script(*SCRIPT))
        self.script_is_loaded = True
        self.unsent += hiredis.pack_command((*call, len(keys), *keys, argument))  # type: ignore[arg-type]
        self.write()

    def _add_hash(self, table: Table, hashes: dict[Table, int], keys: list[bytes]) -> int:
        if not table.keys:
            names = self._keys.counters(table.namespace.name, table.identity, table.shard, table.by_value)
            table.keys = tuple(name.encode() for name in names)
        hashes[table] = number = -1 - len(keys) if table.by_value else 1 + len(keys)
        keys += table.keys
        return number

    def write(self) -> None:
        try:
            self.unsent = self.unsent[self.socket.send(self.unsent) :]
        except _WOULD_BLOCK:
            return

    def read(self) -> list[Any]:
        """Return the replies that have arrived: a script's answer, decoded, or a ReplyError."""
        replies: list[Any] = []
        try:
            while True:
                data = self.socket.recv(READ_SIZE)
                if not data:
                    raise ConnectionResetError("Redis closed the connection")
                self._reader.feed(data)
                while (reply := self._reader.gets()) is not False:
                    replies.append(msgpack.unpackb(reply, raw=True) if isinstance(reply, bytes) else reply)
                if len(data) < READ_SIZE and not self._is_tls:  # TLS may hold more than the socket shows.
                    return replies
        except _WOULD_BLOCK:
            return replies
        except OSError:
            if replies:
                return replies  # The next read meets the fault again.
            raise
