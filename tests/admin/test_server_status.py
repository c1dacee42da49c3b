from tests.support.documents import flow_rule
from tests.support.programs import free_port
from token_server.admin.server_status import sentinel_clients
from token_server.server.connection import NO_SESSION
from token_server.server.sentinel import SentinelSession


class ClosedOnceSeen:
    """A connection that the pump closes just after another thread's first look at it."""

    peer = "127.0.0.1"

    def __init__(self):
        self._session = object.__new__(SentinelSession)
        self._session.namespaces = {"shop"}

    @property
    def session(self):
        session, self._session = self._session, NO_SESSION
        return session


def test_a_client_may_leave_while_it_is_being_counted():
    connection = ClosedOnceSeen()
    assert sentinel_clients([connection]) == [("shop", "127.0.0.1", 1)]
    assert sentinel_clients([connection]) == []


def test_a_server_shows_another_servers_source_and_failing_export(redis_server, start_api):
    api = start_api("--redis", redis_server.url)
    nowhere = f"redis://127.0.0.1:{free_port()}?key=rules&channel=news"
    start_api("--redis", redis_server.url, "--export", nowhere, rules={"flow": [flow_rule(1, 5)]})
    reply = api.wait_for("/v1/sources", lambda reply: any(each["error"] for each in reply["sources"]))
    shown = [(each["export"], each["ok"], each["kinds"]) for each in reply["sources"]]
    assert shown == [(False, True, ["flow"]), (True, False, ["flow"])]
