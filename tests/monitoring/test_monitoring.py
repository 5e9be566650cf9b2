"""The monitors, the alerts and the dashboard, against what the services really serve and the real Prometheus."""

import json
import re
import subprocess
from contextlib import contextmanager
from unittest.mock import MagicMock

import httpx
import pytest
import yaml

from fissile.base.metrics import parse
from fissile.model.names import QUEUE_TRIGGER_UID
from fissile.services.logs import logger
from fissile_pulumi.monitoring import alerts, dashboard
from tests.harness import install
from tests.harness.shell import ROOT, run
from tests.pulumi.declared import of_config
from tests.support.brokers import Redis, free_ports
from tests.support.waiting import wait_for
from tools.reference import metrics as reference

RULES = alerts.rule_file(5)
ALERTS = {rule["alert"]: rule for group in RULES["groups"] for rule in group["rules"]}

FUNCTION = 'function_namespace="team",function_name="shop"'
TRIGGER = 'trigger_namespace="team",trigger_name="shop"'
POD = 'job="fissile",namespace="team",pod="shop"'
# A value a minute.
ZERO, ONE, RISING, FAST, ONCE = "0+0x60", "1+0x60", "0+1x60", "0+100x60", "0+0x3 1+0x60"


def calls(code):
    return f'fission_function_calls_total{{{FUNCTION},code="{code}"}}'


def starts(errors, successes):
    return {
        f"fission_function_cold_start_errors_total{{{FUNCTION}}}": errors,
        f"fission_function_cold_starts_total{{{FUNCTION}}}": successes,
    }


def outcomes(metric, **values):
    return {f'fissile_{metric}_total{{{TRIGGER},outcome="{outcome}"}}': value for outcome, value in values.items()}


def canary(status):
    return {f'fissile_canary_weight{{canary_namespace="team",canary_name="shop",status="{status}"}}': ZERO}


# By alert: series on which it fires after half an hour, and then series on which it must not.
SITUATIONS = {
    "FissileDown": [{f"up{{{POD}}}": ZERO}, {f"up{{{POD}}}": ZERO, 'up{job="fissile",pod="other"}': ONE}],
    "FissileServiceDown": [{f"up{{{POD}}}": ZERO}, {f"up{{{POD}}}": ONE, 'up{job="other"}': ZERO}],
    "FissileStorageFailing": [
        {f'fissile_storage_requests_total{{{POD},code="{code}"}}': RISING} for code in (507, 404)
    ],
    "FissileLogsLost": [{f"fissile_logger_dropped_bytes_total{{{POD}}}": each} for each in (RISING, ONCE)],
    "FissileDatabaseDown": [{f"fissile_database_up{{{POD}}}": each} for each in (ZERO, ONE)],
    "FissileAsyncBacklog": [{f"fission_async_oldest_age_seconds{{{FUNCTION}}}": each} for each in ("1900+60x60", ONE)],
    "FissileDeadLetters": [{f"fission_async_dlq_total{{{FUNCTION}}}": "_x10 1+0x50"}, {}],
    "FissileFunctionFailing": [
        {calls(502): RISING, calls(200): RISING},
        {calls(502): RISING, calls(200): FAST},
        {calls(404): FAST},
    ],
    "FissileFunctionFull": [{calls(429): RISING}, {calls(429): ONCE, calls(200): RISING}],
    "FissileFunctionCannotStart": [starts(RISING, ONE), starts(RISING, RISING), starts(ONCE, ONE)],
    "FissileTimerFailing": [
        outcomes("timer_calls", failed=ONCE, delivered=ONE),
        outcomes("timer_calls", failed=ONCE, delivered=RISING),
    ],
    "FissileTimerSkipping": [{f'fissile_timer_skipped_total{{{TRIGGER},reason="overlap"}}': "_x10 1+0x50"}, {}],
    "FissileWatchSkipping": [
        {f'fissile_kubewatcher_skipped_total{{{TRIGGER},reason="{reason}"}}': RISING} for reason in ("failed", "merged")
    ],
    "FissileWatchRetrying": [{f"fissile_kubewatcher_retrying{{{TRIGGER}}}": each} for each in (ONE, ZERO)],
    "FissileQueueDisconnected": [{f"fissile_queue_connected{{{TRIGGER}}}": each} for each in (ZERO, ONE)],
    "FissileQueueFailing": [
        outcomes("queue_messages", error_topic=RISING),
        outcomes("queue_messages", error_topic=ONCE, succeeded=FAST),
    ],
    "FissileCanaryRolledBack": [canary("failed"), canary("succeeded")],
}


def metrics_in(query):
    """What is left once selectors, ranges, groupings, functions and operators are gone."""
    bare = re.sub(r"\{[^}]*\}|\[[^]]*\]|by \([^)]*\)|offset \w+|\w+\(", " ", query)
    return set(re.findall(r"[a-z]\w*", bare)) - {"sum", "max", "count", "or", "unless"}


def test_every_metric_that_a_query_names_is_served(node):
    with node.api.open("GET", "/metrics") as reply:
        page = reply.read().decode() + logger._metrics(MagicMock(), MagicMock(), MagicMock())
    families = re.findall(r"^# TYPE (\w+) (\w+)", page, re.M)
    served = {"up", *(f"{name}_bucket" if type_ == "histogram" else name for name, type_ in families)}
    queries = [*(rule["expr"] for rule in ALERTS.values()), *(panel.query for panel in dashboard.PANELS)]
    assert all(map(metrics_in, queries))
    assert set().union(*map(metrics_in, queries)) - served == set()


def test_the_reference_lists_every_metric_that_a_node_serves(node):
    node.call("/no-such-route")
    with node.api.open("GET", "/metrics") as reply:
        page = reply.read().decode()
    listed = {metric.name: metric for metrics in reference.declared().values() for metric in metrics}
    served = re.findall(r"^# HELP (\w+) (.*)\n# TYPE \1 (\w+)$", page, re.M)
    assert len(served) == page.count("# TYPE") > 20
    assert {(name, type_, help_) for name, help_, type_ in served} <= {metric[:3] for metric in listed.values()}
    for name, labels, _ in parse(page, ""):
        metric = listed.get(name) or listed[re.sub("_(bucket|sum|count)$", "", name)]
        assert labels.keys() - {"le"} == set(metric.labels), name


def test_the_page_lists_each_alert_and_each_has_its_situations():
    listed = re.findall(r"^\| `(Fissile\w+)` \|.*\| (\w+) \|$", (ROOT / "docs/operate/monitoring.md").read_text(), re.M)
    assert dict(listed) == {name: rule["for"] for name, rule in ALERTS.items()}
    assert SITUATIONS.keys() == ALERTS.keys()


@pytest.mark.parametrize("kind", ["PodMonitor", "ServiceMonitor"])
def test_a_monitor_selects_every_pod_that_has_metrics(kind):
    wanted = {"monitor": kind, "alerts": True, "dashboard": True, "failingPercent": 20, "labels": {"release": "mine"}}
    declared = of_config(layout="split", logs={"enabled": True}, monitoring=wanted)
    spec = declared.one(kind, "fissile")["spec"]
    (endpoint,) = spec.get("endpoints") or spec["podMetricsEndpoints"]
    ours = [one for one in declared.all("Deployment", "DaemonSet") if one["metadata"]["name"] != "influxdb"]
    assert len({one["metadata"]["namespace"] for one in ours}) == 2
    for workload in ours:
        namespace, pod = workload["metadata"]["namespace"], workload["spec"]["template"]
        selector = spec["selector"]["matchLabels"]
        if kind == "ServiceMonitor":
            service = declared.one("Service", "fissile-metrics", namespace)
            assert selector.items() <= service["metadata"]["labels"].items()
            selector = service["spec"]["selector"]
        assert namespace in spec["namespaceSelector"]["matchNames"]
        assert selector.items() <= pod["metadata"]["labels"].items()
        assert endpoint["port"] in [port.get("name") for port in pod["spec"]["containers"][0]["ports"]]
    consumers = declared.one("PodMonitor", "fissile-consumers")["spec"]["selector"]
    assert consumers["matchExpressions"][0]["key"] == QUEUE_TRIGGER_UID
    rules = declared.one("PrometheusRule", "fissile")
    assert (rules["spec"], rules["metadata"]["labels"]["release"]) == (alerts.rule_file(20), "mine")
    assert json.loads(declared.one("ConfigMap", "fissile-dashboard")["data"]["fissile.json"]) == dashboard.model()


@pytest.mark.full
@pytest.mark.timeout(600)
@pytest.mark.long
def test_promtool_takes_the_rules_and_each_fires_only_when_it_should(tmp_path):
    install.require("promtool")
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(RULES))
    assert f"SUCCESS: {len(ALERTS)} rules found" in run("promtool", "check", "rules", tmp_path / "rules.yaml")
    tests = []
    for name, situations in SITUATIONS.items():
        # Each label that its words use must outlive its query.
        used = re.findall(r"\$labels\.(\w+)", json.dumps(ALERTS[name]["annotations"]))
        labelled = "".join(f',{label}=~"team|shop"' for label in dict.fromkeys(used))
        for series in situations:
            fires = series is situations[0]
            query = f'count(ALERTS{{alertname="{name}",alertstate="firing"{labelled if fires else ""}}})'
            expected = {"expr": query, "eval_time": "30m", "exp_samples": [{"labels": "{}", "value": 1}] * fires}
            given = [{"series": one, "values": values} for one, values in series.items()]
            tests.append({"interval": "1m", "input_series": given, "promql_expr_test": [expected]})
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": ["rules.yaml"], "tests": tests}))
    assert "SUCCESS" in run("promtool", "test", "rules", tmp_path / "tests.yaml")


@contextmanager
def prometheus(folder, target, token):
    install.require("prometheus")
    job = {"job_name": alerts.JOB, "scrape_interval": "1s", "static_configs": [{"targets": [target]}]}
    job["static_configs"][0]["labels"] = {"pod": "node"}
    job["authorization"] = {"credentials_file": str(token)}
    (folder / "prometheus.yml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    address = f"127.0.0.1:{free_ports(1)[0]}"

    def ask(query):
        try:
            reply = httpx.get(f"http://{address}/api/v1/query", params={"query": query}, trust_env=False, timeout=60)
        except httpx.TransportError:
            return []
        assert reply.status_code == 200, reply.text
        return [series["metric"] for series in reply.json()["data"]["result"]]

    options = [f"--web.listen-address={address}", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    with subprocess.Popen(["prometheus", *options], cwd=folder) as server:
        try:
            yield ask
        finally:
            server.kill()


@pytest.mark.full
@pytest.mark.timeout(600)
def test_every_panel_has_data_from_a_real_node_and_a_real_prometheus(node, fissile, tmp_path, monkeypatch):
    monkeypatch.setenv("FISSILE_HOME", str(node.home.root))
    node.function("good", "def main(): return 'ok'")
    assert node.call(node.function("bad", "def main(): return 'no', 500")).status == 500
    fissile("tt create --name often --function good --cron '@every 1s'")
    fissile("route create --name split --url /split --function good --weight 100 --function bad --weight 0")
    fissile("canary create --name slowly --httptrigger split --oldfn good --newfn bad")
    target = json.loads(node.home.address.read_text())["api"].removeprefix("http://")
    with Redis(tmp_path) as redis, prometheus(tmp_path, target, node.home.token) as ask:
        fissile("secret create --name redis", *(f"--from-literal={'='.join(one)}" for one in redis.parameters.items()))
        fissile("mqt create --name jobs --function good --mqtype redis --topic jobs --secret redis")
        for panel in dashboard.PANELS:
            query = panel.query.replace("$namespace", "default").replace("$__rate_interval", "1m")
            for labels in wait_for(lambda query=query: ask(query), panel.title, 120):
                assert set(re.findall(r"{{(\w+)}}", panel.legend)) <= labels.keys(), panel.title
