"""Keep Python's garbage collector from walking the whole heap again and again while many rules are built."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# Enough for the most rules that a document may hold, yet finite: a child forked in mid-load keeps it.
DEFERRED = 1009


@contextmanager
def full_collections_deferred() -> Iterator[None]:
    """Young objects are collected as ever. A threshold that the program sets meanwhile is left alone."""
    young, middle, old = gc.get_threshold()
    if old >= DEFERRED:
        yield
        return
    gc.set_threshold(young, middle, DEFERRED)
    try:
        yield
    finally:
        young, middle, now = gc.get_threshold()
        if now == DEFERRED:
            gc.set_threshold(young, middle, old)
