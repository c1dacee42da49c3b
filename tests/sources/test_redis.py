import json
import subprocess

import pytest

from tests.sources.contract import ServiceContract
from tests.sources.following import PASSWORD, QUOTED_PASSWORD, counts_of, document
from tests.support.programs import LOOPBACK, free_port, require, wait_until
from token_server.rules.models import Kind


class Key:
    watches = True
    wrong_password = "invalid username-password"

    def __init__(self, server):
        self._client, self.start, self.stop = server.client(db=2), server.start, server.kill
        self.url = f"redis://:{QUOTED_PASSWORD}@127.0.0.1:{server.port}/2?key=rules&channel=shop"

    def put(self, content):
        change = self._client.pipeline()
        change.delete("rules") if content is None else change.set("rules", content)
        change.publish("shop", content or "").execute()


class TestRedis(ServiceContract):
    @pytest.fixture
    def home(self, start_redis):
        return Key(start_redis("--appendonly", "yes", password=PASSWORD))


def test_a_dashboards_entities_are_read_from_inside_a_json_string(redis_server, follow):
    bookkeeping = {
        "id": 3,
        "app": "shop",
        "ip": "10.0.0.1",
        "port": 8720,
        "gmtCreate": 1,
        "gmtModified": None,
    }
    entity = {**bookkeeping, "rule": {"resource": "orders", "paramIdx": 0, "count": 5.0}}
    redis_server.client().set("sentinel_rule_param_shop", json.dumps(json.dumps([entity])))
    following = follow(f"{redis_server.url}?key=sentinel_rule_param_shop&channel=shop")
    wait_until(lambda: counts_of(following.rules, Kind.PARAM_FLOW) == {"orders": 5})


def test_a_missed_message_is_caught_up_and_another_keys_message_is_not_taken(redis_server, follow):
    client = redis_server.client()
    client.set("rules", document(orders=1))
    following = follow(f"{redis_server.url}?key=rules&channel=shop&interval=0.2")
    wait_until(lambda: client.publish("shop", document(other=9)))
    following.wait_for_reads()
    client.set("rules", document(orders=2))
    following.wait_for(orders=2)
    assert len(following.updates) == 2


def test_a_key_of_another_type_is_named(redis_server, follow):
    redis_server.client().hset("rules", "a", "b")
    follow(f"{redis_server.url}?key=rules").wait_for_error("WRONGTYPE")


def test_a_frozen_redis_is_reported_and_then_followed_again(redis_server, follow, monkeypatch):
    monkeypatch.setattr("token_server.sources.redis_client.TIMEOUT", 1)
    redis_server.client().set("rules", document(orders=1))
    following = follow(f"{redis_server.url}?key=rules&channel=shop&interval=0.1")
    redis_server.freeze()
    following.wait_for_error("Timeout")
    redis_server.thaw()
    redis_server.client().set("rules", document(orders=2))
    following.wait_for(orders=2)


def test_the_master_is_found_through_a_sentinel(start_redis, follow, tmp_path):
    master, port = start_redis(password=PASSWORD), free_port()
    master.client().set("rules", document(orders=1))
    settings = tmp_path / "sentinel.conf"
    settings.write_text(
        f"bind {LOOPBACK}\nport {port}\nrequirepass other\nsentinel monitor main {LOOPBACK} {master.port} 1\n"
    )
    with subprocess.Popen(
        [require("redis-server"), settings, "--sentinel"], stdout=subprocess.DEVNULL
    ) as sentinel:
        try:
            options = "master=main&sentinelPassword=other&key=rules&channel=shop"
            follow(f"redis://:{QUOTED_PASSWORD}@{LOOPBACK}:{port}?{options}").wait_for(orders=1)
        finally:
            sentinel.kill()
