"""The relay, through which a tenant's deployers and viewers reach the Services that are meant for them.

They may forward any port of its pods, and no policy stands in the way of that. So nothing else may listen there, and
nobody trusts these pods: they have no key, no token, no sidecar, and not the label of the platform's own.
"""

from collections.abc import Sequence

from fissile.model import kinds, relay
from fissile.model.schema.fields import Json
from fissile.settings.role import allow
from fissile_pulumi.manifests import network, workloads
from fissile_pulumi.manifests.meta import present
from fissile_pulumi.manifests.role import ConfiguredRole, role_selector
from fissile_pulumi.settings.foundation import FoundationArgs

# A WebSocket opens with a GET. From Kubernetes 1.35 it needs `create` as well.
CALLER_RULES = [
    *allow("get", kinds.POD, names=relay.PODS),
    *allow("get create", kinds.POD, sub="portforward", names=relay.PODS),
]
_SELECTOR = {"matchLabels": workloads.selector(relay.NAME)}
# What `pods.spec` could bring that has ports of its own.
_LISTENING_FIELDS = ("hostNetwork", "initContainers")


def policy(namespace: str) -> Json:
    """It lets nobody in. A forwarded port and the kubelet's probe need no rule."""
    return network.ingress_policy(namespace, relay.NAME, _SELECTOR, [])


def stateful_set(install: FoundationArgs, roles: Sequence[ConfiguredRole], replicas: int) -> Json:
    """It leads to those Services of `roles` that are for deployers."""
    offered = (service for role in roles for service in role.services if service.for_deployers)
    addresses = sorted(relay.host_port(install.namespace, service.name, service.port) for service in offered)
    container = {
        "name": "relay",
        "image": install.images.reference("platform"),
        "imagePullPolicy": install.images.pull_policy,
        "command": ["python", "-m", "fissile.relay", *addresses],
        "resources": {"requests": {"cpu": "5m", "memory": "16Mi"}, "limits": {"memory": "96Mi"}},
        "securityContext": workloads.CONTAINER_SECURITY,
        "readinessProbe": {"tcpSocket": {"port": relay.PORT}, "periodSeconds": 2, "timeoutSeconds": 5},
    }
    apart = {"topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "ScheduleAnyway", "maxSkew": 1}
    pod = {
        "topologySpreadConstraints": [apart | {"labelSelector": _SELECTOR}],
        "terminationGracePeriodSeconds": 15,  # less than a client waits for the next pod
        **{key: value for key, value in workloads.placement(install).items() if key not in _LISTENING_FIELDS},
        "automountServiceAccountToken": False,
        "containers": [container],
    }
    labels = workloads.selector(relay.NAME)
    metadata = present(
        labels={**install.pods.labels, **role_selector(relay.NAME), **labels, "sidecar.istio.io/inject": "false"},
        annotations={**install.pods.annotations, "linkerd.io/inject": "disabled"},
    )
    return workloads.stateful_set(install.namespace, relay.NAME, replicas, metadata, pod)
