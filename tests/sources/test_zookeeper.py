import contextlib
import uuid

import pytest
from kazoo.client import KazooClient
from kazoo.security import make_digest_acl

from tests.sources.contract import ServiceContract
from tests.sources.daemons import Zookeeper
from tests.sources.following import PASSWORD, QUOTED_PASSWORD
from token_server.sources.zookeeper import SILENT

pytestmark = pytest.mark.xdist_group("zookeeper")


@pytest.fixture(scope="module")
def zookeeper():
    with Zookeeper() as zookeeper:
        yield zookeeper


class Node:
    watches = True
    wrong_password = "refuses to let this login read"

    def __init__(self, zookeeper):
        self._address, self.start, self.stop = zookeeper.address, zookeeper.start, zookeeper.stop
        self._path = f"/{uuid.uuid4()}"
        self.url = f"zookeeper://me:{QUOTED_PASSWORD}@{zookeeper.address}{self._path}"

    def put(self, content):
        client = KazooClient(self._address, auth_data=[("digest", f"me:{PASSWORD}")], logger=SILENT)
        client.start(60)
        with contextlib.closing(client), contextlib.ExitStack() as stack:
            stack.callback(client.stop)
            if content is None:
                client.delete(self._path)
            elif client.exists(self._path):
                client.set(self._path, content.encode())
            else:
                client.create(self._path, content.encode(), [make_digest_acl("me", PASSWORD, all=True)])


class TestZookeeper(ServiceContract):
    @pytest.fixture
    def home(self, zookeeper):
        return Node(zookeeper)
