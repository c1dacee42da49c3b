import logging

import pytest

from tests.sources.following import Following


@pytest.fixture
def follow(caplog):
    """Return a function that starts a feed over its arguments."""
    caplog.set_level(logging.DEBUG)
    started = []

    def follow(*locations, **options):
        started.append(Following(locations, caplog, **options))
        started[-1].feed.start()
        return started[-1]

    yield follow
    for following in started:
        following.feed.close()
