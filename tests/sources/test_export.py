import json
import logging

import pytest

from tests.support.documents import flow_rule
from tests.support.programs import wait_until
from token_server.rules.reader import read_data
from token_server.sources.errors import SourceError
from token_server.sources.export import Export, open_exports


@pytest.fixture
def make_export(redis_server, monkeypatch):
    monkeypatch.setattr("token_server.sources.export.CHECK_INTERVAL", 0.05)
    exports = []

    def make(options=""):
        exports.append(Export(f"{redis_server.url}?key=rules&channel=shop{options}", "shop"))
        return exports[-1]

    yield make
    for export in exports:
        export.close()


def version(count, *others):
    return read_data({"flow": [flow_rule(7, count), *others]}, source="test")


def wait_for_counts(redis_server, *counts):
    client = redis_server.client()
    wait_until(lambda: client.get("rules") and counts_in(client.get("rules")) == counts)


def counts_in(document):
    return tuple(rule["count"] for rule in json.loads(document))


def wait_for_checks(redis_server, checks=10):
    client = redis_server.client()

    def watches():
        return client.info("commandstats").get("cmdstat_watch", {"calls": 0})["calls"]

    enough = watches() + checks
    wait_until(lambda: watches() >= enough)


def test_key_and_channel_get_the_same_text_in_one_transaction(redis_server, make_export):
    with redis_server.client().monitor() as monitor:
        make_export().offer("shop", 1, version(5))
        commands = []
        while "EXEC" not in commands:
            commands.append(monitor.next_command()["command"])
    text = redis_server.client().get("rules").decode()
    assert commands[commands.index("MULTI") :][-3:] == [f"SET rules {text}", f"PUBLISH shop {text}", "EXEC"]
    assert counts_in(text) == (5,)


def test_several_servers_publish_a_version_once_and_an_older_one_never_after(redis_server, make_export):
    messages = redis_server.client().pubsub()
    messages.subscribe("shop")
    assert messages.get_message(timeout=30)["type"] == "subscribe"
    exports = [make_export() for _ in range(3)]
    for number in range(1, 30):
        for lag, export in enumerate(exports):
            export.offer("shop", number - lag // 2, version(number - lag // 2))
    wait_for_counts(redis_server, 29)
    wait_for_checks(redis_server)
    published = [counts_in(message["data"]) for message in iter(messages.get_message, None)]
    assert published == sorted(set(published))
    assert published[-1] == (29,)


def test_a_store_that_counts_from_one_again_is_exported_in_the_end(redis_server, make_export, monkeypatch):
    monkeypatch.setattr("token_server.sources.export.NUMBER_TTL", 1)
    (old := make_export()).offer("shop", 50, version(50))
    wait_for_counts(redis_server, 50)
    old.close()
    make_export().offer("shop", 1, version(1))
    wait_for_counts(redis_server, 1)


def test_an_outage_is_reported_once_and_an_emptied_redis_is_refilled(redis_server, make_export, caplog):
    redis_server.kill()
    (export := make_export()).offer("shop", 1, version(5))
    wait_until(lambda: export.problem)
    export.offer("shop", 2, version(6))
    redis_server.start()
    wait_for_counts(redis_server, 6)
    redis_server.client().flushall()
    wait_for_counts(redis_server, 6)
    assert [record.levelno for record in caplog.records] == [logging.WARNING]


def test_only_one_kind_of_one_namespace_is_exported(redis_server, make_export):
    export = make_export("&kind=degrade&namespace=web")
    export.offer("web", 1, version(5))
    breakers = read_data({"degrade": [{"resource": "r", "count": 9, "timeWindow": 1}]}, source="test")
    export.offer("shop", 2, breakers)
    wait_for_checks(redis_server, 3)
    assert redis_server.client().get("rules") == b"[]"
    export.offer("web", 2, breakers)
    wait_for_counts(redis_server, 9)


def test_a_rule_that_is_left_out_is_named_once(redis_server, make_export, caplog):
    export = make_export()
    for number in (1, 2):
        export.offer("shop", number, version(number, {"resource": "no\nid", "count": 1}))
        wait_for_counts(redis_server, number)
    (warning,) = caplog.messages
    assert r"leaves out the rule for no\nid" in warning


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("rules.json", "only to a URL"),
        ("redis://h?key=k", "channel="),
        ("redis://h?key=k&x=1", "unknown option"),
    ],
)
def test_a_bad_url_is_refused(url, words):
    with pytest.raises(SourceError, match=words):
        Export(url, "shop")


@pytest.mark.parametrize(
    ("sources", "others", "words"),
    [
        (["rules.json", "redis://localhost:{}/0?key=rules"], [], "also a source"),
        ([], ["redis://127.0.0.1:{}?key=rules&channel=other&kind=degrade"], "also another export's"),
    ],
)
def test_a_key_with_another_use_is_refused(redis_server, sources, others, words):
    sources, others = ([url.format(redis_server.port) for url in urls] for urls in (sources, others))
    with pytest.raises(SourceError, match=words):
        open_exports([*others, f"{redis_server.url}?key=rules&channel=shop"], sources, "shop")


def test_another_key_or_database_is_free(redis_server):
    sources = [f"{redis_server.url}/1?key=rules", f"{redis_server.url}?key=dashboard"]
    (export,) = open_exports([f"{redis_server.url}?key=rules&channel=shop"], sources, "shop")
    export.offer("shop", 1, version(5))
    wait_for_counts(redis_server, 5)
    export.close()


def test_another_servers_export_is_not_read_as_a_source(redis_server, make_export, follow):
    make_export().offer("shop", 1, version(5, flow_rule(8, 1000, period="day")))
    wait_for_counts(redis_server, 5, 1000)
    following = follow(f"{redis_server.url}?key=rules")
    following.wait_for_error("exports to this key")
    assert following.updates == []
