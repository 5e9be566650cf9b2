"""`prod` with its logs on: the real kubelet's files, the collector as a DaemonSet, and InfluxDB as a pod."""

import httpx
import pytest

from fissile.model import kinds
from tests.cluster.logstack import log_settings
from tests.harness import engine
from tests.support.waiting import wait_for

CODE = """
from flask import request

def main():
    print("said", request.args["word"], "in", request.headers["X-Fission-Request-Id"], flush=True)
    return str(1 / len(request.args["word"]))
"""
SERVER = "/apis/apps/v1/namespaces/fission/statefulsets/influxdb"


@pytest.fixture(scope="module")
def logged(images, prod):
    with log_settings(images, prod, "logs") as logs, prod.configured({"logs": logs}):
        yield prod


def test_a_tenant_reads_a_line_whose_pod_ended_while_influxdb_was_down(logged, tmp_path):
    api, team = logged.api, logged.tenant
    deployer = logged.cluster.kubeconfig_for(team, "fissile-deployer", tmp_path / "kubeconfig")

    def read(*flags):
        return logged.fissile("fn", "log", "--name", "talk", *flags, kubeconfig=deployer)

    def is_buffered():
        (collector,) = api.items(kinds.POD.path("fission-logs"), labelSelector="svc=logger", fieldSelector=on_its_node)
        metrics = httpx.get(f"http://{collector['status']['podIP']}:8080/metrics", trust_env=False, timeout=60).text
        return "fissile_logger_buffered_bytes{} 0\n" not in metrics

    logged.deploy("talk", CODE, team)
    api.patch(f"{SERVER}/scale", {"spec": {"replicas": 0}})
    wait_for(lambda: not api.find(kinds.POD.path("fission", "influxdb-0")), "InfluxDB to stop", timeout=120)
    logged.answer("/talk", params={"word": "early"})
    request_id = logged.call("/talk", params={"word": "unheard"}).headers["X-Fission-Request-Id"]
    assert logged.call("/talk", params={"word": ""}).status_code == 500

    def from_the_pods():
        done = read()
        return "ZeroDivisionError" in done.stdout and done

    meanwhile = wait_for(from_the_pods, "the pod's own log", timeout=60)
    assert "said unheard" in meanwhile.stdout and "Only the pods that still exist" in meanwhile.stderr

    workers = logged.workers(team, functionName="talk")
    on_its_node = f"spec.nodeName={workers[0]['spec']['nodeName']}"
    wait_for(is_buffered, "the collector to read it", timeout=120)
    paths = [kinds.POD.path(team, worker["metadata"]["name"]) for worker in workers]
    for path in paths:
        api.delete(path)
    wait_for(lambda: not any(map(api.find, paths)), "the pod to go", timeout=180)
    assert "said" not in read("--dbtype", "kubernetes").stdout

    api.patch(f"{SERVER}/scale", {"spec": {"replicas": 1}})
    wait_for(lambda: "ZeroDivisionError" in read("--since", "1h").stdout, "the lines to arrive", timeout=180)
    assert read("--request-id", request_id).stdout == f"said unheard in {request_id}\n"
    assert "said" not in read("--since", "1ms").stdout


def test_a_second_preview_shows_nothing(logged):
    assert engine.changes(logged.stack) == []
