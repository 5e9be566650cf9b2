"""Deployments and DaemonSets that run roles, with their disruption budgets and autoscalers."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from pulumi import Input, Output

from fissile.model import names
from fissile.model.resources.function import utilization
from fissile.model.resources.revision import digest
from fissile.model.schema.fields import Json
from fissile.settings import Settings
from fissile_pulumi.manifests.access import account_name
from fissile_pulumi.manifests.meta import PART_OF, SKIP_AWAIT, manifest, present
from fissile_pulumi.manifests.role import ConfiguredRole, Mount, role_selector
from fissile_pulumi.settings.foundation import FoundationArgs
from fissile_pulumi.settings.workload import Autoscaling, WorkloadArgs

METRICS_PORT_NAME = "metrics"
CONTAINER_SECURITY = {
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
}
_SCRATCH = Mount("tmp", "/tmp", {"emptyDir": {}}, writable=True)
_ROLLOUT = {
    "pulumi.com/timeoutSeconds": "300",
    # A `kubectl scale` or `rollout undo` in an emergency must not block the next `up`.
    "pulumi.com/patchForce": "true",
}


def selector(name: str) -> dict[str, str]:
    """Finds a workload's pods. It has the name of its first role."""
    return {"svc": name}


def workload(
    install: FoundationArgs, args: WorkloadArgs, roles: Sequence[ConfiguredRole], *, on_every_node: bool = False
) -> Json:
    rolling = {"maxSurge": args.rollout.max_surge, "maxUnavailable": args.rollout.max_unavailable}
    strategy: Json = {"type": "RollingUpdate", "rollingUpdate": rolling}
    spec: Json = {"selector": {"matchLabels": selector(roles[0].name)}, "template": _template(install, args, roles)}
    if on_every_node:
        spec["updateStrategy"] = strategy
    else:
        spec["strategy"] = {"type": "Recreate"} if any(role.one_pod_at_a_time for role in roles) else strategy
        if not args.autoscaling:
            spec["replicas"] = args.replicas or 1
    kind, labels = "DaemonSet" if on_every_node else "Deployment", {**roles[0].labels, **selector(roles[0].name)}
    return manifest("apps/v1", kind, install.namespace, roles[0].name, labels=labels, annotations=_ROLLOUT, spec=spec)


def stateful_set(namespace: str, name: str, replicas: int, metadata: Json, pod: Json) -> Json:
    spec = {
        "serviceName": name,
        "replicas": replicas,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": selector(name)},
        "template": {"metadata": metadata, "spec": pod},
    }
    labels = selector(name)
    return manifest("apps/v1", "StatefulSet", namespace, name, labels=labels, annotations=_ROLLOUT, spec=spec)


def third_party_server(install: FoundationArgs, name: str, pod: Json) -> Json:
    """Not labelled as part of the platform: those pods are scraped for metrics, and trusted by network policies."""
    labels = {**install.pods.labels, **install.mesh_labels(), **role_selector(name), **selector(name)}
    metadata = present(labels=labels, annotations=install.pods.annotations)
    return stateful_set(install.namespace, name, 1, metadata, pod | placement(install))


def placement(install: FoundationArgs) -> Json:
    """The PodSpec fields that any pod of the platform has."""
    pods = install.pods
    user = {} if pods.user == "assigned" else dict.fromkeys(("runAsUser", "runAsGroup", "fsGroup"), pods.user)
    return (
        present(
            securityContext={"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}, **user},
            enableServiceLinks=False,
            imagePullSecrets=[{"name": name} for name in install.images.pull_secrets],
            nodeSelector={"kubernetes.io/os": "linux", **pods.node_selector},
            tolerations=pods.tolerations,
            priorityClassName=pods.priority_class_name,
        )
        | pods.spec
    )


def trial_pod(install: FoundationArgs) -> Json:
    """It ends at once. That it ended well shows that a node can run the platform's image."""
    container = {
        "name": "check",
        "image": install.images.reference("platform"),
        "imagePullPolicy": install.images.pull_policy,
        "command": ["true"],
        "resources": {"requests": {"cpu": "1m", "memory": "16Mi"}, "limits": {"cpu": "1", "memory": "64Mi"}},
        "securityContext": CONTAINER_SECURITY,
    }
    metadata = {
        "namespace": install.namespace,
        "generateName": "image-check-",
        "labels": {**install.pods.labels, "sidecar.istio.io/inject": "false"},
    }
    spec = {"containers": [container], "restartPolicy": "Never", "automountServiceAccountToken": False}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": placement(install) | spec}


def disruption_budget(namespace: str, name: str, max_disrupted: int | str = 1) -> Json:
    spec = {
        "selector": {"matchLabels": selector(name)},
        "maxUnavailable": max_disrupted,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    return manifest("policy/v1", "PodDisruptionBudget", namespace, name, spec=spec)


def autoscaler(namespace: str, name: str, args: Autoscaling) -> Json:
    targets = present(cpu=args.cpu_percent, memory=args.memory_percent)
    spec = present(
        scaleTargetRef={"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
        minReplicas=args.min_replicas,
        maxReplicas=args.max_replicas,
        metrics=[utilization(resource, percent) for resource, percent in targets.items()],
        behavior=args.behavior,
    )
    return manifest("autoscaling/v2", "HorizontalPodAutoscaler", namespace, name, spec=spec)


def claim(namespace: str, name: str, size: str, access_mode: str, storage_class: str | None) -> Json:
    spec = present(accessModes=[access_mode], resources={"requests": {"storage": size}}, storageClassName=storage_class)
    # Most classes bind a claim only once a pod uses it.
    return manifest("v1", "PersistentVolumeClaim", namespace, name, annotations=SKIP_AWAIT, spec=spec)


def probe(path: str, port: int | str, *, every: int, failures: int, scheme: str | None = None) -> Json:
    get = present(path=path, port=port, scheme=scheme)
    return {"httpGet": get, "periodSeconds": every, "timeoutSeconds": 5, "failureThreshold": failures}


def identity_annotation(account_annotations: Mapping[str, Input[str]]) -> dict[str, Output[str]]:
    """For a pod's template. A cloud reads the account's annotations only when it is created, so a change rolls it."""
    return {names.IDENTITY: identity_of(account_annotations)} if account_annotations else {}


def identity_of(account_annotations: Mapping[str, Input[str]]) -> Output[str]:
    return Output.from_input(dict(account_annotations)).apply(digest)


def _template(install: FoundationArgs, args: WorkloadArgs, roles: Sequence[ConfiguredRole]) -> Json:
    mounts = list({mount.name: mount for role in roles for mount in (_SCRATCH, *role.mounts)}.values())
    # Where two roles want one label, the first has it.
    labels = {key: value for role in reversed(roles) for key, value in role.labels.items()}
    labels |= {key: value for role in roles for key, value in role_selector(role.name).items()}
    restarts = {f"restart.fissile.dev/{key}": value for role in roles for key, value in role.restart_on.items()}
    restarts |= identity_annotation(args.service_account_annotations)
    spec = present(
        serviceAccountName=account_name(roles[0].name),
        terminationGracePeriodSeconds=args.termination_grace_seconds or max(role.grace_seconds for role in roles),
        containers=[_container(install, args, roles, mounts)],
        volumes=[{"name": mount.name, **mount.source} for mount in mounts],
        **_spread(args, roles),
    )
    given = placement(install) | args.pod_spec
    if "affinity" in spec and isinstance(given.get("affinity"), dict):
        # Choosing nodes must not cost the spread over zones.
        given["affinity"] = spec["affinity"] | given["affinity"]
    return {
        "metadata": present(
            labels={**install.pods.labels, **install.mesh_labels(), **labels, **selector(roles[0].name), **PART_OF},
            annotations={**install.pods.annotations, **restarts},
        ),
        "spec": spec | given,
    }


def _container(
    install: FoundationArgs, args: WorkloadArgs, roles: Sequence[ConfiguredRole], mounts: Sequence[Mount]
) -> Json:
    settings = {entry.variable: entry for role in roles for entry in role.settings}
    variables: list[Json] = [
        {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        *({"name": name, "value": _as_value(entry)} for name, entry in settings.items()),
        *(variable for role in roles for variable in role.variables),
    ]
    ports = {service.target for role in roles for service in role.services}
    return {
        "name": roles[0].name,
        "image": install.images.reference("platform"),
        "imagePullPolicy": install.images.pull_policy,
        "command": ["fissile", "serve", *(role.name for role in roles)],
        "env": list({variable["name"]: variable for variable in variables}.values()),
        "ports": [
            {"name": METRICS_PORT_NAME, "containerPort": install.common().metrics_port},
            *({"containerPort": port} for port in sorted(ports)),
        ],
        "volumeMounts": [
            present(name=mount.name, mountPath=mount.path, readOnly=None if mount.writable else True)
            for mount in mounts
        ],
        "resources": args.resources.resolved(),
        "securityContext": CONTAINER_SECURITY,
        "startupProbe": probe("/healthz", METRICS_PORT_NAME, every=1, failures=180),
        "livenessProbe": probe("/healthz", METRICS_PORT_NAME, every=10, failures=6),
        "readinessProbe": probe("/readyz", METRICS_PORT_NAME, every=2, failures=3),
        "terminationMessagePath": install.pods.termination_message_path,
        "terminationMessagePolicy": install.pods.termination_message_policy,
    }


def _as_value(settings: Settings) -> Input[str]:
    """It is an output if a field is one, as a bucket's name may be."""
    deferred: list[Output[Any]] = []
    msgspec.json.encode(settings, enc_hook=deferred.append)

    def encoded(values: Sequence[Any]) -> str:
        known = dict(zip(map(id, deferred), values, strict=True))
        text = msgspec.json.encode(settings, order="sorted", enc_hook=lambda output: known[id(output)]).decode()
        # Kubernetes expands `$(NAME)` in a value, and reads `$$` as `$`.
        return text.replace("$", "$$")

    return Output.all(*deferred).apply(encoded) if deferred else encoded([])


def _spread(args: WorkloadArgs, roles: Sequence[ConfiguredRole]) -> Json:
    if not args.several or args.spread == "none":
        return {}
    replicas = {"labelSelector": {"matchLabels": selector(roles[0].name)}, "matchLabelKeys": ["pod-template-hash"]}
    otherwise = "DoNotSchedule" if args.spread == "required" else "ScheduleAnyway"
    nodes = {"topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": otherwise, "maxSkew": 1, **replicas}
    # Not a second constraint: the scheduler scores a node with no zone label by neither, and many nodes have none.
    zones = {"weight": 100, "podAffinityTerm": {"topologyKey": "topology.kubernetes.io/zone", **replicas}}
    return {
        "topologySpreadConstraints": [nodes],
        "affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [zones]}},
    }
