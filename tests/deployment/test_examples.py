"""The compose file, the image's health check, `make cluster`, and the Kubernetes example."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest
import yaml

from tests.support.programs import ROOT, free_port, require, wait_until
from tests.support.token_server import run_command
from tests.support.wire import Status, WireClient

ANY_PORTS = ["--port", "0", "--http-port", "0", "--admin-port", "0"]


def compose_config(directory, settings):
    (directory / ".env").write_text(settings)
    command = [require("docker-compose"), "--env-file", directory / ".env", "config"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_the_compose_file_is_valid_and_publishes_only_to_this_machine(tmp_path):
    result = compose_config(tmp_path, "TOKEN_SERVER_ADMIN_TOKEN=chosen")
    assert result.returncode == 0, result.stderr
    services = yaml.safe_load(result.stdout)["services"]
    published = [str(port) for service in services.values() for port in service.get("ports", [])]
    assert len(published) == 3
    assert all("127.0.0.1" in port for port in published)


def test_the_compose_file_has_no_admin_token_of_its_own(tmp_path):
    result = compose_config(tmp_path, "")
    assert result.returncode != 0
    assert "TOKEN_SERVER_ADMIN_TOKEN" in result.stderr


def test_commands_run_in_a_server_s_container_use_its_redis():
    services = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]
    for name in ("server-1", "server-2"):
        host = re.fullmatch(r"redis://(\w+):6379", services[name]["environment"]["TOKEN_SERVER_REDIS"])[1]
        assert services[host]["command"][0] == "redis-server"


def test_the_image_s_health_check_passes_only_while_the_server_runs(start_server):
    instructions = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    _, *arguments = json.loads(re.search(r"^HEALTHCHECK .* CMD (.+)", instructions, re.MULTILINE)[1])
    server = start_server("--admin-port", port := free_port())

    def check():
        env = os.environ | {"TOKEN_SERVER_ADMIN_PORT": str(port)}
        return subprocess.run([sys.executable, *arguments], env=env, capture_output=True).returncode

    assert check() == 0
    server.kill()
    assert check() == 1


@pytest.fixture
def cluster(tmp_path):
    """Run what `make cluster` runs. Give its process, and its banner by label."""
    require("haproxy")
    env = os.environ | {"TOKEN_SERVER_NAMESPACE": "the-user-s-own"}  # It must not reach the demo.
    banner = tmp_path / "banner"
    with banner.open("w") as output:
        script = subprocess.Popen(
            [sys.executable, ROOT / "scripts" / "cluster.py", *ANY_PORTS], env=env, stdout=output
        )
    try:
        wait_until(lambda: "Try" in banner.read_text() or script.poll() is not None, 120)
        assert script.poll() is None
        yield script, dict(re.findall(r"^  (.+?)  +(.+)$", banner.read_text(), re.MULTILINE))
    finally:
        script.terminate()
        script.wait()


def test_the_cluster_serves_through_one_address_outlives_a_server_and_cleans_up(cluster):
    script, banner = cluster
    processes = {
        name: psutil.Process(int(pid)) for name, pid in map(str.split, banner["Processes"].split(","))
    }
    assert list(processes) == ["redis", "server-1", "server-2", "haproxy", "traffic"]
    listening = [each for process in processes.values() for each in process.net_connections("tcp")]
    assert {each.laddr.ip for each in listening} == {"127.0.0.1"}

    def demo_traffic_is_counted():
        return (
            " 0 of" not in (shown := run_command("usage", "orders", "--redis", banner["Redis"]).stdout)
            and shown
        )

    wait_until(demo_traffic_is_counted)
    console, token = banner["Console"].split("/#token=")
    rules = f"{console}/v1/namespaces/default/rules"
    assert httpx.get(rules, timeout=30).status_code == 401
    assert "orders" in httpx.get(rules, headers={"Authorization": f"Bearer {token}"}, timeout=30).text

    def both_protocols_answer():
        with contextlib.suppress(OSError, httpx.TransportError):
            url = f"{banner['HTTP decisions']}/v1/namespaces/default/acquire"
            over_http = httpx.post(url, json={"resource": "login", "args": ["test"], "count": 4}, timeout=30)
            with WireClient(int(banner["Sentinel clients"].split(":")[1])) as client:
                return (over_http.status_code, client.param(3, "test", count=4).status) == (
                    429,
                    Status.BLOCKED,
                )

    wait_until(both_protocols_answer)
    processes["server-1"].kill()
    wait_until(both_protocols_answer)

    script.send_signal(signal.SIGINT)
    assert script.wait(60) == 0
    assert not any(process.is_running() for process in processes.values())
    assert not Path(banner["Logs"]).exists()


def test_the_kubernetes_example_starts_a_server_that_passes_its_probes(redis_server, start_server, tmp_path):
    objects = {
        each["kind"]: each for each in yaml.safe_load_all((ROOT / "examples/kubernetes.yaml").read_text())
    }
    (container,) = objects["StatefulSet"]["spec"]["template"]["spec"]["containers"]
    for name, text in objects["ConfigMap"]["data"].items():
        (tmp_path / name).write_text(text)
    mount = next(each["mountPath"] for each in container["volumeMounts"] if each["name"] == "rules")
    command, *arguments = (word.replace(mount, str(tmp_path)) for word in container["args"])
    secret = {"redis": redis_server.url, "admin-token": "a-token-of-the-test-s-own"}
    env = {each["name"]: secret[each["valueFrom"]["secretKeyRef"]["key"]] for each in container["env"]}

    server = start_server(*arguments, env=env)

    assert command == "serve"
    assert server.connect().knows(1)
    assert redis_server.url in server.banner
    for probe in ("readinessProbe", "livenessProbe"):
        url = f"http://127.0.0.1:{server.port_of('Console')}{container[probe]['httpGet']['path']}"
        assert httpx.get(url, timeout=30).status_code == 200
