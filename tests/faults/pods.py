"""What can befall the pods of an install."""

from contextlib import contextmanager, suppress
from datetime import datetime

import pytest

from fissile.model.kinds import LEASE, POD
from fissile.model.pods import safety
from tests.harness import network, node
from tests.harness.shell import HarnessError, run
from tests.support.waiting import wait_for

API_PORT = 6443


def name_of(pod):
    return pod["metadata"]["name"]


def ready_since(pod):
    (ready,) = (entry for entry in pod["status"]["conditions"] if entry["type"] == "Ready")
    return datetime.fromisoformat(ready["lastTransitionTime"]).timestamp()


def evict(prod, pod):
    """As `kubectl drain` does: it asks again for as long as a disruption budget refuses."""
    where = {key: pod["metadata"][key] for key in ("namespace", "name")}
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": where}

    def allowed():
        reply = prod.api.request("POST", POD.path(*where.values()) + "/eviction", eviction)
        assert reply.status_code in (201, 404), reply.text
        return True

    wait_for(allowed, f"the eviction of {name_of(pod)}", 120)


def await_gone(prod, pods):
    paths = [POD.path(pod["metadata"]["namespace"], name_of(pod)) for pod in pods]
    wait_for(lambda: not any(map(prod.api.find, paths)), "the pods to go", 120)


def kill(prod, pod):
    """As a crash would, with no chance to drain or to give up a lease."""
    for status in pod["status"]["containerStatuses"]:
        prod.cluster.kill_container(status["containerID"])


def is_back(prod, role, killed):
    """Whether the pod is ready with a new container."""

    def container(pod):
        return name_of(pod), pod["status"]["containerStatuses"][0]["containerID"]

    name, before = container(killed)
    return dict(map(container, prod.pods(role))).get(name, before) != before


def leader(prod, role):
    """The identity that holds the role's lease, which begins with its pod's name; "" if there is none."""
    lease = prod.api.find(LEASE.path(prod.namespace, f"fissile-{role}"))
    return (lease and lease["spec"].get("holderIdentity")) or ""


@contextmanager
def refusing(prod, port):
    """For its length, a server on the node resets every connection from a pod, as one that is down does.

    The tests run in the network namespace of the cluster's node, so these rules touch nothing else.
    """
    _needs_the_node(prod)
    rules = [
        ["INPUT", "-s", network.PODS, "-p", "tcp", "--dport", port, "-j", "REJECT", "--reject-with", "tcp-reset"],
        # Or an open watch would deliver one more event.
        ["OUTPUT", "-d", network.PODS, "-p", "tcp", "--sport", port, "--tcp-flags", "RST", "NONE", "-j", "DROP"],
    ]
    try:
        for rule in rules:
            run("iptables", "--wait", "--insert", *rule)
        yield
    finally:
        for rule in rules:
            run("iptables", "--wait", "--delete", *rule, check=False)


@contextmanager
def silenced(prod, pod):
    """For its length the pod's agent is frozen. Its connections stay open, and new ones are still accepted."""
    _needs_the_node(prod)
    (agent,) = (status for status in pod["status"]["containerStatuses"] if status["name"] == safety.AGENT)
    container = agent["containerID"]
    node.holding(container).signal(container, "SIGSTOP")
    try:
        yield
    finally:
        with suppress(HarnessError):  # it may have been killed meanwhile
            node.holding(container).signal(container, "SIGCONT")


def _needs_the_node(prod):
    if not prod.cluster.is_local:
        pytest.skip("it acts on the cluster's node")
