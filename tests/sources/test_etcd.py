import uuid

import pytest

from tests.sources.contract import ServiceContract, url_of
from tests.sources.daemons import Etcd
from tests.sources.following import QUOTED_PASSWORD, document

pytestmark = pytest.mark.xdist_group("etcd")


@pytest.fixture(scope="module")
def etcd():
    with Etcd() as etcd:
        yield etcd


class Key:
    watches = True
    wrong_password = "authentication failed"

    def __init__(self, etcd):
        self._etcd, self.start, self.stop = etcd, etcd.start, etcd.stop
        self._key = f"/sentinel/{uuid.uuid4()}"
        self.url = f"etcd://root:{QUOTED_PASSWORD}@{etcd.address}?key={self._key}"

    def put(self, content):
        if content is None:
            return self._etcd.call("kv/deleterange", key=self._key)
        return self._etcd.call("kv/put", key=self._key, value=content)


@pytest.fixture
def home(etcd):
    return Key(etcd)


class TestEtcd(ServiceContract):
    pass


def test_a_missing_login_is_named(home, follow):
    follow(home.url.replace(f"root:{QUOTED_PASSWORD}@", "")).wait_for_error("put a login in the URL")


def test_a_compaction_and_a_lost_token_do_not_end_the_watch(etcd, home, follow):
    def compact_past_the_read(update):
        if not compacted:
            home.put(document(orders=2))
            compacted.append(home.put(document(orders=3))["header"]["revision"])
            etcd.call("kv/compaction", revision=compacted[0], physical=True)

    compacted = []
    following = follow(url_of(home), on_update=compact_past_the_read)
    home.put(document(orders=1))  # After the start, so that the hook runs between a read and its watch.
    following.wait_for(orders=3)
    etcd.call("auth/disable")
    etcd.call("auth/enable")
    for count in (4, 5):
        home.put(document(orders=count))
        following.wait_for(orders=count)
