import re
import subprocess

import pytest
import yaml
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tests.http.helpers import breaker
from tests.support.documents import flow_rule, param_rule
from tests.support.programs import ROOT, require
from tests.support.wire import flow, param
from token_server import Limiter
from token_server.integrations.prometheus import LimiterCollector

HOUR = {"durationInSec": 3600}
AWKWARD = 'a "b" \\ c\nd 订单'
ALERTS = ROOT / "examples" / "alerts.yml"


def value(text, name, **labels):
    (found,) = (
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"token_server_{name}" and labels.items() <= sample.labels.items()
    )
    return found


def promtool(*arguments, **options):
    finished = subprocess.run([require("promtool"), *arguments], capture_output=True, text=True, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def test_a_server_counts_by_rule_and_takes_no_label_from_its_callers(redis_server, start_api):
    flows = [flow_rule(1, 3, **HOUR) | {"resource": AWKWARD}, flow_rule(2, 1, shadow=True, **HOUR)]
    api = start_api(
        "--redis", redis_server.url, rules={"flow": flows, "param-flow": [param_rule(3, 1, **HOUR)]}
    )
    client = api.server.connect("default")
    client.ping("from-a-caller")
    assert [client.admitted(each, 10) for each in (flow(1), flow(2), param(3, "from-a-caller"))] == [3, 10, 1]
    client.flow(987654)

    text = api.get("/metrics").text
    promtool("check", "metrics", input=text)
    assert value(text, "decisions_total", resource=AWKWARD, outcome="admitted") == 3
    assert value(text, "decisions_total", resource=AWKWARD, outcome="refused") == 7
    assert value(text, "decisions_total", resource="rule-2", outcome="shadow_refused") == 9
    gauges = ("rules_version", "rules", "connections", "clients", "unknown_flow_ids", "fallback")
    assert [value(text, name) for name in gauges] == [1, 3, 1, 1, 1, 0]
    calls = value(text, "redis_latency_seconds_count")
    assert calls == value(text, "redis_latency_seconds_bucket", le="+Inf") > 0
    assert not re.search(r"\{.*(from-a-caller|987654).*\}", text)
    for name in set(re.findall(r"token_server_\w+", ALERTS.read_text())):
        assert re.search(rf"^(# TYPE )?{name}\b", text, re.MULTILINE), name


def test_a_programs_registry_collects_its_limiters():
    each_user = {"resource": "user/.*", "regex": True, "count": 1, **HOUR}
    rules = {"flow": [each_user], "degrade": [breaker("pay", 1, 600)]}
    with Limiter(namespace="shop", rules=rules) as shop, Limiter(namespace="bank") as bank:
        registry = CollectorRegistry()
        registry.register(LimiterCollector(shop, bank))
        for resource in ("user/ada", "user/ada", "user/bob", "unruled"):
            shop.acquire(resource)
        with pytest.raises(KeyError), shop.entry("pay"):
            raise KeyError
        text = generate_latest(registry).decode()
        with pytest.raises(ValueError, match="one namespace"):
            LimiterCollector(shop, shop)

    promtool("check", "metrics", input=text)
    assert value(text, "decisions_total", resource="user/.*", outcome="admitted") == 2
    assert value(text, "decisions_total", resource="user/.*", outcome="refused") == 1
    assert (value(text, "breakers_open", resource="pay"), value(text, "rules", namespace="bank")) == (1, 0)
    assert not re.search("ada|bob|unruled", text)


DECISIONS = 'decisions_total{namespace="shop", resource="orders", outcome="%s"}'
TROUBLES = {
    "TokenServerInFallback": {"fallback": "1x30"},
    "TokenServerRedisTimeouts": {"redis_timeouts_total": "0+60x30"},
    "TokenServerRedisErrors": {"redis_errors_total": "0+60x30"},
    "TokenServerRedisSlow": {
        'redis_latency_seconds_bucket{le="0.005"}': "0+10x30",
        'redis_latency_seconds_bucket{le="0.025"}': "0+100x30",
        'redis_latency_seconds_bucket{le="+Inf"}': "0+100x30",
    },
    "TokenServerRuleVersionsDiffer": {
        'rules_version{namespace="shop", instance="a"}': "1x30",
        'rules_version{namespace="shop", instance="b"}': "2x30",
    },
    "TokenServerSourceFailing": {"source_up": "0x30"},
    "TokenServerUnknownFlowIds": {"unknown_flow_ids": "1x30"},
    "TokenServerRefusingMuch": {DECISIONS % "admitted": "0+600x30", DECISIONS % "refused": "0+600x30"},
    "TokenServerBreakerOpen": {"breakers_open": "1x30"},
}


def test_each_example_alert_fires_on_its_trouble_and_no_other(tmp_path):
    (group,) = yaml.safe_load(ALERTS.read_text())["groups"]
    assert {rule["alert"] for rule in group["rules"]} == set(TROUBLES)
    cases = [
        {
            "input_series": [
                {"series": f"token_server_{name}", "values": each} for name, each in series.items()
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "25m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}],
                }
            ],
        }
        for alert, series in TROUBLES.items()
    ]
    file = tmp_path / "cases.yml"
    file.write_text(
        yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": [{"interval": "1m"} | each for each in cases]})
    )
    promtool("test", "rules", file)
