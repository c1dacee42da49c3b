"""Tell the other nodes what this one does, and hear from them."""

from typing import Any, NamedTuple

import msgpack

from token_server.engine.scripts import script
from token_server.store.home import Address, RedisHome

MEMBER_LIFE_MS = 4000

Parts = dict[str, tuple[int, int]]  # For each namespace: the nodes that are deciding, and their clients.


class Census(NamedTuple):
    beats: int  # Orders one census after another.
    totals: Parts


class Beat(NamedTuple):
    data_id: bytes  # Changes when Redis is emptied.
    own_last: int  # The number of this node's previous beat, or 0 if Redis has none.
    revision: bytes  # Of the rules.
    census: Census

    def shows_loss_since(self, before: Beat) -> bool:
        beats = before.census.beats
        return self.data_id != before.data_id or self.census.beats <= beats or 0 < self.own_last < beats


class News(NamedTuple):
    rules_changed: bool = False
    census: Census | None = None


class Members:
    def __init__(self, home: RedisHome, node_id: int) -> None:
        self._home = home
        self._node_id = node_id
        self._subscription: Any = None
        self._subscribed_at: Address = None

    def beat(self, parts: Parts, *, leaving: bool = False) -> Beat:
        home, keys = self._home, self._home.keys
        arguments = (
            self._node_id,
            msgpack.packb(parts, use_bin_type=False),
            0 if leaving else MEMBER_LIFE_MS,
        )
        with home.errors():
            run = home.client(keys.index).register_script(script("heartbeat"))
            reply = run([keys.index, *keys.members], [*arguments, keys.channel])
        data_id, beats, own_last, revision, totals = msgpack.unpackb(reply, raw=True)
        return Beat(data_id, own_last, revision, _census(beats, totals))

    def subscribe(self) -> None:
        home = self._home
        with home.errors():
            if self._subscription is None or self._subscribed_at != home.address_of(home.keys.index):
                self.unsubscribe()
                self._subscribed_at = home.address_of(home.keys.index)
                self._subscription = home.client(home.keys.index).pubsub()
                self._subscription.subscribe(home.keys.channel)

    def unsubscribe(self) -> None:
        subscription, self._subscription = self._subscription, None
        if subscription is not None:
            subscription.close()

    def listen(self, seconds: float) -> News:
        """Wait up to `seconds` for news, and return all that there is."""
        news = News()
        with self._home.errors():
            while message := self._subscription.get_message(timeout=seconds):
                seconds = 0
                said: Any = (
                    msgpack.unpackb(message["data"], raw=True) if message["type"] == "message" else [None]
                )
                if said[0] == b"members":
                    news = news._replace(census=_census(said[1], said[2]))
                else:  # Having just subscribed counts too: an announcement may have been missed.
                    news = news._replace(rules_changed=True)
        return news


def _census(beats: int, totals: list[bytes]) -> Census:
    counts = map(msgpack.unpackb, totals[1::2])
    return Census(
        beats, {name.decode(): (pair[0], pair[1]) for name, pair in zip(totals[::2], counts, strict=True)}
    )
