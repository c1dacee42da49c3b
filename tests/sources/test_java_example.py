"""examples/java, on the real Sentinel jars, fed by the export."""

import contextlib
import json
import shutil
import subprocess

import httpx
import pytest

from tests.support.documents import flow_rule
from tests.support.programs import LOOPBACK, ROOT, free_port, require, wait_until
from tests.support.token_server import PATIENT, run_command
from tests.support.wire import Status
from token_server.rules.reader import read_data
from token_server.sources.export import Export

pytestmark = [pytest.mark.xdist_group("java-example"), pytest.mark.timeout(600)]

EXAMPLE = ROOT / "examples" / "java"
EXPORT = "?key=shop-flow-rules&channel=shop-flow&kind=flow"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    require("javac")
    copy = shutil.copytree(EXAMPLE, tmp_path_factory.mktemp("example") / "java")
    build = subprocess.run([require("mvn"), "-B", "-q"], cwd=copy, capture_output=True, text=True)
    assert build.returncode == 0, build.stdout + build.stderr
    return copy


@pytest.fixture
def start_shop(built, redis_server, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(token_port):
            port = free_port()
            settings = {"port": port, "redis.port": redis_server.port, "token.port": token_port}
            settings |= {"token.timeout": 3000, "user.home": tmp_path, "csp.sentinel.log.dir": tmp_path}
            options = [f"-D{name}={value}" for name, value in settings.items()]
            command = ["java", *options, "-cp", "target/classes:target/dependency/*", "example.Shop"]
            process = stack.enter_context(
                subprocess.Popen(command, cwd=built, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(process.kill)
            assert any(line.startswith("Listening") for line in process.stdout)
            return stack.enter_context(httpx.Client(base_url=f"http://{LOOPBACK}:{port}", timeout=60))

        yield start


def wait_for_rules(shop, *resources):
    wait_until(
        lambda: shop.get("/rules").text == f"[{', '.join(resources)}]\n", what=f"rules for {resources}"
    )


def test_the_example_gets_a_pushed_rule_is_limited_and_outlives_the_server(
    redis_server, start_server, start_shop, tmp_path
):
    def push(path):
        done = run_command("rules", "push", path, "--redis", redis_server.url, "--namespace", "shop")
        assert done.returncode == 0, done.stderr

    store = ("--redis", redis_server.url, "--namespace", "shop")
    server = start_server(*store, "--export", redis_server.url + EXPORT, *PATIENT)
    shop = start_shop(server.port)

    # A client never checks this rule by itself, so a refusal shows that it has connected.
    closed = tmp_path / "closed.json"
    closed.write_text(json.dumps([flow_rule(9, 0, resource="orders", period="day")]))
    push(closed)
    wait_until(lambda: shop.get("/orders").status_code == 429, 60)

    push(EXAMPLE / "rules.yaml")
    wait_for_rules(shop, "orders", "search")
    assert [shop.get("/orders").status_code for _ in range(9)] == [200] * 9
    wire = server.connect()
    assert [wire.flow(1).status for _ in range(2)] == [Status.OK, Status.BLOCKED]
    wait_until(lambda: shop.get("/orders").status_code == 429)  # The client can lose a reply, and admit.

    server.stop()
    assert {shop.get("/orders").status_code for _ in range(30)} == {200}  # Not 10 a second.
    wait_until(lambda: shop.get("/search").status_code == 200)
    wait_until(lambda: shop.get("/search").status_code == 429, interval=0)


def test_a_stock_client_loads_every_rule_that_is_exported(redis_server, start_shop):
    local = {"count": 10, "clusterMode": False}
    kept = [
        # As written, the first would lose the whole document.
        flow_rule(2**60, 0.2, resource="a", controlBehavior=2),
        flow_rule(2, 10, resource="b", shadow=True, cluster={"windowIntervalMs": 5000}),
        flow_rule(3, 10, resource="c", strategy=1, refResource="a"),
        {"resource": "d.*", "regex": True, "grade": 0, "controlBehavior": 2, **local},
        {"resource": "e", "controlBehavior": 3, "durationInSec": 2, **local},
    ]
    left_out = [{"resource": "no-flow-id", "count": 1}, {"resource": "daily", "period": "day", **local}]
    with contextlib.closing(Export(redis_server.url + EXPORT, "shop")) as export:
        export.offer("shop", 1, read_data({"flow": kept + left_out}, source="test"))
        wait_until(lambda: redis_server.client().exists("shop-flow-rules"))
        wait_for_rules(start_shop(free_port()), "a", "b", "c", "d.*", "e")
