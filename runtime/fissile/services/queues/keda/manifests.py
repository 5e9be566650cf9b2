"""Manifests of the objects that a `mqtkind: keda` trigger owns. No I/O."""

import base64
import copy
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import msgspec

from fissile.model import names
from fissile.model.kinds import DEPLOYMENT, QUEUE_TRIGGER, SCALED_OBJECT, SECRET, TRIGGER_AUTHENTICATION, Kind
from fissile.model.pods import safety
from fissile.model.resources.queuetrigger import MessageQueueTrigger
from fissile.model.resources.revision import SERVICE_ACCOUNT_ANNOTATION, digest
from fissile.model.schema.fields import Json
from fissile.services.queues.keda.scalers import KedaScaler, daily_wake, scaler_for, triggers_metadata
from fissile.services.queues.pod import ASSIGNMENT_FILE, METRICS_PORT, Assignment
from fissile.services.queues.subscription import InvalidSpec, TriggerError
from fissile.settings.triggers import QueueSettings
from fissile.settings.workers import WorkerSettings
from fissile.workers.pods.podspec import RESTRICTED

_REQUESTS = {"requests": {"cpu": "25m", "memory": "64Mi"}}
_PLACEMENT = ("nodeSelector", "tolerations", "affinity", "runtimeClassName")


@dataclass(frozen=True)
class KedaPlan:
    trigger: MessageQueueTrigger
    assignment: Assignment
    service_accounts: Collection[str]
    settings: QueueSettings
    pods: WorkerSettings
    identity: str = ""  # see `Tenants.identity`


def object_names(trigger_name: str) -> dict[Kind[Any], str]:
    """In the order in which they are made."""
    return {
        SECRET: f"{names.AGENT_KEY_PREFIX}queue-{trigger_name}",
        DEPLOYMENT: trigger_name,
        TRIGGER_AUTHENTICATION: f"{trigger_name}-auth-trigger",
        SCALED_OBJECT: trigger_name,
    }


def build_objects(plan: KedaPlan) -> dict[Kind[Any], Json]:
    """Raises TriggerError."""
    metadata, scaler = plan.trigger.metadata, scaler_for(plan.assignment.subscription, plan.trigger.spec.metadata)
    # One Secret holds the key and the broker's parameters, so neither the pod nor KEDA reads any other.
    files = {name: value.encode() for name, value in scaler.credentials.items()}
    files[ASSIGNMENT_FILE.name] = msgspec.json.encode(plan.assignment, order="sorted")
    data = {name: base64.b64encode(content).decode() for name, content in files.items()}
    credentials, version = _authentication(plan, scaler), digest(data)
    bodies: dict[Kind[Any], Json] = {
        SECRET: {"data": data},
        DEPLOYMENT: {"spec": _deployment(plan, version)},
        SCALED_OBJECT: {"spec": _scaled_object(plan, scaler, version, has_credentials=bool(credentials))},
    }
    if credentials:
        bodies[TRIGGER_AUTHENTICATION] = {"spec": credentials}
    labels = _labels(plan) | {names.OWNER_UID: metadata.uid}  # by which a destroy finds what the platform made
    meta = {"labels": labels, "annotations": {}, "ownerReferences": [QUEUE_TRIGGER.owner_reference(metadata)]}
    return {
        kind: kind.manifest(metadata.namespace, name, meta, **bodies[kind])
        for kind, name in object_names(metadata.name).items()
        if kind in bodies
    }


def _labels(plan: KedaPlan) -> dict[str, str]:
    return {"app": names.label_value(plan.trigger.metadata.name), names.QUEUE_TRIGGER_UID: plan.trigger.metadata.uid}


def _deployment(plan: KedaPlan, version: str) -> Json:
    identity = {names.IDENTITY: plan.identity} if plan.identity else {}
    meta = {
        "labels": plan.pods.pod_labels | _labels(plan) | {names.OWNER_UID: plan.trigger.metadata.uid},
        "annotations": plan.pods.pod_annotations | {"fissile.dev/version": version} | identity,
    }
    return {"selector": {"matchLabels": _labels(plan)}, "template": {"metadata": meta, "spec": _pod(plan)}}


def _pod(plan: KedaPlan) -> Json:
    trigger, given = plan.trigger, plan.trigger.spec.podspec
    sized = next((each["resources"] for each in given.get("containers") or () if each.get("resources")), None)
    assignment = {"name": "assignment", "secret": {"secretName": object_names(trigger.metadata.name)[SECRET]}}
    alive = {"httpGet": {"path": "/healthz", "port": METRICS_PORT}, "timeoutSeconds": 5}
    container = {
        "name": "consumer",
        "image": plan.pods.agent_image,
        "imagePullPolicy": plan.pods.pull_policy,
        "command": ["python", "-m", "fissile.node.consumer"],
        "ports": [{"name": "http-metrics", "containerPort": METRICS_PORT}],
        "resources": sized or plan.settings.consumer_resources or _REQUESTS,
        "securityContext": copy.deepcopy(RESTRICTED),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "assignment", "mountPath": str(ASSIGNMENT_FILE.parent), "readOnly": True},
            {"name": "tmp", "mountPath": "/tmp"},
        ],
        "readinessProbe": alive | {"httpGet": {"path": "/readyz", "port": METRICS_PORT}, "periodSeconds": 2},
        "livenessProbe": alive | {"periodSeconds": 10, "failureThreshold": 9},
    }
    pod: Json = {field: given[field] for field in _PLACEMENT if given.get(field)} | {
        "nodeSelector": {"kubernetes.io/os": "linux", **(given.get("nodeSelector") or {})},
        "containers": [container],
        "volumes": [assignment, {"name": "tmp", "emptyDir": {}}],
        "imagePullSecrets": [{"name": name} for name in plan.pods.pull_secrets],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": int(plan.settings.drain_seconds) + 10,
    }
    if account := trigger.metadata.annotations.get(SERVICE_ACCOUNT_ANNOTATION):
        pod["serviceAccountName"] = account
    ours = {"volumes": [assignment]}
    if errors := safety.pod_errors(pod, service_accounts=plan.service_accounts, ours=ours, owner="trigger"):
        raise TriggerError("InvalidPodSpec", "; ".join(errors))
    return pod


def _authentication(plan: KedaPlan, scaler: KedaScaler) -> Json:
    metadata, credentials = plan.trigger.metadata, dict[str, Any]()
    if scaler.credentials:
        secret = object_names(metadata.name)[SECRET]
        credentials["secretTargetRef"] = [
            {"parameter": key, "name": secret, "key": key} for key in sorted(scaler.credentials)
        ]
    if scaler.pod_identity and metadata.annotations.get(SERVICE_ACCOUNT_ANNOTATION):
        credentials["podIdentity"] = scaler.pod_identity
    return credentials


def _scaled_object(plan: KedaPlan, scaler: KedaScaler, version: str, *, has_credentials: bool) -> Json:
    spec, name = plan.trigger.spec, plan.trigger.metadata.name
    numbers = {
        "pollingInterval": spec.polling_interval,
        "cooldownPeriod": spec.cooldown_period,
        "minReplicaCount": spec.min_replica_count,
        "maxReplicaCount": spec.max_replica_count,
    }
    for field, value in numbers.items():
        if value is not None and value < (least := int(field in ("pollingInterval", "maxReplicaCount"))):
            raise InvalidSpec(f"spec.{field} must be {least} or more")
    if (spec.min_replica_count or 0) > (spec.max_replica_count or 100):
        raise InvalidSpec("spec.minReplicaCount is above maxReplicaCount: lower it, or raise that")
    credentials = {"authenticationRef": {"name": object_names(name)[TRIGGER_AUTHENTICATION]}} if has_credentials else {}
    # KEDA reads a Secret again only after an error or an edit, and would go on watching the old broker.
    scalers = [each | {"fissileVersion": version} for each in triggers_metadata(plan.assignment.subscription, scaler)]
    triggers = [{"type": spec.message_queue_type, "metadata": metadata, **credentials} for metadata in scalers]
    wakes = daily_wake(plan.assignment.subscription, spec.polling_interval or 30)
    triggers += [{"type": "cron", "metadata": metadata} for metadata in wakes]
    # KEDA's own name for the autoscaler, `keda-hpa-NAME`, must fit a label.
    autoscaler = {"advanced": {"horizontalPodAutoscalerConfig": {"name": name}}} if len(f"keda-hpa-{name}") > 63 else {}
    return {field: value for field, value in numbers.items() if value is not None} | {
        **autoscaler,
        "scaleTargetRef": {"name": name},
        "triggers": triggers,
    }
