"""Keeps a function's latest crashed pod for a while, as a cluster may have its log nowhere else.

Such a pod is no worker any more, and its restarted runtime is empty. A container function's would run its code
again, so that is not kept.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from fissile.agent.core import RUNTIME_EXITED
from fissile.control.informer import Informer
from fissile.control.queue import WorkQueue
from fissile.kube.errors import NotFound
from fissile.model import names
from fissile.model.kinds import FUNCTION, POD
from fissile.model.resources.core import Generic
from fissile.model.schema.fields import Metadata
from fissile.protocol.agent import AgentState
from fissile.settings.workers import WORKER_LABEL, WorkerSettings
from fissile.store.rest import RestStore
from fissile.workers.pods import label_keys, manifests

KEPT_SECONDS = 600
MAX_PER_NAMESPACE = 3
GRACE_SECONDS = 5


class CrashedPod(NamedTuple):
    since: float
    name: str
    function_uid: str


def surplus(pods: Iterable[CrashedPod], now: float) -> list[CrashedPod]:
    """The pods to delete: all but the latest of each function, among the latest few that are not too old."""
    newest_first = sorted(pods, reverse=True)
    latest: dict[str, CrashedPod] = {}
    for pod in newest_first:
        if now - pod.since < KEPT_SECONDS and len(latest) < MAX_PER_NAMESPACE:
            latest.setdefault(pod.function_uid, pod)
    return [pod for pod in newest_first if pod not in latest.values()]


def has_crashed(pod: Generic, state: AgentState) -> bool:
    """The agent knows before the kubelet does. One that was restarted too knows only why each load ended."""
    exited = state.get("crashed") or any(load.get("reason") == RUNTIME_EXITED for load in state["loads"])
    return bool(exited) and pod.metadata.labels.get(WORKER_LABEL) == "environment"


class CrashedPods:
    def __init__(
        self, store: RestStore, pods: Informer[Generic], settings: WorkerSettings, is_over_quota: Callable[[str], bool]
    ) -> None:
        """`is_over_quota` says whether a namespace's quota refuses pods, in which case it keeps none."""
        self._store, self._settings, self._is_over_quota = store, settings, is_over_quota
        self._kept_in = pods.index(lambda pod: [(pod.metadata.namespace, "")] if _is_kept(pod) else [])
        self._queue: WorkQueue[str] = WorkQueue("crashed pods", self._sweep)
        pods.subscribe(lambda _old, new: self.review(new.metadata.namespace) if new and _is_kept(new) else None)

    async def run(self) -> NoReturn:
        await self._queue.run()

    def review(self, namespace: str) -> None:
        self._queue.add(namespace)

    async def keep(self, pod: Generic) -> bool:
        """Takes it out of its group, and gives it to its function. False if it has none of its own."""
        labels = POD.parse(await self._store.get(POD, *pod.key)).metadata.labels
        name, uid = labels.get(names.FUNCTION_NAME), labels.get(names.FUNCTION_UID)
        if not name or not uid:
            return False
        owner = FUNCTION.owner_reference(Metadata(name=name, uid=uid))
        metadata = {
            "labels": {label_keys.CRASHED: uid, label_keys.MEMBER: None, names.MANAGED: "false"},
            "annotations": {label_keys.REVISIONS: "", label_keys.CRASHED_AT: str(time.time_ns())},
            "ownerReferences": manifests.owner_references(owner, self._settings),
        }
        await self._store.patch(POD, *pod.key, {"metadata": metadata})
        return True

    async def _sweep(self, namespace: str) -> float | None:
        pods, now = [_kept(pod) for pod in self._kept_in((namespace, ""))], time.time()
        expired = pods if pods and self._is_over_quota(namespace) else surplus(pods, now)
        for pod in expired:
            with suppress(NotFound):
                await self._store.delete(POD, namespace, pod.name, grace_seconds=GRACE_SECONDS)
        return min((pod.since + KEPT_SECONDS - now for pod in pods if pod not in expired), default=None)


def _is_kept(pod: Generic) -> bool:
    return label_keys.CRASHED in pod.metadata.labels and not pod.metadata.deletion_timestamp


def _kept(pod: Generic) -> CrashedPod:
    text = pod.metadata.annotations.get(label_keys.CRASHED_AT, "")
    since = int(text) / 1e9 if text.isdecimal() and len(text) < 20 else 0
    return CrashedPod(since, pod.metadata.name, pod.metadata.labels[label_keys.CRASHED])
