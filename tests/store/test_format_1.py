"""Bytes stored in format 1 must open in every release. Never edit them to make a test pass."""

import json

import msgpack
import pytest

from tests.support.documents import flow_rule, param_rule
from tests.support.token_server import PATIENT, run_command
from tests.support.wire import flow
from token_server import Limiter
from token_server.store.disk_shelf import shelf_directory
from token_server.store.home import RedisHome

RECORD = bytes.fromhex(
    "89a6666f726d617401a96e616d657370616365a473686f70a66e756d62657201a6646967657374b436323636393266356665"
    "39336631316663666662a474696d65cb41dacefe30b6c2f8a6617574686f72a26369a76d657373616765a56669727374a673"
    "6f75726365aa72756c65732e6a736f6ea7736f757263657381aa72756c65732e6a736f6e82a4666c6f77b433386333313337"
    "62323164383563623863313134aa706172616d2d666c6f77b43930303761373532306337646130666534303366"
)
BODY = bytes.fromhex(
    "789cc591bd4e024110c78f18634227ef416dad24242490281e5a0fbb73771bf7762ffbc181a589bd3e83de79812052d91268"
    "d547b0f6017c00f74e120bed6d2733ff8fdf5cdd075ca6b7efde7ea1504bab08e6ca726c1e64445a61ea59a880626d41a430"
    "4af2238c60c4a4f266845b6d50f524c5cda3147da44cb78171ab30e39200cf750454a6eb82b39899c32479a01880e5265318"
    "e2789d27a898a4abc2b0182fa5c0bb81df9a6f655b52042cbccecb741dba3737918b17494efd4982b5e700381f02b9f065b7"
    "b43a8f5094de9ba79409e7d9114e6204bca75f773e661ae28463abaa33a75681615274c42992b7c6cb8e5768e346184ebc99"
    "c2a0bfa5b05aa4a0e241725c8574bbf5650ce3138b1699087d17d989d73ea70928889b5b888d1f881a4191e81be2eebf425c"
    "1555c60e1d7b7fb49f0eadd2a682e3fd6ee82dabdb76f905837197697333757f48cf805bd4eb2fc1f3f64d"
)
VERSION_FILE = b"\x92\xc4\xc3" + RECORD + b"\xc5\x01\x57" + BODY
VERSION_PATH = "standalone/rules/shop-8d9001d32c/1.version"

INDEX_KEY, VERSIONS_KEY = "token-server:{rules}:index", "token-server:{rules}:versions:shop"
INDEX = {"format": "1", "revision": "1", "head:shop": "1:626692f5fe93f11fcffb"}

# The version allows 10 of flowId 7, and 5 for each value of "search", in ten years.
FLOW_KEY = "token-server:c1:{wk}:shop:81fb53e7aa6677849c4e"
VALUES_KEY = "token-server:c1:{ss}:shop:c708034a6fced8797159"
FIELD_OF_U = bytes.fromhex("32bde79a08a6a6c9039c4c71")
# A window's state after its time: nothing borrowed, the sum, the current bucket's place, and the buckets.
FOUR_USED = bytes.fromhex("0004060301")
TWO_USED = bytes.fromhex("00020502")


@pytest.fixture
def stored(redis_server):
    client = redis_server.client()
    client.hset(INDEX_KEY, mapping=INDEX)
    client.hset(VERSIONS_KEY, mapping={"1": RECORD, "1:body": BODY})
    return client


@pytest.fixture
def state_dir(tmp_path):
    file = tmp_path / "state" / VERSION_PATH
    file.parent.mkdir(parents=True)
    file.write_bytes(VERSION_FILE)
    return tmp_path / "state"


@pytest.fixture(params=["redis", "directory"])
def rules_command(request, redis_server, stored, state_dir):
    place = ("--redis", redis_server.url) if request.param == "redis" else ("--state-dir", state_dir)
    return lambda *arguments: run_command("rules", *arguments, "--namespace", "shop", *place)


def test_a_version_opens_whole(rules_command):
    rules = json.loads(rules_command("show", "--json").stdout)
    [version] = json.loads(rules_command("history", "--json").stdout)

    assert {
        kind: [(rule["resource"], rule["count"], rule["durationInSec"]) for rule in of_kind]
        for kind, of_kind in rules.items()
    } == {"flow": [("rule-7", 10, 315_360_000)], "param-flow": [("search", 5, 315_360_000)]}
    assert (
        version.items()
        >= {
            "version": 1,
            "time": "2027-01-04T19:53:38+00:00",
            "author": "ci",
            "message": "first",
            "source": "rules.json",
        }.items()
    )


def test_a_server_starts_from_a_version_file(state_dir, start_server):
    assert start_server(state_dir=state_dir).connect().admitted(flow(7), 30) == 10


@pytest.mark.parametrize("generation", ["", ":older"])
def test_counters_keep_their_usage(stored, redis_server, start_server, generation):
    now_ms = stored.time()[0] * 1000
    stamp, ends, never = map(msgpack.packb, (now_ms, now_ms + 3_600_000, 0))
    stored.hset(FLOW_KEY, mapping={"~": stamp + ends + never, "": stamp + FOUR_USED})
    stored.hset(VALUES_KEY, "~", stamp + ends + (ends if generation else never))
    stored.hset(VALUES_KEY + generation, FIELD_OF_U, stamp + TWO_USED)

    assert start_server("--redis", redis_server.url, *PATIENT).connect().admitted(flow(7), 30) == 6
    with Limiter(redis_server.url, namespace="shop", redis_timeout_ms=20_000) as limiter:
        assert sum(limiter.acquire("search", args=("u",)).allowed for _ in range(9)) == 3


def test_a_redis_keeps_its_place_in_the_state_directory(tmp_path):
    for url in ("redis://localhost", "redis://user:secret@localhost:6379/0"):
        directory = shelf_directory(tmp_path, RedisHome(url, patience=1).identity)
        assert directory == tmp_path / "redis-localhost_6379_0_token-server-4cd28122f6"


def test_a_later_format_is_refused_and_left_as_it_is(rules_command, stored, state_dir, tmp_path):
    later_file = VERSION_FILE.replace(b"format\x01", b"format\x7f")
    (state_dir / VERSION_PATH).write_bytes(later_file)
    stored.hset(INDEX_KEY, "format", 127)
    document = tmp_path / "rules.json"
    document.write_text(json.dumps({"flow": [flow_rule(1, 1)], "param-flow": [param_rule(2, 1)]}))

    refused = rules_command("push", document)

    assert refused.returncode != 0
    assert "format 127" in refused.stderr
    assert [file.read_bytes() for file in (state_dir / VERSION_PATH).parent.iterdir()] == [later_file]
    assert stored.hgetall(VERSIONS_KEY) == {b"1": RECORD, b"1:body": BODY}
