"""A second node for the local cluster, for as long as a test needs it."""

import shutil
from contextlib import contextmanager

from tests.harness import control_plane, network, policies
from tests.harness.node import FIRST, SECOND
from tests.harness.shell import locked, run
from tests.support.waiting import wait_for

LINK = "to-node2"
PATH = f"/api/v1/nodes/{SECOND.name}"
# The affinity for a pod whose test holds none of the cluster's locks, and so may run while the node is lost.
_OTHERS = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [SECOND.name]}]}
ELSEWHERE = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [_OTHERS]}}}


class SecondNode:
    name, address = SECOND.name, SECOND.address

    def lose(self):
        """As when its power fails: no connection is closed, and what is sent to it gets no answer."""
        run("ip", "link", "set", LINK, "down")
        SECOND.stop()


@contextmanager
def joined(api):
    try:
        _restart_controllers(notice_lost_nodes=True)
        _connect()
        SECOND.start()
        wait_for(lambda: policies.are_enforced(SECOND), "policies on the second node", timeout=120)
        wait_for(lambda: not api.get(PATH)["spec"].get("taints"), "the second node to take pods", timeout=120)
        yield SecondNode()
    finally:
        remove(api)


def remove(api):
    """Also what a killed run left of it."""
    if not (SECOND.folder.exists() or network.exists(SECOND.namespace)):
        return
    SECOND.stop()
    run("ip", "link", "delete", LINK, check=False)
    api.delete(PATH)
    # Kubernetes would take a minute over these.
    api.delete(f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{SECOND.name}")
    for pod in api.items("/api/v1/pods", fieldSelector=f"spec.nodeName={SECOND.name}"):
        api.delete(api.path_of({"apiVersion": "v1", "kind": "Pod", **pod}), gracePeriodSeconds=0)
    api.patch(f"/api/v1/nodes/{FIRST.name}", {"spec": {"unschedulable": None}})
    _restart_controllers(notice_lost_nodes=False)
    shutil.rmtree(SECOND.folder, ignore_errors=True)


def _restart_controllers(notice_lost_nodes):
    # A run that starts meanwhile would take the cluster for dead, and replace it.
    with locked("lifecycle"):
        control_plane.restart_controllers(notice_lost_nodes)


def _connect():
    hardware = "02:00:00:00:00:02"
    network.create(SECOND.namespace, SECOND.address, hardware)
    run("ip", "link", "add", LINK, "master", "node0", "up", "type", "veth", "peer", "eth0", "netns", SECOND.namespace)
    run("ip", "route", "replace", SECOND.pods, "via", SECOND.address)
    # A cloud's network stays silent about a lost machine. Failed ARP would tell callers within seconds.
    run("ip", "neighbour", "replace", SECOND.address, "lladdr", hardware, "dev", "node0", "nud", "permanent")
    with network.entered(SECOND.namespace):
        run("ip", "link", "set", "eth0", "master", "node0", "up")
        run("ip", "route", "add", FIRST.pods, "via", FIRST.address)
