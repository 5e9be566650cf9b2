"""Builds a group's Deployment, Service, autoscaler and key. None holds a number of replicas: see `replicas_for`."""

import base64
import json

from fissile.auth.keys import Keyring
from fissile.model import names
from fissile.model.kinds import AUTOSCALER, DEPLOYMENT, NETWORK_POLICY, SECRET, SERVICE
from fissile.model.pods import safety
from fissile.model.resources.function import DEFAULT_CPU_PERCENT, utilization
from fissile.model.schema.fields import Json
from fissile.protocol.agent import PROTOCOL
from fissile.settings.workers import AGENT_PORT_NAME, WORKER_LABEL, WorkerSettings
from fissile.workers.base import Autoscaling, Group
from fissile.workers.merge import upstream_port
from fissile.workers.pods import label_keys
from fissile.workers.pods.podspec import RUNTIME_PORT_NAME, is_builtin, key_name

_DEFAULT_METRIC = utilization("cpu", DEFAULT_CPU_PERCENT)
_ISTIO_INJECT = "sidecar.istio.io/inject"
# The agent needs no cloud identity, so the webhooks that inject one are asked to pass it over.
_IDENTITY_OPT_OUTS = ("eks.amazonaws.com/skip-containers", "azure.workload.identity/skip-containers")


def build_deployment(
    group: Group, pod: Json, settings: WorkerSettings, *, identity: str = "", all_at_once: bool = False
) -> Json:
    """`all_at_once` is for one whose present pods are of no use, and may hold the room that their successors need."""
    membership = {WORKER_LABEL: group.template.purpose, label_keys.MEMBER: group.name}
    labels = settings.pod_labels | _labels(group) | membership
    annotations = {
        # Its emptyDirs hold only copies.
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
        **(dict.fromkeys(_IDENTITY_OPT_OUTS, safety.AGENT) if group.template.service_account else {}),
        **settings.pod_annotations,
        **label_keys.inherited(group.annotations),
        label_keys.MAIN_CONTAINER: pod["containers"][0]["name"],
        label_keys.OWNER: json.dumps(group.owner, sort_keys=True),
        label_keys.VERSION: group.version,
        label_keys.PROTOCOL: str(PROTOCOL),
        **({names.IDENTITY: identity} if identity else {}),
        label_keys.IMAGES: " ".join(sorted(own_images(settings) & {each["image"] for each in pod["containers"]})),
    }
    if settings.istio and group.template.external_network:
        labels[_ISTIO_INJECT] = annotations[_ISTIO_INJECT] = "false"
    rolling = {"maxSurge": "20%", "maxUnavailable": "100%" if all_at_once else "20%"}
    spec = {
        "selector": {"matchLabels": {label_keys.MEMBER: group.name}},
        "revisionHistoryLimit": 0,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": rolling},
        "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
    }
    return DEPLOYMENT.manifest(group.namespace, group.name, _metadata(group, settings), spec=spec)


def own_images(settings: WorkerSettings) -> frozenset[str]:
    return frozenset([settings.agent_image, *settings.images.values()])


def build_service(group: Group, pod: Json, settings: WorkerSettings) -> Json:
    main = pod["containers"][0]
    has_no_port = group.template.purpose != "container" and is_builtin(main, settings)
    target = AGENT_PORT_NAME if has_no_port else upstream_port(group.template, main)
    spec = {
        "selector": {label_keys.MEMBER: group.name},
        "ports": [{"name": RUNTIME_PORT_NAME, "port": 80, "targetPort": target}],
    }
    return SERVICE.manifest(group.namespace, group.name, _metadata(group, settings), spec=spec)


def build_autoscaler(group: Group, scaling: Autoscaling, pod: Json, settings: WorkerSettings) -> Json:
    spec = {
        "scaleTargetRef": {"apiVersion": DEPLOYMENT.api_version, "kind": DEPLOYMENT.name, "name": group.name},
        "minReplicas": _floor(group, scaling),
        "maxReplicas": max(scaling.maximum, scaling.minimum, 1),
        "metrics": [_on_container(metric, pod["containers"][0]) for metric in scaling.metrics or [_DEFAULT_METRIC]],
        **({"behavior": scaling.behavior} if scaling.behavior else {}),
    }
    return AUTOSCALER.manifest(group.namespace, group.name, _metadata(group, settings), spec=spec)


def build_policies(namespace: str, settings: WorkerSettings) -> list[Json]:
    """An unlisted namespace's NetworkPolicies, named apart from those that it gets if it is listed later."""
    labels = {"labels": {names.OWNER_UID: "install"}}  # by which a destroy finds them
    return [
        NETWORK_POLICY.manifest(namespace, f"{one['metadata']['name']}-default", labels, spec=one["spec"])
        for one in settings.policies
    ]


def build_key(namespace: str, owner: Json, keys: Keyring, settings: WorkerSettings) -> Json:
    data = {name: base64.b64encode(key).decode() for name, key in (("key", keys.current), ("oldKey", keys.old)) if key}
    metadata = {
        "labels": {label_keys.AGENT_KEY: "true", names.OWNER_UID: owner["uid"]},
        "annotations": {label_keys.OWNER: json.dumps(owner, sort_keys=True)},
        "ownerReferences": owner_references(owner, settings),
    }
    return SECRET.manifest(namespace, key_name(owner["uid"]), metadata, data=data)


def owner_references(owner: Json, settings: WorkerSettings) -> list[Json]:
    """As a controller, or `kubectl drain` would refuse to evict a claimed pod."""
    return [owner | {"controller": True}] if settings.owner_references else []


def replicas_for(group: Group, live: int | None) -> int:
    """The replicas to write. The autoscaler has the same floor and leaves 0 alone, so neither undoes the other."""
    if group.size == 0:
        return 0
    if not group.autoscaling:
        return group.size or live or 0
    if group.size is None and live is not None:
        return live
    return max(live or 0, _floor(group, group.autoscaling))


def unmeasurable(autoscaler: Json, pod: Json) -> list[str]:
    """Warns of each utilization metric whose resource has no request, of which it would be a share."""
    spec, resources = autoscaler["spec"], pod["containers"][0].get("resources", {})
    given = {*(resources.get("requests") or ()), *(resources.get("limits") or ())}
    sources = [metric["containerResource"] for metric in spec["metrics"] if metric.get("containerResource")]
    return [
        f"it cannot scale on {source['name']} unless its container requests some; set a minimum for it"
        for source in sources
        if spec["maxReplicas"] > spec["minReplicas"] and source["target"].get("type") == "Utilization"
        if source["name"] not in given and source.get("container") == pod["containers"][0]["name"]
    ]


def _floor(group: Group, scaling: Autoscaling) -> int:
    return max(scaling.minimum, min(group.size or 0, scaling.maximum), 1)


def _on_container(metric: Json, main: Json) -> Json:
    """Narrows a Resource metric to one container, as the agent's and the sidecars' use must not count."""
    resource = metric.get("resource")
    if metric.get("type") != "Resource" or not isinstance(resource, dict):
        return metric
    return {"type": "ContainerResource", "containerResource": resource | {"container": main["name"]}}


def _labels(group: Group) -> dict[str, str]:
    pool = {} if group.autoscaling else {names.MANAGED: "true"}
    if group.template.purpose == "builder":
        pool = {WORKER_LABEL: "builder"}
    own = {label_keys.GROUP: group.name, names.OWNER_UID: group.owner["uid"]}
    return label_keys.inherited(group.labels) | pool | own


def _metadata(group: Group, settings: WorkerSettings) -> Json:
    return {
        "labels": _labels(group),
        "annotations": label_keys.inherited(group.annotations),
        "ownerReferences": owner_references(group.owner, settings),
    }
