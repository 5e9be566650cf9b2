"""`prod`'s logs: the real kubelet's files, the collector as a DaemonSet, and InfluxDB as a pod."""

import pytest

from fissile.model import kinds
from tests.harness import engine
from tests.support.metrics import sample_sum
from tests.support.waiting import wait_for

CODE = """
from flask import request

def main():
    print("said", request.args["word"], "in", request.headers["X-Fission-Request-Id"], flush=True)
    return str(1 / len(request.args["word"]))
"""
SCRAPE = "from urllib.request import urlopen; print(urlopen('http://127.0.0.1:8080/metrics').read().decode())"
SERVER = "/apis/apps/v1/namespaces/fission/statefulsets/influxdb"


def test_a_tenant_reads_a_line_whose_pod_ended_while_influxdb_was_down(prod, tmp_path):
    api, team = prod.api, prod.tenant
    deployer = prod.cluster.kubeconfig_for(team, "fissile-deployer", tmp_path / "kubeconfig")

    def read(*flags):
        return prod.fissile("fn", "log", "--name", "talk", *flags, kubeconfig=deployer)

    def is_buffered():
        (collector,) = api.items(kinds.POD.path("fission-logs"), labelSelector="svc=logger", fieldSelector=on_its_node)
        # From within, as a policy closes the port to all but the scrapers.
        place = "--namespace=fission-logs", collector["metadata"]["name"]
        metrics = prod.cluster.kubectl("exec", *place, "--", "python", "-c", SCRAPE)
        return sample_sum(metrics, "fissile_logger_buffered_bytes") != 0

    prod.deploy("talk", CODE, team)
    api.patch(f"{SERVER}/scale", {"spec": {"replicas": 0}})
    wait_for(lambda: not api.find(kinds.POD.path("fission", "influxdb-0")), "InfluxDB to stop", timeout=120)
    prod.answer("/talk", params={"word": "early"})
    request_id = prod.call("/talk", params={"word": "unheard"}).headers["X-Fission-Request-Id"]
    assert prod.call("/talk", params={"word": ""}).status_code == 500

    def from_the_pods():
        done = read()
        return "ZeroDivisionError" in done.stdout and done

    meanwhile = wait_for(from_the_pods, "the pod's own log", timeout=60)
    assert "said unheard" in meanwhile.stdout and "Only the pods that still exist" in meanwhile.stderr

    workers = prod.workers(team, functionName="talk")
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


@pytest.mark.long
def test_a_pod_that_dies_as_it_loads_leaves_its_log_and_none_to_a_namesake(prod):
    def read():
        return prod.fissile("fn", "log", "--name", "brief", "--namespace", prod.tenant).stdout

    prod.deploy("brief", "import os\nprint('last words', flush=True)\nos._exit(1)", prod.tenant)
    wait_for(lambda: "last words" in read(), "its log", timeout=180)
    prod.api.delete(path := kinds.FUNCTION.path(prod.tenant, "brief"))
    wait_for(lambda: not prod.api.find(path), "it to go", timeout=120)
    prod.deploy("brief", "print('anew', flush=True)\ndef main(): return ''", prod.tenant)
    assert "last words" not in wait_for(lambda: "anew" in (log := read()) and log, "the new log", timeout=180)


def test_a_collector_on_each_node_sees_only_the_pods_logs(prod):
    def collectors():
        found = prod.api.items(kinds.POD.path("fission-logs"), labelSelector="svc=logger")
        running = [pod["metadata"]["name"] for pod in found if pod["status"]["phase"] == "Running"]
        return len(running) == len(prod.api.items("/api/v1/nodes")) and running

    for name in wait_for(collectors, "a collector on each node", timeout=120):
        seen = prod.cluster.kubectl("exec", "--namespace=fission-logs", name, "--", "cat", "/proc/self/mounts")
        folders = {line.split()[1] for line in seen.splitlines() if line.split()[1].startswith("/var/log")}
        assert folders == {"/var/log/containers", "/var/log/pods"}


@pytest.mark.long
def test_a_second_preview_shows_nothing(prod):
    assert engine.changes(prod.stack) == []
