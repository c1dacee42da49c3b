"""Real databases and configuration stores, each on a free loopback port in a directory of its own."""

import base64
import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import httpx
import psutil
import psycopg
import pymysql

from tests.sources.following import PASSWORD, QUOTED_PASSWORD
from tests.support.programs import LOOPBACK, free_port, require, wait_until


class Daemon:
    """Use it in a `with` block. `start()` after `stop()` keeps the port and the data."""

    stop_signal = signal.SIGKILL

    def __init__(self):
        self.port = free_port()
        self.address = f"{LOOPBACK}:{self.port}"
        self.process = None
        # Databases refuse to run as root.
        self.user = pwd.getpwnam("nobody").pw_uid if os.geteuid() == 0 else None

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix=f"{type(self).__name__.lower()}-"))
        try:
            os.chown(self.directory, self.user or -1, -1)
            self.prepare()
            self.start()
            self.configure()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def prepare(self):
        pass

    def configure(self):
        pass

    def spawn(self, *command):
        with (self.directory / "log").open("a") as log:
            return subprocess.Popen(
                command, cwd=self.directory, user=self.user, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def run(self, *command):
        assert self.spawn(*command).wait() == 0, (self.directory / "log").read_text()

    def start(self):
        self.process = self.spawn(*self.command())
        wait_until(self._is_up, 120, what=f"{type(self).__name__} to start", interval=0.1)

    def _is_up(self):
        assert self.process.poll() is None, (self.directory / "log").read_text()
        try:
            return self.answers()
        except OSError, httpx.HTTPError, psycopg.OperationalError, pymysql.OperationalError:
            return False

    def stop(self):
        if self.process and self.process.poll() is None:
            children = psutil.Process(self.process.pid).children()
            self.process.send_signal(self.stop_signal)
            self.process.wait()
            psutil.wait_procs(children, 30)
            self.process = None


class Postgres(Daemon):
    stop_signal = signal.SIGINT

    def __init__(self):
        require("pg_ctlcluster")
        self._programs = max(glob.glob("/usr/lib/postgresql/*/bin/initdb")).removesuffix("initdb")
        super().__init__()

    def prepare(self):
        (self.directory / "password").write_text(PASSWORD)
        (self.directory / "password").chmod(0o644)
        login = ["--username=admin", "--pwfile=password", "--auth=scram-sha-256"]
        self.run(self._programs + "initdb", "--no-sync", "--no-locale", "--encoding=UTF8", *login, "data")

    def command(self):
        listen = ["-h", LOOPBACK, "-p", str(self.port), "-k", ""]
        return [self._programs + "postgres", "-D", "data", "-F", *listen]

    def answers(self):
        return self.sql("SELECT 1")

    def connect(self, database="postgres", **options):
        login = {"user": "admin", "password": PASSWORD}
        return psycopg.connect(host=LOOPBACK, port=self.port, dbname=database, **login, **options)

    def sql(self, statement, *parameters, database="postgres"):
        with self.connect(database, autocommit=True) as connection:
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    @property
    def url(self):
        return f"postgresql://admin:{QUOTED_PASSWORD}@{self.address}/postgres"


class Mariadb(Daemon):
    SMALL = ("--innodb-log-file-size=4M", "--innodb-buffer-pool-size=16M")

    def __init__(self):
        self._program = require("mariadbd")
        super().__init__()

    def prepare(self):
        options = ["--skip-test-db", "--auth-root-authentication-method=normal", *self.SMALL]
        self.run("mariadb-install-db", "--no-defaults", self._data(), *options)

    def _data(self):
        return f"--datadir={self.directory}/data"

    def command(self):
        listen = [f"--bind-address={LOOPBACK}", f"--port={self.port}", f"--socket={self.directory}/socket"]
        return [self._program, "--no-defaults", self._data(), "--skip-name-resolve", *listen, *self.SMALL]

    def answers(self):
        return self.sql("SELECT 1", database=None)

    def configure(self):
        self.sql("CREATE DATABASE shop CHARACTER SET utf8mb4", database=None)
        self.sql("GRANT SELECT ON shop.* TO reader@%s IDENTIFIED BY %s", LOOPBACK, PASSWORD)

    def sql(self, statement, *parameters, database="shop"):
        path = str(self.directory / "socket")
        with pymysql.connect(unix_socket=path, user="root", database=database, autocommit=True) as connection:
            cursor = connection.cursor()
            cursor.execute(statement, parameters or None)
            return cursor.fetchall()

    @property
    def url(self):
        return f"mysql://reader:{QUOTED_PASSWORD}@{self.address}/shop"


class Etcd(Daemon):
    def __init__(self):
        self._program = require("etcd")
        self._peer = f"http://{LOOPBACK}:{free_port()}"
        super().__init__()

    def command(self):
        return [
            *("env", "ETCD_UNSUPPORTED_ARCH=arm64", self._program, "--data-dir=data", "--bcrypt-cost=4"),
            f"--listen-client-urls=http://{self.address}",
            f"--advertise-client-urls=http://{self.address}",
            f"--listen-peer-urls={self._peer}",
            f"--initial-advertise-peer-urls={self._peer}",
            f"--initial-cluster=default={self._peer}",
        ]

    def answers(self):
        return httpx.get(f"http://{self.address}/health").is_success

    def configure(self):
        self.call("auth/user/add", name="root", password=PASSWORD)
        self.call("auth/role/add", name="root")
        self.call("auth/user/grant", user="root", role="root")
        self.call("auth/enable")

    def call(self, method, **body):
        fields = {"key", "value"} & set(body)
        body |= {field: base64.b64encode(body[field].encode()).decode() for field in fields}
        with httpx.Client(base_url=f"http://{self.address}/v3/", timeout=60) as client:
            login = client.post("auth/authenticate", json={"name": "root", "password": PASSWORD})
            headers = {"Authorization": login.json()["token"]} if login.is_success else {}
            return client.post(method, json=body, headers=headers).raise_for_status().json()


class Zookeeper(Daemon):
    def __init__(self):
        self._jar = require("/usr/share/java/zookeeper.jar")
        self._java = require("java")
        super().__init__()

    def prepare(self):
        settings = f"dataDir=data\nclientPortAddress={LOOPBACK}\nclientPort={self.port}\nforceSync=no\n"
        (self.directory / "zoo.cfg").write_text(settings + "admin.enableServer=false\n")
        (self.directory / "zoo.cfg").chmod(0o644)

    def command(self):
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        return [self._java, "-Xmx128m", "-XX:TieredStopAtLevel=1", "-cp", self._jar, main, "./zoo.cfg"]

    def answers(self):
        with socket.create_connection((LOOPBACK, self.port), 1) as connection:
            connection.sendall(b"srvr")
            return b"Mode: standalone" in connection.makefile("rb").read()
