"""What a cluster that runs Fission holds, as far as a move touches it. Only its storage service answers."""

import secrets
from hashlib import sha256
from pathlib import Path
from urllib.parse import urlsplit

from fissile.model import kinds
from tests.archives.fission import FissionCli
from tests.harness.api import condition
from tests.harness.reset import CRDS
from tests.support import fission_storagesvc
from tests.support.waiting import wait_for

NAMESPACE = "fission"
_CHART = {"chart": "fission-all-1.25.0", "svc": "storagesvc", "application": "fission-storage"}


class OldFission:
    def __init__(self, api, image):
        self.api, self.image, self._release = api, image, []

    def crds(self):
        """Laxer than Fission's. A CRD's `versions` is one field to the API server, whatever it holds."""
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version = {"name": "v1", "served": True, "storage": True, "subresources": {"status": {}}, "schema": schema}
        for kind in kinds.FISSION_KINDS:
            names = {"kind": kind.name, "plural": kind.plural}
            yield {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{kind.plural}.{kind.group}"},
                "spec": {"group": kind.group, "scope": "Namespaced", "names": names, "versions": [version]},
            }

    def put_crds(self):
        """As `kubectl create` does, or `kubectl replace`."""
        for crd in self.crds():
            if live := self.api.find(path := f"{CRDS}/{crd['metadata']['name']}"):
                crd["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"]
                self.api.request("PUT", path, crd, fieldManager="kubectl-replace").raise_for_status()
            else:
                self.api.create(crd, fieldManager="kubectl-create")
            wait_for(lambda path=path: condition(self.api.get(path), "Established") == "True", path)

    def storage_pod(self):
        command = ["python3", "-c", Path(fission_storagesvc.__file__).read_text()]
        return {"containers": [{"name": "storagesvc", "image": self.image, "command": command}]}

    def install(self):
        """With a new secret and no archives, as after `helm install`."""
        secret, pod = secrets.token_hex(16), self.storage_pod() | {"terminationGracePeriodSeconds": 0}
        pod["containers"][0].setdefault("env", []).append({"name": "FISSION_INTERNAL_AUTH_SECRET", "value": secret})
        pod["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 8000}, "periodSeconds": 1}
        ports = {"selector": _CHART, "ports": [{"port": 80, "targetPort": 8000}]}
        self.api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
        self._release = [
            self.api.create(kinds.SECRET.manifest(NAMESPACE, "fission-internal-auth", stringData={"secret": secret})),
            self.api.create(kinds.SERVICE.manifest(NAMESPACE, "storagesvc", {"labels": _CHART}, spec=ports)),
            self.api.create(_deployment(NAMESPACE, "storagesvc", _CHART, pod)),
        ]

        def address():
            (pod,) = self.api.items(kinds.POD.path(NAMESPACE), labelSelector="chart") or [{}]
            return condition(pod, "Ready") == "True" and pod["status"]["podIP"]

        pod_address = wait_for(address, "the storage service", timeout=120)
        self.client = FissionCli(f"http://{pod_address}:8000", secret.encode())

    def uninstall(self):
        for raw in self._release:
            self.api.delete(self.api.path_of(raw))
        wait_for(lambda: not self.api.items(kinds.POD.path(NAMESPACE)), "Fission's pods to go", timeout=60)

    def store(self, content):
        """The Archive for a Package."""
        url = f"http://storagesvc.{NAMESPACE}/v1/archive?id={self.client.upload(content).replace('/', '%2F')}"
        return {"type": "url", "url": url, "checksum": {"type": "sha256", "sum": sha256(content).hexdigest()}}

    def fetch(self, archive):
        url = urlsplit(archive["url"])
        assert url.netloc == f"storagesvc.{NAMESPACE}"
        return self.client.send("GET", params=url.query).raise_for_status().content

    def leave(self, name, labels, owner=None):
        """A Deployment with no pods, such as Fission's services make. Gives its path."""
        raw = _deployment("default", name, labels, {"containers": [{"name": "main", "image": self.image}]}, replicas=0)
        if owner:
            named = {key: owner["metadata"][key] for key in ("name", "uid")}
            raw["metadata"]["ownerReferences"] = [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], **named}]
        return self.api.path_of(self.api.create(raw))


def _deployment(namespace, name, labels, pod, replicas=1):
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    return kinds.DEPLOYMENT.manifest(namespace, name, {"labels": labels}, spec=spec)
