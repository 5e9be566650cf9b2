"""The harness gives tests what it promises."""

import http.server
import threading

from tests.harness import engine
from tests.harness.api import condition
from tests.harness.reset import CRDS
from tests.support.waiting import wait_for

PROBES = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "probes.harness.test"},
    "spec": {
        "group": "harness.test",
        "scope": "Namespaced",
        "names": {"kind": "Probe", "plural": "probes"},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
        ],
    },
}


def test_a_pod_resolves_services_reaches_the_test_and_can_be_killed(cluster, api, kubectl, namespace, images):
    container = {"name": "main", "image": images.busybox()}
    metadata = {"name": "shell", "namespace": namespace}
    pod = api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}})
    wait_for(lambda: condition(api.get(api.path_of(pod)), "Ready") == "True", "the pod", timeout=120)
    inside = ("exec", "-n", namespace, "shell", "--")

    service = api.get("/api/v1/namespaces/default/services/kubernetes")
    assert service["spec"]["clusterIP"] in kubectl(*inside, "nslookup", "kubernetes.default.svc.cluster.local")

    class Hello(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nhello")

    with http.server.HTTPServer((cluster.host_address, 0), Hello) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert kubectl(*inside, "wget", "-qO-", f"http://{cluster.host_address}:{server.server_port}") == "hello"

    if cluster.is_local:
        cluster.kill_container(_container(api, pod)["containerID"])
        ended = wait_for(lambda: _container(api, pod)["lastState"].get("terminated"), "a restart", timeout=120)
        assert ended["exitCode"] == 137


def _container(api, pod):
    return api.get(api.path_of(pod))["status"]["containerStatuses"][0]


def test_having_the_cluster_alone_removes_crds_whose_objects_have_finalizers(cluster, api, namespace):
    with cluster.with_crds([PROBES]):
        metadata = {"name": "stuck", "namespace": namespace, "finalizers": ["harness.test/never"]}
        wait_for(lambda: api.create({"apiVersion": "harness.test/v1", "kind": "Probe", "metadata": metadata}))

    with cluster.alone():
        assert api.find(f"{CRDS}/probes.harness.test") is None
        assert api.get(f"/api/v1/namespaces/{namespace}")["status"]["phase"] == "Active"


def test_the_engine_runs_a_project_as_pulumi_would(pulumi_stack, api, namespace, tmp_path):
    (tmp_path / "Pulumi.yaml").write_text("name: probe\nruntime: python\nmain: program\n")
    (tmp_path / "program").mkdir()
    (tmp_path / "program/beside.py").write_text("NAME = 'greeting'\n")
    (tmp_path / "program/__main__.py").write_text(
        """
import os, pulumi, pulumi_kubernetes as k8s, beside
config = pulumi.Config()
metadata = {"name": beside.NAME, "namespace": config.require("namespace")}
k8s.core.v1.ConfigMap("greeting", metadata=metadata, data=config.require_object("data"))
pulumi.export("folder", os.path.basename(os.getcwd()))
"""
    )
    stack = pulumi_stack(project=tmp_path, config={"namespace": namespace, "data": {"a": "1", "b": "2"}})
    path = f"/api/v1/namespaces/{namespace}/configmaps/greeting"

    stack.up()
    assert api.get(path)["data"] == {"a": "1", "b": "2"}
    assert engine.outputs(stack) == {"folder": "program"}
    assert engine.changes(stack) == []

    engine.configure(stack, {"data": {"b": None}})
    assert ("replace", "kubernetes:core/v1:ConfigMap", "greeting") in engine.changes(stack)

    stack.destroy()
    assert api.find(path) is None
