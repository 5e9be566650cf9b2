"""A daemon that does what a cloud's controllers do: it gives claims their volumes, and load balancers an address.

Volumes are as kind's: a folder on the node of the first pod that needs it, for one node at a time.
"""

import json
import shutil
import sys
import threading
import time
import traceback
from pathlib import Path

from tests.harness.api import Api
from tests.harness.daemons import KUBECONFIG, STATE, spawn
from tests.harness.shell import ROOT

PROGRAM = "cloud"
PROVISIONER = "fissile.dev/test-folders"
FOLDERS = STATE / "volumes"
IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
STORAGE_CLASS = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "standard", "annotations": {IS_DEFAULT: "true"}},
    "provisioner": PROVISIONER,
    "volumeBindingMode": "WaitForFirstConsumer",
}
VOLUMES = "/api/v1/persistentvolumes"
# From any version: with this etcd, a watch from the latest times out on a collection that is quiet.
WATCH = {"watch": True, "resourceVersion": 0}


def start():
    spawn("env", f"--chdir={ROOT}", sys.executable, "-m", __name__, log=PROGRAM)


def set_default_class(api, is_default):
    api.patch(api.path_of(STORAGE_CLASS), {"metadata": {"annotations": {IS_DEFAULT: str(is_default).lower()}}})


def provision(api, claim, is_gone):
    metadata, spec = claim["metadata"], claim["spec"]
    notes, name = metadata.get("annotations", {}), f"pvc-{metadata['uid']}"
    node = notes.get("volume.kubernetes.io/selected-node")
    is_ours = notes.get("volume.kubernetes.io/storage-provisioner") == PROVISIONER
    is_for_one_node = set(spec["accessModes"]) <= {"ReadWriteOnce", "ReadWriteOncePod"}
    if is_gone or spec.get("volumeName") or not (node and is_ours and is_for_one_node) or api.find(f"{VOLUMES}/{name}"):
        return
    (folder := FOLDERS / name).mkdir(parents=True, exist_ok=True)
    folder.chmod(0o777)
    on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    volume = {
        "capacity": spec["resources"]["requests"],
        "accessModes": spec["accessModes"],
        "storageClassName": spec["storageClassName"],
        "persistentVolumeReclaimPolicy": "Delete",
        "claimRef": {key: metadata[key] for key in ("namespace", "name", "uid")},
        "hostPath": {"path": str(folder)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
    }
    ours = {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": PROVISIONER}}
    api.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": ours, "spec": volume})


def reclaim(api, volume, is_gone):
    name = volume["metadata"]["name"]
    if not (FOLDERS / name).exists():
        return
    if is_gone:
        shutil.rmtree(FOLDERS / name)
    elif volume["status"].get("phase") == "Released" and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
        api.delete(f"{VOLUMES}/{name}")


def balance(api, service, is_gone):
    """A load balancer's address is its Service's own, which the tests reach."""
    if not is_gone and service["spec"]["type"] == "LoadBalancer" and not service["status"]["loadBalancer"]:
        status = {"loadBalancer": {"ingress": [{"ip": service["spec"]["clusterIP"]}]}}
        api.patch(f"{api.path_of(service)}/status", {"status": status})


def _follow(api, collection, handle):
    """A new watch begins with every object, so starting over also retries what failed."""
    while True:
        try:
            with api.http.stream("GET", collection, params=WATCH, timeout=None) as events:
                for event in map(json.loads, events.iter_lines()):
                    handle(api, event["object"], event["type"] == "DELETED")
        except Exception:
            traceback.print_exc()
            time.sleep(1)


if __name__ == "__main__":
    Path("/proc/self/comm").write_text(PROGRAM)
    for watch in {"/api/v1/persistentvolumeclaims": provision, VOLUMES: reclaim, "/api/v1/services": balance}.items():
        threading.Thread(target=_follow, args=(Api(KUBECONFIG), *watch)).start()
