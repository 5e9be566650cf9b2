"""Enforces NetworkPolicies on a node, with the program in policies.go.

A blocked connection is refused at once. A node reaches its own pods, whatever their policies.
"""

import shutil

from tests.harness import network
from tests.harness.daemons import spawn
from tests.harness.shell import run
from tests.support.waiting import wait_for

PROGRAM = "network-policies"
OFF = "fissile.dev/test-without-policies"
# It selects no pod. Its chain shows that a node enforces policies, also when there is no other.
MARKER = {
    "apiVersion": "networking.k8s.io/v1",
    "kind": "NetworkPolicy",
    "metadata": {"name": "enforced", "namespace": "kube-system"},
    "spec": {"podSelector": {"matchLabels": {"fissile.dev/test": "no-pod"}}},
}


def start(node):
    # It saves and restores the whole filter table, which would undo what kube-proxy wrote in between.
    # So it gets the legacy tables, and kube-proxy has nftables.
    (programs := node.folder / "legacy").mkdir()
    for name in ("iptables", "iptables-save", "iptables-restore"):
        (programs / name).symlink_to(shutil.which("iptables-legacy"))
    (programs / "ipset").symlink_to(shutil.which("ipset"))
    alone = ("env", f"PATH={programs}", shutil.which(PROGRAM))
    spawn(*alone, node.kubeconfig, node.name, network.SERVICES, log=node.log(PROGRAM))


def switch(api, nodes, on):
    """Returns when each node's rules have followed."""
    api.patch("/api/v1/namespaces/kube-system", {"metadata": {"labels": {OFF: None if on else "true"}}})
    for node in nodes:
        wait_for(lambda node=node: are_enforced(node) == on, f"the rules of {node.name}", timeout=120)


def are_enforced(node):
    chains = [line.split()[0] for line in rules(node).splitlines() if line.startswith(":KUBE-NWPLCY-")]
    return bool(set(chains) - {":KUBE-NWPLCY-DEFAULT"})


def rules(node):
    with network.entered(node.namespace):
        return run("iptables-legacy-save", "-t", "filter")
