"""A Redis string, read again at each message on a channel and, as messages get lost, at each interval."""

import time
from contextlib import suppress
from typing import cast

import redis

from token_server.sources.errors import SourceError
from token_server.sources.location import Location
from token_server.sources.redis_client import OPTIONS, number_key_of, redis_client
from token_server.sources.source import Source


class RedisSource(Source):
    options = OPTIONS

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._key = location.required("key", "the key that holds the rules")
        self._channel = location.text("channel")
        self._client = redis_client(location)
        self._messages = self._client.pubsub()

    def read(self) -> bytes | None:
        try:
            document = cast(bytes | None, self._client.get(self._key))
        except (redis.AuthenticationError, redis.ResponseError) as error:
            raise SourceError(f"Redis answers: {error}") from None
        with suppress(redis.ResponseError):  # The login may be allowed the one key alone.
            if self._client.exists(number_key_of(self._key)):
                raise SourceError(
                    "a token server exports to this key, and an export leaves out part of what rules mean. "
                    "Give the export a key of its own"
                )
        return document

    def wait(self) -> None:
        if not self._channel:
            return super().wait()
        if not self._messages.subscribed:
            # Its confirmation is a message too, so a write since the last read is not missed.
            self._messages.subscribe(self._channel)
        # A message's text is not used: several kinds' keys may share one channel.
        deadline = time.monotonic() + self.interval
        while not self.stopped.is_set() and (left := deadline - time.monotonic()) > 0:
            if self._messages.get_message(timeout=min(left, 0.25)):
                while self._messages.get_message() and time.monotonic() < deadline:
                    pass
                break
        return None

    def disconnect(self) -> None:
        self._messages.reset()
        self._client.connection_pool.disconnect()
