"""What a node can tell of a store's clock from its replies. Times are in seconds."""

import math

TRUST_SECONDS = 0.1  # No longer than a lease lasts, as the store's clock may be set meanwhile.
MAX_DRIFT = 0.0002  # In that time: twice what two clocks reach that NTP slews apart.


class StoreClock:
    __slots__ = ("_ceiling", "_ceiling_until", "offset")

    def __init__(self, offset: float) -> None:
        self.offset = offset  # The best estimate of the store's clock minus the node's.
        self._ceiling = self._ceiling_until = -math.inf  # The most that it can be, by a quick trip of late.

    def learn(self, sent_at: float, reading: float, now: float) -> float:
        """The store took `reading` between `sent_at` and `now`. Return the earliest that this can have been.

        That is later than `sent_at` if the call is known to have queued on its way.
        """
        lowest, highest = reading - now, reading - sent_at
        if not lowest <= self.offset <= highest:
            self.offset = min(max(self.offset, lowest), highest)
        if now < self._ceiling_until and lowest <= self._ceiling < highest:
            return reading - self._ceiling
        self._ceiling, self._ceiling_until = highest + MAX_DRIFT, now + TRUST_SECONDS
        return sent_at
