"""KEDA's real operator and adapter, from our manifests, through the real engine."""

import secrets
import socket
import subprocess
from pathlib import Path

import pytest
import redis
from pulumi import automation

from fissile.model import kinds
from tests.harness import engine, install
from tests.harness.api import condition
from tests.harness.reset import CRDS
from tests.support.waiting import wait_for

PROJECT = Path(__file__).parent / "projects" / "keda"
RESTRICTED = {"pod-security.kubernetes.io/enforce": "restricted"}
PASSWORD = secrets.token_hex(8)


@pytest.fixture(scope="module")
def queue(cluster):
    install.require("redis-server")
    with socket.create_server((cluster.host_address, 0)) as free:
        host, port = free.getsockname()
    command = ["redis-server", "--bind", host, "--port", str(port), "--requirepass", PASSWORD, "--save", ""]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: _listens(host, port), "Redis")
            with redis.Redis(host, port, password=PASSWORD) as client:
                client.address = f"{host}:{port}"
                yield client
        finally:
            server.kill()


def _listens(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


@pytest.fixture(scope="module")
def spaces(keda_images, empty_cluster):
    with empty_cluster.namespace(RESTRICTED) as home, empty_cluster.namespace() as watched:
        yield home, watched


@pytest.fixture(scope="module")
def stack(keda_images, images, spaces, queue, pulumi_stack):
    home, watched = spaces
    keda = {"namespace": home, "watch_namespaces": [watched], "disposable_label": "ours", **keda_images}
    app = {"namespace": watched, "image": images.busybox(), "redis": queue.address, "password": PASSWORD}
    stack = pulumi_stack(project=PROJECT, config={"keda": keda, "app": app})
    stack.up()
    return stack


@pytest.mark.long
def test_a_scaled_object_scales_a_deployment_from_zero_and_back(stack, api, spaces, queue):
    def running():
        pods = api.items(f"/api/v1/namespaces/{spaces[1]}/pods")
        return sum(condition(pod, "Ready") == "True" and "deletionTimestamp" not in pod["metadata"] for pod in pods)

    wait_for(lambda: running() == 0, "an idle consumer to stop", timeout=120)
    queue.rpush("jobs", *range(10))
    # The operator goes from 0 to 1. Only the autoscaler, reading the adapter, goes further.
    wait_for(lambda: running() == 3, "three consumers", timeout=240)
    assert engine.changes(stack) == []
    queue.delete("jobs")
    wait_for(lambda: running() == 0, "the consumers to stop", timeout=120)


@pytest.mark.long
def test_its_rights_suffice_and_end_at_the_watched_namespaces(stack, api, kubectl, spaces):
    home, watched = spaces

    def may(account, verb, resource, namespace, group=""):
        wish = {"verb": verb, "group": group, "resource": resource, "namespace": namespace}
        spec = {"user": f"system:serviceaccount:{account}", "resourceAttributes": wish}
        review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}
        return api.create(review)["status"]["allowed"]

    for program in ("keda-operator", "keda-metrics-apiserver"):
        assert "forbidden" not in kubectl("logs", "-n", home, f"deployment/{program}")
    assert may(f"{home}:keda-operator", "get", "secrets", watched)
    assert not may(f"{home}:keda-operator", "get", "secrets", "kube-system")
    assert not may(f"{home}:keda-operator", "create", "jobs", watched, "batch")
    assert not may(f"{home}:keda-metrics-apiserver", "get", "secrets", watched)
    # We bind nothing for the autoscaler, as Kubernetes gives it this right itself.
    assert may("kube-system:horizontal-pod-autoscaler", "list", "s0-redis-jobs", watched, "external.metrics.k8s.io")


def scaled_object(api, namespace, labels):
    """Gives its path, once KEDA holds it."""
    spec = {"scaleTargetRef": {"name": "none"}, "triggers": [{"type": "cron", "metadata": {}}]}
    path = api.path_of(api.create(kinds.SCALED_OBJECT.manifest(namespace, "by-hand", {"labels": labels}, spec=spec)))
    wait_for(lambda: api.get(path)["metadata"].get("finalizers"), "KEDA's finalizer", 120)
    return path


@pytest.mark.long
def test_it_leaves_a_namespace_only_when_that_strands_nothing(stack, api, spaces, queue):
    watched = spaces[1]
    engine.configure(stack, {"namespaces": ["guest"], "keda": {"all_namespaces": True}})
    stack.up()
    consumer = scaled_object(api, "guest", {"ours": "true"})

    engine.configure(stack, {"keda": {"all_namespaces": False}})
    with pytest.raises(automation.CommandError, match="KEDA would stop scaling ScaledObject guest/by-hand"):
        stack.preview()

    engine.configure(stack, {"keda": {"watch_namespaces": [watched, "guest"]}})
    stack.up()
    assert api.find("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/keda-operator-watched") is None
    assert api.get(consumer)["metadata"]["finalizers"]

    engine.configure(stack, {"namespaces": [], "keda": {"watch_namespaces": [watched]}})
    stack.up()
    assert api.find("/api/v1/namespaces/guest") is None
    queue.rpush("jobs", 1)
    wait_for(lambda: api.items(kinds.DEPLOYMENT.path(watched))[0]["spec"]["replicas"], "a consumer", timeout=120)
    queue.delete("jobs")


@pytest.mark.long
def test_mode_existing_finds_it_and_destroy_leaves_nothing(stack, api, kubectl, spaces, pulumi_stack):
    home, watched = spaces
    guest = pulumi_stack(project=PROJECT, config={"keda": {"mode": "existing"}})
    assert [change for change in engine.changes(guest) if change[1].startswith("kubernetes:")] == []

    # Someone's own object stops a destroy until it is given up. The operator's finalizer on it then must not.
    metadata = {"name": "by-hand", "namespace": watched}
    spec = {"podIdentity": {"provider": "none"}}
    own = api.create(
        {"apiVersion": "keda.sh/v1alpha1", "kind": "TriggerAuthentication", "metadata": metadata, "spec": spec}
    )
    wait_for(lambda: api.get(api.path_of(own))["metadata"].get("finalizers"), "KEDA's finalizer")
    with pytest.raises(automation.CommandError, match=f"would delete TriggerAuthentication {watched}/by-hand\\. "):
        stack.destroy()
    assert "deletionTimestamp" not in api.get(api.path_of(own))["metadata"]
    assert api.find(kinds.DEPLOYMENT.path(home, "keda-operator"))
    engine.configure(stack, {"keda": {"delete_user_data": True}, "app": None})
    stack.up()
    stack.destroy()

    assert [crd["metadata"]["name"] for crd in api.items(CRDS) if "keda" in crd["spec"]["group"]] == []
    assert "keda" not in kubectl("get", "apiservices,clusterroles,clusterrolebindings", "-o", "name")
    assert "keda" not in kubectl("get", "rolebindings", "-A", "-o", "name")
    assert "keda" not in kubectl("get", "all,secrets,leases,roles,serviceaccounts,netpol", "-n", home, "-o", "name")
    with pytest.raises(automation.CommandError, match="mode-existing-needs-keda-in-the-cluster"):
        guest.preview()
