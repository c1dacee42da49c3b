"""Real Redis servers behind Sentinels, and as a Cluster, with or without TLS."""

import contextlib
import subprocess

import redis
from redis.crc import key_slot

from tests.support.programs import LOOPBACK, free_port, require, wait_until
from tests.support.redis_server import RedisServer

SLOTS = 16384
MASTER = "limits"


def make_certificate(path, name=f"IP:{LOOPBACK}"):
    """Write a self-signed certificate and its key to one file."""
    request = "req -x509 -nodes -newkey ec -pkeyopt group:P-256 -subj /CN=test -keyout -"
    command = [require("openssl"), *request.split(), "-addext", f"subjectAltName={name}"]
    path.write_bytes(subprocess.run(command, capture_output=True, check=True).stdout)
    return path


class Instance(RedisServer):
    """`public_port` is the one that it announces: a TLS port if it has a `certificate`."""

    def __init__(self, *config, certificate=None, password=None):
        tls_port = free_port()
        if certificate:
            for option in ("--tls-cert-file", "--tls-key-file", "--tls-ca-cert-file"):
                config += (option, certificate)
            config += ("--tls-port", tls_port, "--tls-auth-clients", "no")
            config += ("--tls-replication", "yes", "--tls-cluster", "yes")
        super().__init__(*config, password=password)
        self.public_port = tls_port if certificate else self.port
        self.admin = self.client()


class Sentinel(RedisServer):
    def __init__(self, settings, certificate=None, password=None):
        super().__init__(password=password)
        self.public_port = free_port() if certificate else self.port
        if certificate:
            settings += [f"tls-{kind}-file {certificate}" for kind in ("cert", "key", "ca-cert")]
            settings += [f"tls-port {self.public_port}", "tls-auth-clients no", "tls-replication yes"]
        settings += [f"requirepass {password}"] if password else []
        (self.directory / "sentinel.conf").write_text("\n".join(settings))
        self.admin = self.client()

    def start(self):
        command = [self._program, "sentinel.conf", "--sentinel", "--bind", LOOPBACK, "--port", str(self.port)]
        with (self.directory / "redis.log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.directory, stdout=log, stderr=log)
        wait_until(lambda: self._answers(self.admin), what="the Sentinel to start")
        return self


class Layout(contextlib.ExitStack):
    def __init__(self, certificate, password):
        super().__init__()
        self.certificate, self.password = certificate, password

    def __enter__(self):
        try:
            self.build()
        except BaseException:
            self.close()
            raise
        return self

    def start_instance(self, *config):
        config += ("--repl-diskless-sync-delay", 0)
        config += ("--masterauth", self.password) if self.password else ()
        return self.enter_context(Instance(*config, certificate=self.certificate, password=self.password))

    def url_of(self, layout, servers, path="", **options):
        hosts = ",".join(f"{LOOPBACK}:{server.public_port}" for server in servers)
        options["ssl_ca_certs"] = self.certificate
        query = "&".join(f"{name}={value}" for name, value in options.items() if value)
        login = f":{self.password}@" if self.password else ""
        return f"redis{'s' if self.certificate else ''}+{layout}://{login}{hosts}{path}?{query}"


class Watched(Layout):
    """A master, its replica and their Sentinels."""

    def __init__(self, sentinels=1, down_after_ms=60_000, certificate=None, password=None, login=None):
        super().__init__(certificate, password)
        self._count, self._down_after_ms, self._login = sentinels, down_after_ms, login

    def build(self):
        self.master = self.start_instance()
        self.replica = self.start_instance("--replicaof", LOOPBACK, self.master.public_port)
        wait_until(lambda: self.replica.admin.info()["master_link_status"] == "up", what="the replica")
        self.sentinels = [self.start_sentinel() for _ in range(self._count)]
        self.url = self.url_of("sentinel", self.sentinels, f"/{MASTER}", sentinel_password=self._login)

    def start_sentinel(self):
        settings = [
            f"sentinel monitor {MASTER} {LOOPBACK} {self.master.public_port} {self._count // 2 + 1}",
            f"sentinel down-after-milliseconds {MASTER} {self._down_after_ms}",
            f"sentinel failover-timeout {MASTER} 5000",
            *([f"sentinel auth-pass {MASTER} {self.password}"] if self.password else []),
        ]
        return self.enter_context(Sentinel(settings, self.certificate, self._login))

    def fail_over(self):
        """Promote the replica, and return once the first Sentinel names it. The master is left running."""

        def accepted():
            with contextlib.suppress(redis.ResponseError):  # It has not yet met the replica.
                return self.sentinels[0].admin.execute_command("SENTINEL", "FAILOVER", MASTER)

        wait_until(accepted, what="a failover to start")
        self.wait_for_promotion()

    def wait_for_promotion(self):
        question = ("SENTINEL", "GET-MASTER-ADDR-BY-NAME", MASTER)
        ask = self.sentinels[0].admin.execute_command
        wait_until(lambda: int(ask(*question)[1]) == self.replica.public_port, 60, what="the promotion")
        self.master, self.replica = self.replica, self.master


class Sharded(Layout):
    """Three masters, each with a third of the slots."""

    def __init__(self, *config, certificate=None, password=None):
        super().__init__(certificate, password)
        self._config = config

    def build(self):
        self.shards = [self.start_member() for _ in range(3)]
        for number, shard in enumerate(self.shards):
            slots = range(number * SLOTS // 3, (number + 1) * SLOTS // 3)
            shard.admin.execute_command("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
            shard.admin.execute_command("CLUSTER", "ADDSLOTS", *slots)
        for number, shard in enumerate(self.shards):
            for other in self.shards[:number]:
                self.introduce(shard, other)
        self.wait_until_well()
        self.url = self.url_of("cluster", self.shards[:2])

    def start_member(self):
        # Redis 6 can only take its own port plus 10,000 for the cluster's gossip.
        version = subprocess.run([require("redis-server"), "--version"], capture_output=True).stdout
        gossip = () if b"v=6." in version else ("--cluster-port", free_port())
        settings = ("--cluster-enabled", "yes", "--cluster-require-full-coverage", "no")
        return self.start_instance(*settings, *gossip, *self._config)

    def introduce(self, member, other):
        gossip_port = other.admin.config_get("cluster-port").values()
        member.admin.execute_command("CLUSTER", "MEET", LOOPBACK, other.public_port, *gossip_port)

    def add_replica(self, master):
        replica, master_id = self.start_member(), master.admin.execute_command("CLUSTER", "MYID")
        for shard in self.shards:
            self.introduce(replica, shard)
        wait_until(lambda: master_id in replica.admin.execute_command("CLUSTER", "NODES"))
        replica.admin.execute_command("CLUSTER", "REPLICATE", master_id)
        wait_until(lambda: replica.admin.info()["master_link_status"] == "up", what="the replica")
        for shard in self.shards:
            wait_until(lambda shard=shard: b"slave" in shard.admin.execute_command("CLUSTER", "NODES"))
        return replica

    def wait_until_well(self):
        def is_well(shard):
            state = shard.admin.execute_command("CLUSTER", "INFO")
            return b"cluster_state:ok" in state and b"cluster_slots_ok:16384" in state

        wait_until(lambda: all(map(is_well, self.shards)), what="the cluster to form")

    def owner_of(self, key):
        slot, asked = key_slot(key.encode()), next(shard for shard in self.shards if shard.process)
        rows = asked.admin.execute_command("CLUSTER", "SLOTS")
        port = next(row[2][1] for row in rows if row[0] <= slot <= row[1])
        return next(shard for shard in self.shards if port in (shard.port, shard.public_port))

    @contextlib.contextmanager
    def moving(self, key):
        """Move a key's slot to the next shard, as `redis-cli` does. Inside, half of its keys have gone."""
        slot, source = key_slot(key.encode()), self.owner_of(key)
        target = self.shards[(self.shards.index(source) + 1) % len(self.shards)]
        source_id, target_id = (each.admin.execute_command("CLUSTER", "MYID") for each in (source, target))

        def migrate(count):
            keys = source.admin.execute_command("CLUSTER", "GETKEYSINSLOT", slot, count)
            return keys and source.admin.migrate(LOOPBACK, target.port, keys, 0, 30_000)

        target.admin.execute_command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.admin.execute_command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        migrate(source.admin.execute_command("CLUSTER", "COUNTKEYSINSLOT", slot) // 2)
        yield
        while migrate(100):
            pass
        for shard in dict.fromkeys([target, source, *self.shards]):
            shard.admin.execute_command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
