"""Traefik, set up as its Helm chart does: a pod in a namespace of its own, behind a load balancer."""

import re
import shutil
import ssl
from pathlib import Path

import httpx
import yaml

from tests.harness import install
from tests.harness.network import INGRESS_IP
from tests.harness.reset import LABEL
from tests.support.certificates import trusting
from tests.support.waiting import wait_for

NAME = "traefik"
GATEWAY_GROUP = "gateway.networking.k8s.io"
GATEWAY_CLASS = {
    "apiVersion": f"{GATEWAY_GROUP}/v1",
    "kind": "GatewayClass",
    "metadata": {"name": NAME},
    "spec": {"controllerName": "traefik.io/gateway-controller"},
}


class Ingress:
    class_name = namespace = NAME
    address = INGRESS_IP
    http_url = f"http://{INGRESS_IP}"
    https_url = f"https://{INGRESS_IP}"

    def client(self, host, certificate=None, **options):
        """Calls `host` as if its name led here. With a certificate's PEM it uses HTTPS, and trusts that alone."""

        def name_the_host(request):
            request.extensions["sni_hostname"] = host

        return httpx.Client(
            base_url=self.https_url if certificate else self.http_url,
            headers={"Host": host},
            verify=trusting(certificate) if certificate else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            event_hooks={"request": [name_the_host]},
            trust_env=False,
            **{"timeout": 60, **options},
        )

    def gateway(self, namespace, name, tls_secret=None, routes_from="All"):
        """A Gateway's manifest. A listener's port is that of one of Traefik's entry points."""
        listener = {"name": "web", "protocol": "HTTP", "port": 8000}
        if tls_secret:
            tls = {"certificateRefs": [{"name": tls_secret}]}
            listener = {"name": "websecure", "protocol": "HTTPS", "port": 8443, "tls": tls}
        listener["allowedRoutes"] = {"namespaces": {"from": routes_from}}
        return {
            "apiVersion": f"{GATEWAY_GROUP}/v1",
            "kind": "Gateway",
            "metadata": {"namespace": namespace, "name": name},
            "spec": {"gatewayClassName": NAME, "listeners": [listener]},
        }

    def await_ready(self):
        def answers():
            try:
                return httpx.get(self.http_url, timeout=1, trust_env=False)
            except httpx.TransportError as error:
                raise AssertionError(error) from None

        wait_for(answers, NAME, timeout=240)
        return self


def _files():
    """The program, and the loader that its first page names, by their paths in the pod."""
    program = Path(shutil.which(NAME)).resolve()
    with program.open("rb") as file:
        loaders = re.findall(r"/lib[\w/-]*/ld-[\w.-]+", file.read(4096).decode("latin-1"), re.ASCII)
    return {"/traefik": program, **{loader: Path(loader).resolve() for loader in loaders}}


def gateway_api():
    """Its CRDs, which Traefik needs when it starts."""
    crds = [yaml.load(file.read_bytes(), yaml.CSafeLoader) for file in install.gateway_api_crds()]
    for crd in crds:
        crd["metadata"].setdefault("labels", {})[LABEL] = "addon"
        crd.pop("status", None)
    return crds


def manifests(image, node):
    """The program needs no library, so any image will do, and mounting it saves building one."""
    files = {f"file-{at}": file for at, file in enumerate(_files().items())}
    labels = {"app.kubernetes.io/name": NAME}
    here = {"name": NAME, "namespace": NAME}
    everywhere = {"name": NAME, "labels": {LABEL: "addon"}}
    container = {
        "name": NAME,
        "image": image,
        "command": [
            "/traefik",
            "--global.checknewversion=false",
            "--global.sendanonymoususage=false",
            "--entrypoints.web.address=:8000",
            "--entrypoints.websecure.address=:8443",
            "--entrypoints.websecure.http.tls=true",
            "--providers.kubernetesingress=true",
            f"--providers.kubernetesingress.ingressendpoint.publishedservice={NAME}/{NAME}",
            "--providers.kubernetesgateway=true",
        ],
        "volumeMounts": [{"name": name, "mountPath": inside, "readOnly": True} for name, (inside, _) in files.items()],
    }
    pod = {
        "serviceAccountName": NAME,
        "nodeSelector": {"kubernetes.io/hostname": node},
        "containers": [container],
        "volumes": [{"name": name, "hostPath": {"path": str(path)}} for name, (_, path) in files.items()],
    }
    read = ["get", "list", "watch"]
    rules = [
        {"apiGroups": [""], "resources": ["services", "secrets", "nodes", "namespaces", "configmaps"], "verbs": read},
        {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": read},
        {"apiGroups": ["networking.k8s.io"], "resources": ["ingresses", "ingressclasses"], "verbs": read},
        {"apiGroups": ["networking.k8s.io"], "resources": ["ingresses/status"], "verbs": ["update"]},
        {"apiGroups": [GATEWAY_GROUP], "resources": ["*"], "verbs": [*read, "update"]},
    ]
    ports = [{"name": "web", "port": 80, "targetPort": 8000}, {"name": "websecure", "port": 443, "targetPort": 8443}]
    rbac = "rbac.authorization.k8s.io"
    return [
        {"apiVersion": "v1", "kind": "Namespace", "metadata": everywhere},
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": here},
        {"apiVersion": f"{rbac}/v1", "kind": "ClusterRole", "metadata": everywhere, "rules": rules},
        {
            "apiVersion": f"{rbac}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": everywhere,
            "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": NAME},
            "subjects": [{"kind": "ServiceAccount", **here}],
        },
        {
            "apiVersion": "networking.k8s.io/v1",
            "kind": "IngressClass",
            "metadata": {**everywhere, "annotations": {"ingressclass.kubernetes.io/is-default-class": "true"}},
            "spec": {"controller": "traefik.io/ingress-controller"},
        },
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": here,
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
        },
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": here,
            "spec": {
                "type": "LoadBalancer",
                "clusterIP": INGRESS_IP,
                "allocateLoadBalancerNodePorts": False,  # one could be the port that a test asks for
                "selector": labels,
                "ports": ports,
            },
        },
    ]
