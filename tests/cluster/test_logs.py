"""`prod` with its logs on: the real kubelet's files, the collector as a DaemonSet, and InfluxDB as a pod."""

import shutil
from pathlib import Path

import httpx
import pytest

from fissile.images import catalog
from fissile.model import kinds
from tests.harness import engine, install
from tests.harness.daemons import STATE
from tests.support.waiting import wait_for

CODE = """
from flask import request

def main():
    print("said", request.args["word"], "in", request.headers["X-Fission-Request-Id"], flush=True)
    return str(1 / len(request.args["word"]))
"""
RECIPE = b"ARG BASE\nFROM ${BASE}\nCOPY --chmod=755 influxd /usr/bin/influxd\n"
SERVER = "/apis/apps/v1/namespaces/fission/statefulsets/influxdb"
SMALL = {"resources": {"requests": {"cpu": "10m", "memory": "32Mi"}}}


@pytest.fixture(scope="module")
def influxdb_image(images):
    install.require("influxd")
    context = {catalog.RECIPE: RECIPE, "influxd": Path(shutil.which("influxd")).read_bytes()}
    return images.custom("influxdb", context, on_base=True)


@pytest.fixture(scope="module")
def logged(influxdb_image, prod):
    logs = {"enabled": True, "influxdb": {"image": influxdb_image, **SMALL}, "logger": dict(SMALL), "reader": SMALL}
    if prod.cluster.is_local:  # it has no storage class, and its node is this machine
        folder = STATE / "logs"
        shutil.rmtree(folder, ignore_errors=True)
        (data := folder / "influxdb").mkdir(parents=True)
        data.chmod(0o777)
        spec = {"capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": str(data)}}
        prod.api.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "logs"}, "spec": spec})
        logs["logger"]["stateFolder"] = str(folder / "logger")
    with prod.configured({"logs": logs}):
        yield prod
    prod.api.delete("/api/v1/persistentvolumes/logs")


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
