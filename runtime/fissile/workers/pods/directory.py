"""The workers of every served namespace, from a watch on their pods."""

from typing import NoReturn

from fissile.control.informer import Informer, Scope
from fissile.model.kinds import POD
from fissile.model.resources.core import Generic
from fissile.settings.workers import WORKER_LABEL
from fissile.store.base import Store
from fissile.workers.base import Worker
from fissile.workers.feed import WorkerFeed
from fissile.workers.pods import label_keys
from fissile.workers.pods.views import trim_pod, worker_of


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
