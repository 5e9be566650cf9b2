"""The harness gives tests what it promises."""

import base64
import http.server
import threading
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from tests.harness import engine
from tests.harness.api import condition
from tests.harness.reset import CRDS
from tests.harness.shell import HarnessError
from tests.support.certificates import write_pair
from tests.support.waiting import wait_for

API_NAME = "kubernetes.default.svc.cluster.local"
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
    assert service["spec"]["clusterIP"] in kubectl(*inside, "nslookup", API_NAME)

    with _hello_server(cluster) as address:
        assert kubectl(*inside, "wget", "-qO-", f"http://{address}") == "hello"

    if cluster.is_local:
        cluster.kill_container(_container(api, pod)["containerID"])
        ended = wait_for(lambda: _container(api, pod)["lastState"].get("terminated"), "a restart", timeout=120)
        assert ended["exitCode"] == 137


def _container(api, pod):
    return api.get(api.path_of(pod))["status"]["containerStatuses"][0]


@contextmanager
def _hello_server(cluster):
    class Hello(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nhello")

    with http.server.HTTPServer((cluster.host_address, 0), Hello) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"{cluster.host_address}:{server.server_port}"
        server.shutdown()


class Pods:
    """Pods that answer with their own name on port 8000."""

    def __init__(self, cluster, namespace):
        self.cluster, self.api, self.namespace = cluster, cluster.api, namespace

    def create(self, version, kind, name, **fields):
        metadata = {"name": name, "namespace": self.namespace, "labels": {"app": name}}
        return self.api.create({"apiVersion": version, "kind": kind, "metadata": metadata, **fields})

    def start(self, name, volume=None, **spec):
        """Returns the address that it serves at."""
        serve = "hostname | tee /data/index.html; exec httpd -f -p 8000 -h /data"
        container = {
            "name": "main",
            "image": self.cluster.images.busybox(),
            "command": ["sh", "-c", serve],
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
            "readinessProbe": {"httpGet": {"port": 8000}, "periodSeconds": 1},
        }
        spec |= {"containers": [container], "volumes": [{"name": "data", **(volume or {"emptyDir": {}})}]}
        path = self.api.path_of(self.create("v1", "Pod", name, spec={**spec, "terminationGracePeriodSeconds": 0}))
        wait_for(lambda: condition(self.api.get(path), "Ready") == "True", name, timeout=120)
        return f"{self.api.get(path)['status']['podIP']}:8000"

    def policy(self, name, **rules):
        spec = {"podSelector": {"matchLabels": {"app": name}}, "policyTypes": [*map(str.title, rules)], **rules}
        self.create("networking.k8s.io/v1", "NetworkPolicy", name, spec=spec)

    def reaches(self, name, address):
        try:
            return bool(self.cluster.kubectl("exec", "-n", self.namespace, name, "--", "wget", "-qO-", address))
        except HarnessError as error:
            assert "Connection refused" in str(error)
            return False


@pytest.fixture
def pods(cluster, namespace):
    return Pods(cluster, namespace)


@pytest.mark.long
def test_policies_block_what_they_do_not_allow_unless_they_are_switched_off(cluster, pods):
    server, _, other = (pods.start(name) for name in ("server", "friend", "other"))
    with cluster.exclusively(), _hello_server(cluster) as host:

        def reached():
            flows = [("friend", server), ("other", server), ("friend", other), ("friend", host), ("other", host)]
            return [pods.reaches(*flow) for flow in flows]

        assert all(reached())
        pods.policy("server", ingress=[{"from": [{"podSelector": {"matchLabels": {"app": "friend"}}}]}])
        but_the_host = {"cidr": "0.0.0.0/0", "except": [f"{cluster.host_address}/32"]}
        pods.policy("friend", egress=[{"to": [{"ipBlock": but_the_host}]}])
        wait_for(lambda: reached() == [True, False, True, False, True], "the policies", timeout=120)

        with cluster.without_policies():
            assert all(reached())
        assert reached() == [True, False, True, False, True]


def test_traefik_serves_an_ingress_with_its_certificate_and_obeys_policies(cluster, api, pods, tmp_path):
    pods.start("web")
    service = pods.create("v1", "Service", "web", spec={"selector": {"app": "web"}, "ports": [{"port": 8000}]})
    host = f"{pods.namespace}.example"
    certificate = write_pair(tmp_path, host)
    pair = {name: base64.b64encode((tmp_path / name).read_bytes()).decode() for name in ("tls.crt", "tls.key")}
    pods.create("v1", "Secret", "web", type="kubernetes.io/tls", data=pair)
    path = {"path": "/", "pathType": "Prefix", "backend": {"service": {"name": "web", "port": {"number": 8000}}}}
    spec = {"rules": [{"host": host, "http": {"paths": [path]}}], "tls": [{"hosts": [host], "secretName": "web"}]}
    ingress = pods.create("networking.k8s.io/v1", "Ingress", "web", spec=spec)
    assert ingress["spec"]["ingressClassName"] == cluster.ingress.class_name

    with cluster.exclusively(), cluster.ingress.client(host) as plain, cluster.ingress.client(host, certificate) as tls:
        wait_for(lambda: plain.get("/").text == "web\n", "the route", timeout=120)
        assert tls.get("/").text == "web\n"
        assert wait_for(lambda: _balancer(api, ingress), "its address") == [{"ip": cluster.ingress.address}]
        pods.policy("web", ingress=[])
        wait_for(lambda: plain.get("/").status_code == 502, "the policy", timeout=120)

    api.patch(api.path_of(service), {"spec": {"type": "LoadBalancer"}})
    (balancer,) = wait_for(lambda: _balancer(api, service), "a load balancer")
    pods.start("caller")
    api.delete(f"/apis/networking.k8s.io/v1/namespaces/{pods.namespace}/networkpolicies/web")
    wait_for(lambda: pods.reaches("caller", f"{balancer['ip']}:8000"), "an answer from it")


def _balancer(api, resource):
    return api.get(api.path_of(resource))["status"]["loadBalancer"].get("ingress")


def test_a_claim_gets_a_volume_from_the_default_class_if_there_is_one(cluster, api, pods):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    metadata = {"name": "data", "namespace": pods.namespace}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec}

    def default_class():
        return api.create(claim, dryRun="All")["spec"].get("storageClassName")

    with cluster.without_default_storage_class():
        wait_for(lambda: default_class() is None, "admission to see it")
    wait_for(default_class, "the default class")

    with cluster.exclusively():  # a reset removes volumes
        api.create(claim)
        pods.start("writer", {"persistentVolumeClaim": {"claimName": "data"}})
        volume = api.get(f"/api/v1/persistentvolumes/{api.get(api.path_of(claim))['spec']['volumeName']}")
        folder = Path(volume["spec"]["hostPath"]["path"])
        assert (folder / "index.html").read_text() == "writer\n"
        api.delete(f"/api/v1/namespaces/{pods.namespace}/pods/writer")
        api.delete(api.path_of(claim))
        wait_for(lambda: not folder.exists(), "the volume to go", timeout=120)


def test_a_pod_finds_the_logs_where_a_node_has_them(cluster, pods):
    pods.start("talker")
    folders = {name: f"/var/log/{name}" for name in ("pods", "containers")}
    container = {
        "name": "main",
        "image": cluster.images.busybox(),
        "securityContext": {"runAsUser": 0},
        "volumeMounts": [{"name": name, "mountPath": path, "readOnly": True} for name, path in folders.items()],
    }
    volumes = [{"name": name, "hostPath": {"path": path, "type": "Directory"}} for name, path in folders.items()]
    pod = pods.create("v1", "Pod", "reader", spec={"containers": [container], "volumes": volumes})
    wait_for(lambda: condition(pods.api.get(pods.api.path_of(pod)), "Ready") == "True", "the pod", timeout=120)
    read = f"cat /var/log/containers/talker_{pods.namespace}_*.log"
    assert "stdout F talker" in cluster.kubectl("exec", "-n", pods.namespace, "reader", "--", "sh", "-c", read)


def test_the_firewall_stops_the_api_server_alone(cluster, api, pods):
    proxy = f"/api/v1/namespaces/{pods.namespace}/pods/web:8000/proxy/"
    with cluster.blocking_control_plane([8000]):
        address = pods.start("web")  # so the kubelet's probe passes
        assert httpx.get(f"http://{address}", trust_env=False).text == "web\n"
        assert pods.reaches("web", address)  # through the kubelet
        with pytest.raises(httpx.ReadTimeout):
            api.http.get(proxy, timeout=2)
    assert api.http.get(proxy).text == "web\n"


@pytest.mark.long
def test_a_second_node_joins_enforces_policies_and_falls_silent_when_it_is_lost(cluster, api, pods):
    near = pods.start("near")
    with cluster.second_node() as node:
        far = pods.start("far", nodeName=node.name)
        assert pods.reaches("near", far) and pods.reaches("far", near)
        assert "Address" in cluster.kubectl("exec", "-n", pods.namespace, "far", "--", "nslookup", API_NAME)
        pods.policy("far", ingress=[{"from": [{"ipBlock": {"cidr": f"{cluster.host_address}/32"}}]}])
        wait_for(lambda: not pods.reaches("near", far), "the policy", timeout=120)
        assert httpx.get(f"http://{far}", trust_env=False).text == "far\n"

        node.lose()
        with pytest.raises(httpx.ConnectTimeout):
            httpx.get(f"http://{far}", timeout=5, trust_env=False)
    assert len(api.items("/api/v1/nodes")) == 1


def test_having_the_cluster_alone_removes_crds_whose_objects_have_finalizers(cluster, api, namespace):
    with cluster.with_crds([PROBES]):
        metadata = {"name": "stuck", "namespace": namespace, "finalizers": ["harness.test/never"]}
        wait_for(lambda: api.create({"apiVersion": "harness.test/v1", "kind": "Probe", "metadata": metadata}))

    with cluster.alone():
        assert api.find(f"{CRDS}/probes.harness.test") is None
        assert api.get(f"/api/v1/namespaces/{namespace}")["status"]["phase"] == "Active"


@pytest.mark.long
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
