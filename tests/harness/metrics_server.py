"""metrics-server as a pod, for tests of autoscaling on CPU."""

from contextlib import contextmanager

from tests.harness.reset import LABEL
from tests.harness.shell import locked
from tests.support.waiting import wait_for

NAME = "metrics-server"
NODE_METRICS = "/apis/metrics.k8s.io/v1beta1/nodes"
API_SERVICE = "/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io"


@contextmanager
def serving(cluster):
    """A cluster's own metrics API is used as it is. Ours is removed again: while it is down, no namespace can go."""
    api = cluster.api
    with locked("metrics-server"):
        found = api.find(API_SERVICE)
        is_theirs = found and LABEL not in found["metadata"].get("labels", {})
        manifests = [] if is_theirs else _manifests(cluster.images.program(NAME))
        try:
            for manifest in manifests:
                api.apply(manifest)
            wait_for(lambda: api.items(NODE_METRICS), "node metrics", timeout=300)
            yield
        finally:
            for manifest in reversed(manifests):
                api.delete(api.path_of(manifest))


def _manifests(image):
    labels = {"app": NAME}
    here = {"name": NAME, "namespace": "kube-system"}
    metadata = {**here, "labels": {LABEL: "addon"}}
    container = {
        "name": NAME,
        "image": image,
        "args": [
            "--cert-dir=/tmp",
            "--kubelet-preferred-address-types=InternalIP",
            "--secure-port=10250",
            "--kubelet-insecure-tls",
            "--metric-resolution=15s",
        ],
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    pod = {
        "serviceAccountName": NAME,
        "terminationGracePeriodSeconds": 1,
        "containers": [container],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    }
    return [
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata},
        {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": f"fissile-tests-{NAME}", "labels": metadata["labels"]},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", **here}],
        },
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": metadata,
            "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}},
        },
        {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": metadata,
            "spec": {"selector": labels, "ports": [{"port": 443, "targetPort": 10250}]},
        },
        {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": "v1beta1.metrics.k8s.io", "labels": metadata["labels"]},
            "spec": {
                "group": "metrics.k8s.io",
                "version": "v1beta1",
                "service": here,
                "insecureSkipTLSVerify": True,
                "groupPriorityMinimum": 100,
                "versionPriority": 100,
            },
        },
    ]
