"""The sliding window's ring, against a plain list of what was charged to each bucket."""

import random
from collections import Counter

import pytest

from tests.engine.simulation import Store
from token_server.engine.batch import ANY_TIME, NEVER, PRIORITIZED

START_MS = 1_800_000_000_000
WIDTH_MS = 100
LIMIT = 20


class Model:
    def __init__(self, buckets):
        self.buckets = buckets
        self.charged = Counter()

    def free(self, newest):
        return LIMIT - sum(self.charged[each] for each in range(newest - self.buckets + 1, newest + 1))

    def room(self, current):
        borrowed = self.charged[current + 1]
        return min(self.free(current), self.free(current + 1)) if borrowed else self.free(current)

    def give_back(self, tokens, newest, oldest):
        for bucket in range(newest, oldest - 1, -1):
            taken = min(tokens, self.charged[bucket])
            self.charged[bucket] -= taken
            tokens -= taken

    def empty_at(self, now_ms):
        newest = max((bucket for bucket, tokens in self.charged.items() if tokens), default=0)
        return max(now_ms, (newest + self.buckets) * WIDTH_MS)


@pytest.mark.parametrize("buckets", [1, 2, 10, 37])
@pytest.mark.parametrize("seed", range(5))
def test_any_run_of_calls_debts_and_returns_agrees_with_the_model(seed, buckets):
    rng, store, model, now = random.Random(seed), Store(), Model(buckets), START_MS
    spec = (b"window", False, LIMIT, WIDTH_MS * buckets, buckets, 0, 0, 0, 0)
    refusals = 0

    def run(tokens, detail, adjustments):
        return store.run([(spec, "orders", tokens, detail)], adjustments, 0, now)[:4]

    for _ in range(1500):
        now += rng.choice([0, 1, 7, 40, 100, 230]) if rng.random() < 0.98 else WIDTH_MS * buckets + 50
        current, tokens, choice = now // WIDTH_MS, rng.randint(1, 22), rng.random()
        oldest, past = current - buckets + 1, now - rng.randrange(WIDTH_MS * (buckets + 2))
        if choice < 0.1:
            model.charged[past // WIDTH_MS] += tokens
            *_, empty_at = run(tokens, past, 1)
        elif choice < 0.2:
            model.give_back(tokens, past // WIDTH_MS, max(oldest, past // WIDTH_MS))
            *_, empty_at = run(-tokens, past, 1)
        elif choice < 0.25:
            model.give_back(tokens, current + 1, oldest)
            *_, empty_at = run(-tokens, ANY_TIME, 1)
        else:
            prioritized = choice < 0.4
            granted, room, time, empty_at = run(tokens, PRIORITIZED if prioritized else 1, 0)
            assert room == model.room(current)
            if tokens <= room or (prioritized and tokens <= model.free(current + 1)):
                bucket = current + (tokens > room)
                model.charged[bucket] += tokens
                assert (granted, time) == (1, max(now, bucket * WIDTH_MS))
            else:
                later = range(current + 1, current + buckets + 2)
                fits_at = next((each * WIDTH_MS for each in later if tokens <= model.free(each)), NEVER)
                assert (granted, time) == (0, fits_at)
                refusals += 1
        assert empty_at == model.empty_at(now)
    assert 100 < refusals < 1100
