"""The two places that store rule versions."""

import contextlib

import pytest

from token_server.store.disk_shelf import DiskShelf
from token_server.store.home import RedisHome
from token_server.store.redis_shelf import RedisShelf


@pytest.fixture
def redis_shelf(redis_server):
    with contextlib.closing(RedisHome(redis_server.url, patience=30)) as home:
        yield RedisShelf(home)


@pytest.fixture
def disk_shelf(tmp_path):
    return DiskShelf(tmp_path / "store")


@pytest.fixture(params=["redis_shelf", "disk_shelf"])
def shelf(request):
    return request.getfixturevalue(request.param)
