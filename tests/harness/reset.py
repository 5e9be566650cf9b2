"""Returns a cluster to its empty state."""

import json
import time
from datetime import datetime
from pathlib import Path

from tests.harness.daemons import STATE
from tests.harness.shell import HarnessError, locked
from tests.support.waiting import wait_for

# On what the harness made: "crd", "addon", or the process id of the run that owns a namespace.
LABEL = "fissile.dev/test"
BASELINE = STATE / "baseline.json"
OVERDUE_SECONDS = 10

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
NAMESPACES = "/api/v1/namespaces"
_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_LASTING = ("default", "kube-public", "kube-system")

# In order of removal: a webhook or an API without its server blocks the deletion of what follows it.
COLLECTIONS = (
    f"{_ADMISSION}/validatingwebhookconfigurations",
    f"{_ADMISSION}/mutatingwebhookconfigurations",
    f"{_ADMISSION}/validatingadmissionpolicybindings",
    f"{_ADMISSION}/validatingadmissionpolicies",
    "/apis/apiregistration.k8s.io/v1/apiservices",
    NAMESPACES,
    CRDS,
    f"{_RBAC}/clusterrolebindings",
    f"{_RBAC}/clusterroles",
    "/apis/scheduling.k8s.io/v1/priorityclasses",
    "/apis/networking.k8s.io/v1/ingressclasses",
    "/apis/storage.k8s.io/v1/storageclasses",
    "/api/v1/persistentvolumes",
    *(f"{_RBAC}/namespaces/{name}/{kind}" for name in _LASTING for kind in ("rolebindings", "roles")),
    *(f"{NAMESPACES}/{name}/{kind}" for name in _LASTING[:2] for kind in ("configmaps", "secrets", "serviceaccounts")),
    *(f"/apis/apps/v1/namespaces/default/{kind}" for kind in ("deployments", "replicasets")),
    "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers",
    "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies",
    "/apis/networking.k8s.io/v1/namespaces/default/ingresses",
    *(f"{NAMESPACES}/default/{kind}" for kind in ("services", "pods", "resourcequotas", "limitranges")),
    f"{NAMESPACES}/default/persistentvolumeclaims",
)
# Kubernetes makes these again by itself.
_SELF_MADE = ("kube-root-ca.crt", "default")


def remember_baseline(api):
    with locked("lifecycle"):
        if not BASELINE.exists():
            BASELINE.write_text(json.dumps([path for path, _ in _objects(api)]))


def remove_everything(api):
    """All that the local cluster did not start with, but for add-ons and the namespaces of live test runs."""
    baseline = set(json.loads(BASELINE.read_text()))

    def swept():
        extra = [(path, found) for path, found in _objects(api) if path not in baseline and not _is_spared(found)]
        for path, found in extra:
            _remove(api, path, found)
        assert not extra, f"still there: {[path for path, _ in extra]}"
        return True

    wait_for(swept, "an empty cluster", timeout=300)


def remove_test_crds(api):
    """In a cluster that is someone's own, nothing else is touched."""
    for crd in api.items(CRDS):
        if crd["spec"]["group"] in ("fission.io", "fissile.dev"):
            refuse_unless_ours(crd)
    for crd in api.items(CRDS, labelSelector=LABEL):
        _remove(api, f"{CRDS}/{crd['metadata']['name']}", crd)
    wait_for(lambda: not api.items(CRDS, labelSelector=LABEL), "the tests' CRDs to go", timeout=300)


def refuse_unless_ours(crd):
    if LABEL not in crd["metadata"].get("labels", {}):
        raise HarnessError(f"the cluster already has {crd['metadata']['name']}; the tests need one without an install")


def _objects(api):
    for collection in COLLECTIONS:
        for found in api.items(collection):
            yield f"{collection}/{found['metadata']['name']}", found


def _is_spared(found):
    metadata = found["metadata"]
    labels = metadata.get("labels", {})
    owner = labels.get(LABEL, "")
    return (
        owner == "addon"
        or (owner.isdigit() and ("deletionTimestamp" in metadata or Path("/proc", owner).exists()))
        or metadata["name"] in _SELF_MADE
        or "kube-aggregator.kubernetes.io/automanaged" in labels
    )


def _remove(api, path, found):
    if "deletionTimestamp" not in found["metadata"]:
        api.delete(path)
    if path.startswith(CRDS):
        _drop_finalizers(api, found)
    elif path == f"{NAMESPACES}/{found['metadata']['name']}":
        api.delete(f"{path}/pods", gracePeriodSeconds=1)
        # The kubelet does not hurry a container that it is already stopping, which may have minutes left.
        for pod in api.items(f"{path}/pods"):
            due = pod["metadata"].get("deletionTimestamp")
            if due and time.time() - datetime.fromisoformat(due).timestamp() > OVERDUE_SECONDS:
                api.delete(f"{path}/pods/{pod['metadata']['name']}", gracePeriodSeconds=0)
        # Its controller sleeps for half of the pods' own grace period, unless the namespace changes.
        nudge = {"metadata": {"annotations": {LABEL: str(int(time.time()))}}}
        api.request("PATCH", path, nudge, "application/merge-patch+json")


def _drop_finalizers(api, crd):
    """The controller that would have done it may be gone."""
    version = next(version["name"] for version in crd["spec"]["versions"] if version["storage"])
    root, plural = f"/apis/{crd['spec']['group']}/{version}", crd["spec"]["names"]["plural"]
    for metadata in (item["metadata"] for item in (api.find(f"{root}/{plural}") or {}).get("items", [])):
        if metadata.get("finalizers"):
            scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
            path = f"{root}{scope}/{plural}/{metadata['name']}"
            api.request("PATCH", path, {"metadata": {"finalizers": None}}, "application/merge-patch+json")
