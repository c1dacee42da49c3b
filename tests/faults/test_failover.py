"""Redis Sentinel's failovers, and a Redis Cluster that loses a shard or moves slots."""

import contextlib
import time

import pytest

from tests.deployment.layouts import MASTER, Sharded, Watched
from tests.faults import form
from tests.faults.fleet import Fleet
from tests.faults.history import QUOTA, admitted
from tests.faults.proxy import Proxy
from tests.support.documents import flow_rule
from tests.support.programs import LOOPBACK, free_port, wait_until
from tests.support.token_server import PATIENT
from tests.support.wire import flow
from token_server.engine.table import SHARDS
from token_server.store.errors import StoreError
from token_server.store.home import RedisHome
from token_server.store.redis_shelf import RedisShelf


def is_exact(events):
    return not any(event.degraded for event in events)


def is_alone(events):
    return all(event.degraded for event in events)


def is_whole(values):
    """Whether enough values in a row were exact for every shard to be likely among them."""
    return len(values) >= 12 and all(map(is_exact, values[-12:]))


def test_the_master_is_killed_and_sentinels_promote_its_replica():
    with Watched(sentinels=3, down_after_ms=2000) as layout, Fleet(layout.url) as fleet:
        for sentinel in layout.sentinels:
            wait_until(lambda sentinel=sentinel: _knows_everyone(sentinel), what="the Sentinels to meet")
        with fleet.under_load("master killed, replica promoted") as run:
            with run.losing_usage():
                layout.master.kill()
            run.hold(degraded=True, briefly=True)
            layout.wait_for_promotion()
            run.recovered()


def _knows_everyone(sentinel):
    master = sentinel.admin.info("sentinel")["master0"]
    return (master["slaves"], master["sentinels"]) == (1, 3)


def test_the_old_master_is_left_although_it_still_takes_writes():
    with Watched() as layout, Fleet(layout.url) as fleet:
        old = layout.master.admin
        with fleet.under_load("failover, old master still reachable") as run:
            # Sentinel would soon demote it, and the errors that follow would hide a node that had not moved.
            old.execute_command("ACL", "SETUSER", "default", "-slaveof", "-replicaof", "-multi")

            def is_left():
                before = old.info("commandstats")["cmdstat_evalsha"]["calls"]
                run.until(bool, "a value", briefly=True)
                return old.info("commandstats")["cmdstat_evalsha"]["calls"] == before

            with run.losing_usage():  # There are two masters until every node has moved.
                layout.fail_over()
                promoted_at = time.time()
                wait_until(is_left, form.RECOVERY_SECONDS, what="every node to leave the old master")
            form.report(f"every node had left the old master within {time.time() - promoted_at:.2f} s")
        assert old.role()[0] == b"master"


def test_a_failover_is_found_as_soon_as_the_sentinels_can_be_reached_again(monkeypatch):
    monkeypatch.setattr("token_server.store.topology.REST_SECONDS", 3600)
    with Watched() as layout, Proxy(layout.sentinels[0].port) as network:
        home = RedisHome(f"redis+sentinel://{LOOPBACK}:{network.port}/{MASTER}", 0.3)

        def knows_the_master():
            with contextlib.suppress(StoreError), home.errors():
                home.refresh()
                return home.address_of("key") == (LOOPBACK, layout.master.port)

        wait_until(knows_the_master)
        network.cut = True
        layout.fail_over()
        assert not knows_the_master()
        network.mend()
        wait_until(knows_the_master, 10)


def test_one_address_is_moved_to_a_new_master_and_the_old_one_keeps_its_connections(
    start_redis, start_server
):
    """This is how a managed Redis fails over behind a DNS name, and any Redis behind a balancer."""
    old, new = start_redis(), start_redis()
    with Proxy(old.port) as address:
        rules = {"flow": [flow_rule(1, 10, durationInSec=3600, onRedisFailure="deny")]}
        client = start_server("--redis", address.url, *PATIENT, rules=rules).connect()
        wait_until(lambda: client.admitted(flow(1), 1))

        address.target_port = new.port
        demoted = old.client()
        demoted.replicaof(LOOPBACK, free_port())

        shelf = RedisShelf(RedisHome(new.url, 30))
        wait_until(lambda: shelf.history("default"), 20, what="the rules to reach the new master")
        wait_until(lambda: client.admitted(flow(1), 1))

        def scripts_run():
            return demoted.info("commandstats").get("cmdstat_evalsha")

        def is_left():
            before = scripts_run()
            time.sleep(1.5)  # Three heartbeats.
            return scripts_run() == before

        wait_until(is_left, 20, what="the server to leave the old master")


@pytest.fixture(scope="module")
def cluster():
    with Sharded("--cluster-node-timeout", 3000, "--appendonly", "yes") as layout:
        yield layout


@pytest.fixture(scope="module")
def fleet(cluster):
    with Fleet(cluster.url, timeouts_ms=form.PATIENT_TIMEOUTS_MS) as fleet:
        yield fleet


@pytest.mark.parametrize("victim", ["counters only", "the rules too"])
def test_a_killed_shard_sends_only_its_own_counters_to_fallback(cluster, fleet, victim):
    holder = cluster.owner_of(fleet.home.keys.index)
    shard = (
        holder if victim == "the rules too" else next(each for each in cluster.shards if each is not holder)
    )
    with fleet.under_load(f"a Cluster shard killed, holding {victim}") as run:
        shard.kill()
        try:
            killed_at = time.time()
            run.until(lambda values: any(map(is_alone, values)), "a value on the dead shard")
            run.until(lambda values: sum(map(is_exact, values)) >= 2, "values on the other shards")
        finally:
            back_at = time.time()
            shard.start()
            cluster.wait_until_well()
        run.recovered()
        run.until(is_whole, "every shard")

    values = [
        each for each in run.history.by_value.values() if killed_at < each[0].sent < each[-1].sent < back_at
    ]
    assert all(admitted(events) <= QUOTA for events in values)
    mixed = [events for events in values if not is_exact(events) and not is_alone(events)]
    assert len(mixed) <= form.LONG * len(values) / 10  # On 15 ms, a well shard is late now and then.


def test_slots_are_moved_under_load(cluster, fleet):
    with fleet.under_load("Cluster slots moved") as run:
        keys = [fleet.home.keys.index, *map(fleet.home.keys.shard, range(SHARDS))]
        for key in keys:
            with cluster.moving(key):
                run.until(bool, "a value", briefly=True)
        run.recovered()
        run.until(is_whole, "every shard")


def test_a_hung_shard_is_replaced_by_its_replica():
    with Sharded("--cluster-node-timeout", 2000) as cluster, Fleet(cluster.url) as fleet:
        master = cluster.owner_of(fleet.home.keys.index)
        replica = cluster.add_replica(master)
        with fleet.under_load("a Cluster shard frozen, replica promoted") as run:
            with run.losing_usage():
                master.freeze()
            run.until(lambda values: any(map(is_alone, values)), "a value on the hung shard", briefly=True)
            wait_until(lambda: replica.admin.role()[0] == b"master", 60, what="the promotion")
            run.recovered()
            run.until(is_whole, "every shard")
            master.kill()  # The checks would wait for it longer than the nodes do.
