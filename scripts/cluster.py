"""Run the services of docker-compose.yml as local processes, on loopback, until Ctrl-C."""

import argparse
import contextlib
import http.client
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import yaml

ROOT = Path(__file__).resolve().parents[1]
HOST = "127.0.0.1"
PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
PORT_OPTIONS = {"SENTINEL": "--port", "HTTP": "--http-port", "ADMIN": "--admin-port"}
START_SECONDS, STOP_SECONDS = 60, 10


class Cluster(contextlib.ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="token-server-cluster-")))

    def start(self, name: str, *overrides: object, **env: str) -> None:
        """Run a service's command. Of two values for an option, the later one counts."""
        service = self._services[name]
        entrypoint = service.get("entrypoint", ["token-server"] if "build" in service else [])
        program, *arguments = [*entrypoint, *service.get("command", []), *map(str, overrides)]
        if (path := shutil.which(program, path=PATH)) is None:
            sys.exit(f"cluster: {program} is missing; install it first")
        # As in a container: the user's own settings could send the demo's rules to a real Redis.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("TOKEN_SERVER_")}
        with (self.scratch / f"{name}.log").open("w") as log:
            self._processes[name] = self.enter_context(
                _running([path, *arguments], inherited | env, log.fileno())
            )

    def wait_for(self, what: str, is_ready: Callable[[], object]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            for name in self.ended():
                sys.exit(f"cluster: {name} stopped:\n{(self.scratch / f'{name}.log').read_text()}")
            with contextlib.suppress(OSError, http.client.HTTPException):
                if is_ready():
                    return
            time.sleep(0.05)
        sys.exit(f"cluster: {what} did not start within {START_SECONDS} s")

    def ended(self) -> list[str]:
        return [name for name, process in self._processes.items() if process.poll() is not None]

    def process_ids(self) -> str:
        return ", ".join(f"{name} {process.pid}" for name, process in self._processes.items())


@contextlib.contextmanager
def _running(command: list[str], env: dict[str, str], log: int) -> Iterator[subprocess.Popen[bytes]]:
    # In a session of its own, so that Ctrl-C reaches only this script, which stops Redis last.
    process = subprocess.Popen(
        command, cwd=ROOT, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
    )
    try:
        yield process
    finally:
        process.terminate()
        process.send_signal(signal.SIGCONT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(STOP_SECONDS)
        process.kill()
        process.wait()


def claim(cluster: Cluster, port: int = 0) -> int:
    """Bind a port without listening: the program that is given it still can, and no other is handed it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        holder.bind((HOST, port))
    except OSError as error:
        sys.exit(f"cluster: cannot use port {port} ({error.strerror}); see --help for choosing another")
    number: int = holder.getsockname()[1]
    if sys.platform == "linux":
        cluster.enter_context(holder)
    else:
        holder.close()  # Elsewhere, holding it would keep that program out too.
    return number


def is_listening(port: int) -> bool:
    socket.create_connection((HOST, port)).close()
    return True


def is_ready(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", "/readyz")
        return connection.getresponse().status == 200


def bring_up(cluster: Cluster, wanted: dict[str, int]) -> str:
    """Start every service, and return the words that say where they are."""
    public = {kind: claim(cluster, port) for kind, port in wanted.items()}
    redis_port, token = claim(cluster), secrets.token_urlsafe(24)
    redis_url = f"redis://{HOST}:{redis_port}"
    cluster.start("redis", "--bind", HOST, "--port", redis_port, "--dir", cluster.scratch)
    cluster.wait_for("Redis", lambda: is_listening(redis_port))

    addresses = {f"{kind}_BIND": f"{HOST}:{port}" for kind, port in public.items()}
    admin_ports = []
    for number in (1, 2):
        name, ports = f"server-{number}", {kind: claim(cluster) for kind in PORT_OPTIONS}
        options = [word for kind, port in ports.items() for word in (PORT_OPTIONS[kind], port)]
        options += ["--host", HOST, "--redis", redis_url, "--state-dir", str(cluster.scratch / name)]
        cluster.start(name, *options, TOKEN_SERVER_ADMIN_TOKEN=token)
        addresses |= {f"{kind}_{number}": f"{HOST}:{port}" for kind, port in ports.items()}
        admin_ports.append(ports["ADMIN"])
    cluster.wait_for("the servers", lambda: all(map(is_ready, admin_ports)))

    cluster.start("haproxy", **addresses)
    cluster.wait_for("HAProxy", lambda: is_ready(public["ADMIN"]))
    cluster.start("traffic", DECISIONS_URL=f"http://{addresses['HTTP_BIND']}")
    lines = {
        "Sentinel clients": addresses["SENTINEL_BIND"],
        "HTTP decisions": f"http://{addresses['HTTP_BIND']}",
        "Console": f"http://{addresses['ADMIN_BIND']}/#token={token}",
        "Redis": redis_url,
        "Logs": str(cluster.scratch),
        "Processes": cluster.process_ids(),
        "Try": "kill one of them and watch the console. Ctrl-C stops the rest, and deletes their data",
    }
    return "\n".join(["The cluster is ready", *(f"  {label:<18}{text}" for label, text in lines.items())])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for port, (kind, option) in enumerate(PORT_OPTIONS.items(), 18730):
        parser.add_argument(option, dest=kind, type=int, default=port, metavar="N", help="0 takes a free one")
    wanted = vars(parser.parse_args())
    stop_signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def stop(*_: object) -> None:
        for each in stop_signals:
            signal.signal(each, signal.SIG_IGN)  # A second Ctrl-C must not cut the cleaning up short.
        sys.exit(0)

    for each in stop_signals:
        signal.signal(each, stop)
    with Cluster() as cluster:
        print(bring_up(cluster, wanted), flush=True)
        while True:
            signal.pause()


if __name__ == "__main__":
    main()
