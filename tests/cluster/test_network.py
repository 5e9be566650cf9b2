"""What the NetworkPolicies let through, on a cluster that enforces them. No test sends to a metadata address."""

import socket
from contextlib import ExitStack

import pytest

from fissile.client.api import Api
from fissile.client.target import cluster_target
from fissile.model import kinds, names
from fissile_pulumi import FoundationArgs
from fissile_pulumi.manifests import network, workloads
from fissile_pulumi.settings.foundation import Images
from fissile_pulumi.steps import network_probe
from tests.cluster.tenant_brokers import running_pod
from tests.cluster.test_serving import foreign_image  # noqa: F401
from tests.harness.engine import refusal
from tests.support.waiting import wait_for

CONNECT = """
import socket
from flask import request

def main():
    try:
        socket.create_connection((request.args["host"], int(request.args["port"])), 3).close()
    except OSError:
        return {"reached": False}
    return {"reached": True}
"""


def test_the_egress_rules_close_an_address_but_for_one_port(cluster, api, namespace, images):
    """The test's own address takes the place of a metadata service's, and one of its ports is the identity server."""
    host = cluster.host_address
    with ExitStack() as held:
        identity, metadata = (held.enter_context(socket.create_server((host, 0))).getsockname()[1] for _ in range(2))
        held.enter_context(running_pod(api, namespace, "worker", images.busybox()))
        listen = ["nc", "-ll", "-p", "9000", "-e", "true"]
        other = held.enter_context(running_pod(api, namespace, "other", images.busybox(), listen, 9000))
        api.patch(kinds.POD.path(namespace, "worker"), {"metadata": {"labels": {names.OWNER_UID: "1"}}})

        def reaches(address, port):
            script = f"nc -w 3 {address} {port} -e true && echo yes || true"
            return cluster.kubectl("exec", f"--namespace={namespace}", "worker", "--", "sh", "-c", script) == "yes\n"

        def deny(block):
            rules = network.egress_rules({"0.0.0.0/0": [block]}, {f"{host}/32": [identity]})
            spec = {"podSelector": network.USERS_PODS, "policyTypes": ["Egress"], "egress": rules}
            api.apply(kinds.NETWORK_POLICY.manifest(namespace, "egress", spec=spec))

        deny(f"{host}/32")
        wait_for(lambda: not reaches(host, metadata), "the address to close")
        assert reaches(host, identity) and reaches(other, 9000)
        assert "Address" in cluster.kubectl(
            "exec", f"--namespace={namespace}", "worker", "--", "nslookup", "kubernetes.default.svc.cluster.local"
        )
        deny("192.0.2.0/24")
        wait_for(lambda: reaches(host, metadata), "an address that is not denied")


def test_a_function_reaches_no_metrics_and_no_other_tenants_worker(prod, foreign_image):  # noqa: F811
    with prod.site(prod.tenant) as site, prod.site(prod.home) as neighbour:
        name = site.deploy(site.environment(), CONNECT)
        theirs = neighbour.deploy(neighbour.environment(runtime={"image": foreign_image}))
        neighbour.call(theirs)

        def reaches(pod, port):
            return site.get(name, host=pod["status"]["podIP"], port=port).json()["reached"]

        assert reaches(prod.pods("router")[0], 8888)
        services = [
            pod for space in ("fission", "fission-logs", "keda") for pod in prod.api.items(kinds.POD.path(space))
        ]
        assert len(services) > 15
        assert [pod["metadata"]["name"] for pod in services if reaches(pod, 8080)] == []
        (worker,) = prod.all_workers(prod.home, **{names.FUNCTION_NAME: theirs})
        socket.create_connection((worker["status"]["podIP"], 8888)).close()  # from the node, which no policy stops
        assert not reaches(worker, 8888) and not reaches(worker, 8000)

        policy = prod.api.get(kinds.NETWORK_POLICY.path(prod.home, network.EGRESS_POLICY))["spec"]
        assert policy["podSelector"]["matchExpressions"][0]["key"] in worker["metadata"]["labels"]


def test_the_probe_finds_policies_enforced_and_leaves_nothing(cluster, namespace, repository, monkeypatch):
    """Its client starts late, as on a busy node, so that its own rules are in force too."""
    monkeypatch.setattr(network_probe, "_CLIENT", f"import time; time.sleep(2){network_probe._CLIENT}")
    pod = workloads.trial_pod(FoundationArgs(namespace=namespace, images=Images(repository=repository)))
    with Api(cluster_target(str(cluster.kubeconfig))) as client:
        assert network_probe.probe(client, pod) is True
        assert client.list(kinds.NETWORK_POLICY, namespace) == []


@pytest.mark.long
def test_without_enforcement_several_tenants_run_no_image_with_a_port_of_its_own(dev, foreign_image):  # noqa: F811
    with dev.site() as site:
        running = site.environment(runtime={"image": foreign_image})
        try:
            with dev.cluster.without_policies():
                assert f"can reach the ports of Environment default/{running}" in refusal(dev.stack.up)
                site.api.delete(kinds.ENVIRONMENT, site.namespace, running)
                assert "does not enforce NetworkPolicies" in dev.stack.up().stdout
                refused = site.environment(runtime={"image": foreign_image})
                assert "NetworkPolicies" in site.reports(refused, "Ready", "False", kind=kinds.ENVIRONMENT).message
                # The executor of before may have had time to start one.
                wait_for(lambda: not site.spares(refused), "its pool to be empty")
                assert '"one"' in dev.answer(f"/{site.deploy(site.environment())}")  # the router's pod is a new one
        finally:
            dev.stack.up()
        site.reports(refused, "Ready", "True", kind=kinds.ENVIRONMENT)


@pytest.mark.long
def test_with_all_namespaces_one_that_is_not_listed_is_served_and_has_the_policies(dev, namespace):
    with dev.configured({"allNamespaces": True}), dev.site(namespace) as site:
        name = site.deploy(site.environment())
        assert '"one"' in dev.answer(f"/{name}")
        found = {raw["metadata"]["name"]: raw["spec"] for raw in dev.api.items(kinds.NETWORK_POLICY.path(namespace))}
        assert found.keys() == {f"fissile-{name}-default" for name in ("consumers", "egress", "workers")}
        listed = dev.api.get(kinds.NETWORK_POLICY.path("default", "fissile-egress"))
        assert found["fissile-egress-default"] == listed["spec"]
        site.api.delete(kinds.FUNCTION, namespace, name)
        wait_for(lambda: not site.read(kinds.FUNCTION, name), "the function to go")
