"""The server, the library and the command share rules and quotas on each kind of Redis."""

import json
import logging
import re
import time
from urllib.parse import quote

import pytest
from redis import SSLConnection

from tests.deployment.layouts import MASTER, Instance, Sharded, Watched, make_certificate
from tests.support.documents import flow_rule, param_rule
from tests.support.programs import LOOPBACK, ROOT, free_port, wait_until
from tests.support.token_server import PATIENT, run_command
from tests.support.wire import Status, flow, param
from token_server import Limiter
from token_server.store.errors import AccessDenied, StoreError
from token_server.store.home import RedisHome
from token_server.store.redis_shelf import RedisShelf

PASSWORD = "hunter2-p@ss/w#rd"
QUOTED = quote(PASSWORD, safe="")
VALUES = [f"user-{number}" for number in range(40)]  # Enough to reach every shard.
RULES = {
    "flow": [flow_rule(1, 10, durationInSec=3600, onRedisFailure="deny")],
    "param-flow": [param_rule(2, 2, durationInSec=3600, onRedisFailure="deny")],
}


@pytest.fixture
def certificate(tmp_path):
    return make_certificate(tmp_path / "redis.pem")


@pytest.fixture
def use_everything(start_server, tmp_path, caplog):
    """Return a function that uses a URL as the server, the library and the command do."""

    def succeed(*arguments):
        result = run_command(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def use(url):
        caplog.set_level(logging.DEBUG)
        file = tmp_path / "rules.json"
        file.write_text(json.dumps(RULES))
        server = start_server("--redis", url, *PATIENT)
        client = server.connect("default")
        with Limiter(url, redis_timeout_ms=20_000) as limiter:
            printed = succeed("rules", "push", file, "--redis", url)
            wait_until(lambda: client.knows(1) and not limiter.acquire("rule-1", 11), what="the rules")

            assert client.admitted(flow(1), 4) == 4
            assert sum(bool(limiter.acquire("rule-1")) for _ in range(20)) == 6
            assert all(limiter.acquire("rule-2", args=[value]) for value in VALUES)
            assert [client.admitted(param(2, value), 3) for value in VALUES] == [1] * len(VALUES)

            console = f"http://{LOOPBACK}:{server.port_of('Console')}"
            printed += succeed("status", "--server", console, "--state-dir", server.state_dir)
            printed += succeed("reset", "rule-2", "--redis", url)
            assert client.param(2, "another", *VALUES[:8]).status is Status.OK
        assert server.stop() == 0
        assert not re.search("(WARNING|ERROR).*Redis", server.log)
        assert "hunter2" not in printed + server.banner + server.log + caplog.text + str(
            list(server.state_dir.rglob("*"))
        )

    return use


def add_least_user(server):
    _, name, *rights = (ROOT / "examples" / "redis.acl").read_text().replace("change-me", PASSWORD).split()
    server.client().execute_command("ACL", "SETUSER", name, *rights)
    return f"{name}:{QUOTED}"


def test_the_documented_least_user_is_refused_nothing(start_redis, use_everything):
    redis = start_redis(password="the administrator's")
    use_everything(f"redis://{add_least_user(redis)}@{LOOPBACK}:{redis.port}/3")
    assert redis.client().acl_log() == []


def test_the_least_user_may_run_every_command_of_every_script():
    scripts = "".join(path.read_text() for path in (ROOT / "lua").rglob("*.lua"))
    needed = {f"+{command.lower()}" for command in re.findall(r'call\("(\w+)"', scripts)}
    assert "+rename" in needed
    assert needed <= set((ROOT / "examples" / "redis.acl").read_text().split())


def test_a_unix_socket_with_a_password_and_a_prefix(start_redis, use_everything):
    redis = start_redis("--unixsocket", "redis.sock", password=PASSWORD)
    use_everything(f"unix://:{QUOTED}@{redis.directory}/redis.sock?prefix=shop")
    assert {key.split(b":")[0] for key in redis.client().scan_iter()} == {b"shop"}


def test_tls_with_a_client_certificate(certificate, use_everything):
    with Instance(certificate=certificate) as redis:
        redis.admin.config_set("tls-auth-clients", "yes")
        files = f"ssl_ca_certs={certificate}&ssl_certfile={certificate}"
        use_everything(f"rediss://{LOOPBACK}:{redis.public_port}?{files}")


def test_a_new_tls_connection_works_even_if_its_session_tickets_are_already_there(certificate, monkeypatch):
    def can_read_after_a_moment(connection, can_read=SSLConnection.can_read):
        time.sleep(0.05)
        return can_read(connection)

    monkeypatch.setattr(SSLConnection, "can_read", can_read_after_a_moment)
    with Instance(certificate=certificate) as redis:
        home = RedisHome(f"rediss://{LOOPBACK}:{redis.public_port}?ssl_ca_certs={certificate}", 20)
        assert home.client("key").ping()


def test_sentinel_with_tls_and_both_passwords(certificate, use_everything):
    with Watched(certificate=certificate, password="hunter2-data", login="hunter2-sentinel") as layout:
        away = f"{LOOPBACK}:{free_port()}"
        use_everything(layout.url.replace("@", f"@{away},").replace(MASTER, f"{MASTER}/2"))
        assert list(layout.master.admin.info("keyspace")) == ["db2"]


def test_a_cluster_with_tls_and_the_least_user(certificate, use_everything):
    with Sharded(certificate=certificate, password="administrator") as layout:
        for shard in layout.shards:
            login = add_least_user(shard)
        use_everything(layout.url.replace(":administrator@", f"{login}@{LOOPBACK}:{free_port()},"))
        for shard in layout.shards:
            assert shard.admin.keys("token-server:c1:*")
            assert shard.admin.acl_log() == []


def test_prefixes_keep_two_users_of_one_redis_apart(redis_server):
    urls = [f"{redis_server.url}?prefix={prefix}" for prefix in ("one", "two", "one")]
    admitted = []
    for url in urls:
        with Limiter(url, rules=RULES, redis_timeout_ms=20_000) as limiter:
            admitted.append(sum(bool(limiter.acquire("rule-1")) for _ in range(20)))
    assert admitted == [10, 10, 0]


def refusal_of(url, kind=AccessDenied):
    with pytest.raises(kind) as raised:
        RedisShelf(RedisHome(url, 20)).heads()
    assert "hunter2" not in str(raised.value)
    return str(raised.value)


def test_an_untrusted_certificate_stops_server_library_and_command(certificate):
    with Instance(certificate=certificate, password=PASSWORD) as redis:
        url = f"rediss://:{QUOTED}@{LOOPBACK}:{redis.public_port}"
        with pytest.raises(AccessDenied, match="is not trusted"):
            Limiter(url, redis_timeout_ms=20_000)
        for command in (["serve"], ["rules", "show"]):
            result = run_command(*command, "--redis", url)
            assert result.returncode == 1
            assert "ssl_ca_certs" in result.stderr
            assert "hunter2" not in result.stderr


def test_a_certificate_for_another_name_is_refused(tmp_path):
    certificate = make_certificate(tmp_path / "other.pem", "DNS:other.example")
    with Instance(certificate=certificate) as redis:
        assert "mismatch" in refusal_of(f"rediss://{LOOPBACK}:{redis.public_port}?ssl_ca_certs={certificate}")


def test_a_redis_that_echoes_the_password_does_not_get_it_into_an_error(start_redis):
    redis = start_redis("--rename-command", "AUTH", "")
    assert "unknown command" in refusal_of(redis.url.replace("//", f"//:{QUOTED}@"), StoreError)


def test_mistakes_about_sentinel_are_named():
    with Watched(password="hunter2-data", login="hunter2-sentinel") as layout:
        assert "sentinel_password" in refusal_of(layout.url.partition("?")[0])
        assert "user and password in the URL" in refusal_of(layout.url.replace("-data", "-wrong"))
        assert "No such master" in refusal_of(layout.url.replace(MASTER, "other"), StoreError)


def test_the_wrong_scheme_for_a_cluster_or_a_single_redis_is_named(redis_server):
    assert "cluster support disabled" in refusal_of(redis_server.url.replace(":", "+cluster:", 1), StoreError)
    with Sharded() as layout:
        for shard in layout.shards:
            assert "redis+cluster://" in refusal_of(shard.url)


def test_the_last_known_master_serves_while_every_sentinel_is_away():
    with Watched() as layout:
        home = RedisHome(layout.url, 20)
        master = home.address_of("key")
        layout.sentinels[0].kill()
        home.refresh()
        assert home.address_of("key") == master == (LOOPBACK, layout.master.port)


@pytest.mark.parametrize("order", [1, -1])
def test_a_sentinel_that_missed_the_failover_is_not_believed(order):
    with Watched(password="pw") as layout:
        layout.password = None  # So this one cannot reach the master, nor hear of its successor.
        layout.sentinels.append(layout.start_sentinel())
        layout.password = "pw"
        home = RedisHome(layout.url_of("sentinel", layout.sentinels[::order], f"/{MASTER}"), 20)
        home.refresh()

        layout.fail_over()
        home.refresh()
        assert home.address_of("key") == (LOOPBACK, layout.master.port)

        layout.sentinels[0].kill()
        home.refresh()
        assert home.address_of("key") == (LOOPBACK, layout.master.port)
