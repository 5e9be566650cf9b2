"""Watches the pods of every served namespace, and converts each to a Worker with the reason why it does not start.

Whoever can write pods in a namespace can forge everything here but the namespace itself. So the namespace
alone decides which key a worker is addressed with, and whose calls it may get.
"""

import re
from typing import NoReturn

from fissile.control.informer import Informer, Scope
from fissile.model import names
from fissile.model.kinds import POD
from fissile.model.pods import safety
from fissile.model.resources.core import Generic
from fissile.model.schema.fields import Json
from fissile.settings.workers import AGENT_PORT_NAME, WORKER_LABEL
from fissile.store.base import Store
from fissile.workers.base import Worker, WorkerFeed
from fissile.workers.pods import label_keys

_LABELS = (WORKER_LABEL, label_keys.GROUP, label_keys.MEMBER, label_keys.CRASHED, names.OWNER_UID)
_ANNOTATIONS = (
    label_keys.OWNER,
    label_keys.VERSION,
    label_keys.REVISIONS,
    label_keys.IMAGES,
    label_keys.PROTOCOL,
    label_keys.CRASHED_AT,
    names.IDENTITY,
)
_STARTING = ("ContainerCreating", "PodInitializing", "CrashLoopBackOff")
_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")
MAX_ERROR_LENGTH = 1000
UNSCHEDULED = "no node can take it"
_EXIT = re.compile(rf"container (?!{safety.AGENT} )\S+ (ran out of memory.*|exited with code \d+)")


class PodDirectory(WorkerFeed):
    """The WorkerDirectory of a cluster. It only lists and watches pods, and leaves out builders and crashed ones."""

    _of_builders = False

    def __init__(self, store: Store, tenants: Scope) -> None:
        super().__init__()
        self._pods = Informer(store, POD, tenants, {WORKER_LABEL: None}, trim_pod)
        self._pods.subscribe(self._on_pod)

    async def run(self) -> NoReturn:
        await self._pods.run()

    async def synced(self) -> None:
        await self._pods.synced()

    def _on_pod(self, old: Generic | None, new: Generic | None) -> None:
        if pod := new or old:
            is_worker = new and self._is_mine(new) and label_keys.CRASHED not in new.metadata.labels
            self._publish(pod.key, self._worker_of(pod) if is_worker else None)

    def _worker_of(self, pod: Generic) -> Worker:
        return worker_of(pod)

    def _is_mine(self, part: Generic) -> bool:
        return (part.metadata.labels.get(WORKER_LABEL) == "builder") == self._of_builders


def trim_pod(raw: Json) -> Json:
    """A few hundred bytes of the several thousand, as every router keeps every worker."""
    metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    ready = _condition(status, "Ready").get("status") == "True"
    return {
        "metadata": {
            **{field: metadata.get(field) for field in ("namespace", "name", "resourceVersion", "deletionTimestamp")},
            "labels": {name: labels[name] for name in _LABELS if name in labels},
            "annotations": {name: annotations[name] for name in _ANNOTATIONS if name in annotations},
        },
        "spec": {"account": spec.get("serviceAccountName", ""), "node": spec.get("nodeName", "")},
        "status": {
            "address": _address(spec, status),
            "ready": ready,
            "error": "" if ready else _error(spec, status, "deletionTimestamp" in metadata)[:MAX_ERROR_LENGTH],
        },
    }


def worker_of(pod: Generic, images: frozenset[str] | None = None) -> Worker:
    """Given the install's present `images`, it tells whether the worker is outdated."""
    metadata, stopping = pod.metadata, bool(pod.metadata.deletion_timestamp)
    is_current = images is None or images.issuperset(metadata.annotations.get(label_keys.IMAGES, "").split(" "))
    return Worker(
        namespace=metadata.namespace,
        name=metadata.name,
        group=metadata.labels.get(label_keys.GROUP, ""),
        version=metadata.annotations.get(label_keys.VERSION, ""),
        owner_uid=metadata.labels.get(names.OWNER_UID, ""),
        claimed=label_keys.MEMBER not in metadata.labels,
        address=pod.status["address"],
        ready=bool(pod.status["ready"] and pod.status["address"] and not stopping),
        machine=pod.spec["node"],
        stopping=stopping,
        outdated=not is_current,
        encrypts=label_keys.PROTOCOL in metadata.annotations,
        revisions=frozenset(filter(None, metadata.annotations.get(label_keys.REVISIONS, "").split(","))),
        provisioned=metadata.labels.get(names.PROVISIONED) == "true",
        error=pod.status["error"],
    )


def cause_of_exit(error: str) -> str:
    """The part of a worker's error that says how its runtime ended, without its last output."""
    return found[0] if (found := _EXIT.match(error)) else ""


def deployment_error(status: Json) -> str:
    """A quota, Pod Security or an admission webhook refuses its pods."""
    failure = _condition(status, "ReplicaFailure")
    if failure.get("status") != "True":
        return ""
    return f"the cluster refuses its pods: {failure.get('message', '')}"[:MAX_ERROR_LENGTH]


def _condition(status: Json, type_: str) -> Json:
    return next((condition for condition in status.get("conditions", ()) if condition["type"] == type_), {})


def _address(spec: Json, status: Json) -> str:
    # A finished pod's address goes to another, and one on the host's network has the node's.
    if not (ip := status.get("podIP")) or spec.get("hostNetwork") or status.get("phase") in ("Failed", "Succeeded"):
        return ""
    for container in spec["containers"]:
        for port in container.get("ports", ()) if container["name"] == safety.AGENT else ():
            if port.get("name") == AGENT_PORT_NAME:
                return f"[{ip}]:{port['containerPort']}" if ":" in ip else f"{ip}:{port['containerPort']}"
    return ""


def _error(spec: Json, status: Json, stopping: bool) -> str:
    if status.get("reason"):
        return f"{status['reason']}: {status.get('message', '')}"
    if (scheduled := _condition(status, "PodScheduled")).get("status") == "False":
        return f"{UNSCHEDULED}: {scheduled.get('message') or scheduled.get('reason')}"
    containers = {container["name"]: container for container in [*spec.get("initContainers", ()), *spec["containers"]]}
    states = {state["name"]: state for state in status.get("initContainerStatuses", ()) if not state.get("ready")}
    states |= {state["name"]: state for state in status.get("containerStatuses", ())}
    errors = (_container_error(containers[name], states[name], stopping) for name in containers if name in states)
    return next(filter(None, errors), "")


def _container_error(container: Json, status: Json, stopping: bool) -> str:
    name, state = container["name"], status.get("state", {})
    waiting = state.get("waiting", {})
    reason, message = waiting.get("reason"), waiting.get("message", "")
    if reason in _PULL_ERRORS:
        return f"the image {container.get('image')} cannot be pulled; check its name and pull secret ({message})"
    if reason and reason not in _STARTING:
        return f"container {name} cannot start: {message or reason}"
    # Being stopped is not an error.
    ended = (not stopping and state.get("terminated")) or status.get("lastState", {}).get("terminated")
    if not ended:
        return ""
    if ended.get("reason") == "OOMKilled":
        limit = container.get("resources", {}).get("limits", {}).get("memory")
        cause = f"it used more than its limit of {limit}; raise the limit or use less" if limit else "its node had none"
        return f"container {name} ran out of memory: {cause}"
    again = " and keeps crashing" if reason == "CrashLoopBackOff" else ""
    last_output = ended.get("message", "").strip()[-500:]
    return f"container {name} exited with code {ended.get('exitCode')}{again}" + (last_output and f": {last_output}")
