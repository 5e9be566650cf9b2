"""The executor's core. It is handed Revisions, answers routers, and never reads the Store."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from msgspec import structs

from fissile.base.tasks import run_together
from fissile.model.schema.fields import Metadata
from fissile.protocol.capacity import HOLD_SECONDS, Demand, EndpointSet
from fissile.services.executor.metrics import Metrics
from fissile.services.executor.preload.manager import PreloadManager
from fissile.services.executor.scaling.groups import Groups
from fissile.services.executor.scaling.instances import Instance, Instances, Owner
from fissile.services.executor.scaling.scaler import Scaler
from fissile.services.executor.scaling.starter import Starter
from fissile.services.executor.scaling.upgrade import WorkerUpgrader
from fissile.settings.executor import ExecutorSettings
from fissile.workers.base import Key, Worker, Workers


class Fleet:
    """One term as leader."""

    def __init__(
        self,
        workers: Workers,
        settings: ExecutorSettings,
        owner_gone: Callable[[str, str], bool],
        on_news: Callable[[str], None],
    ) -> None:
        """`on_news` takes the uid of a Function or an Environment whose status may need to change."""
        self.metrics = Metrics()
        self._by_uid: dict[str, Scaler] = {}
        self._by_key: dict[Key, Scaler] = {}
        self._appeared = asyncio.Event()
        self._on_news = on_news
        self._now = asyncio.get_running_loop().time
        self.groups = Groups(workers, owner_gone, self._group_changed)
        self.instances = Instances(workers, self._keeper_of, owner_gone, self._instance_gone)
        self.preloads = PreloadManager(workers, self.groups, self.instances, settings)
        self._starter = Starter(self.groups, self.instances, self.preloads, settings, self.metrics)
        workers.subscribe(self._worker_changed)
        workers.subscribe_groups(self.groups.group_changed)

    async def run(self) -> NoReturn:
        try:
            loops = {"groups": self.groups.run(), "workers": self.instances.run(), "preloads": self.preloads.run()}
            renewal = WorkerUpgrader(self._starter, self._by_uid.values)
            await run_together(loops | {"starts": self._starter.background.run(), "renewal": renewal.run()})
        finally:
            for scaler in self._by_uid.values():
                scaler.close()

    def scaler(self, function: Metadata) -> Scaler:
        key, uid = (function.namespace, function.name), function.uid
        if uid not in self._by_uid:
            self.forget(key)
            scaler = Scaler(function, self._starter, lambda: self._on_news(uid))
            self._by_uid[uid] = self._by_key[key] = scaler
            self.metrics.watch(function)
            self._appeared.set()
            self._appeared = asyncio.Event()
        return self._by_uid[uid]

    def forget(self, key: Key) -> None:
        if scaler := self._by_key.pop(key, None):
            del self._by_uid[scaler.uid]
            scaler.close()
            self.groups.release(scaler.uid)
            self.preloads.forget(scaler.uid)
            self.metrics.forget(scaler.uid)
            for instance in self.instances.of(scaler.owner):
                self.instances.review(instance)

    def _worker_changed(self, old: Worker | None, new: Worker | None) -> None:
        self.instances.worker_changed(old, new)
        if worker := new or old:
            self.groups.worker_changed(worker, gone=new is None)
            self.preloads.worker_changed(worker, gone=new is None)

    async def report(self, demand: Demand) -> EndpointSet:
        key = demand.namespace, demand.function
        with suppress(TimeoutError):
            async with asyncio.timeout(HOLD_SECONDS):
                # A router's watch may be ahead of ours.
                while key not in self._by_key and demand.waiting:
                    await self._appeared.wait()
                if scaler := self._by_key.get(key):
                    scaler.demand.record(demand, self._now())
                    for instance in self.instances.of(scaler.owner):
                        if instance.serving and instance.worker.name in demand.gone:
                            self.instances.review(instance)
                    scaler.settle()
                    while demand.waiting and not _is_news(scaler.supply(), demand):
                        await scaler.changed.wait()
        scaler = self._by_key.get(key)
        if scaler is None:
            return EndpointSet()
        rivals = any(other.router != demand.router for other in scaler.demand.current(self._now()))
        return structs.replace(scaler.supply(), contended=rivals)

    def _keeper_of(self, owner: Owner) -> Scaler | None:
        scaler = self._by_uid.get(owner[1])
        return scaler if scaler and scaler.owner == owner else None

    def _group_changed(self, holder: str) -> None:
        if scaler := self._by_uid.get(holder):
            scaler.groups_changed()
        self._on_news(holder)

    def _instance_gone(self, instance: Instance) -> None:
        if self._keeper_of(instance.owner):
            self.metrics.count_lifetime(instance.function_uid, self._now() - instance.since)
            self._on_news(instance.function_uid)


def _is_news(supply: EndpointSet, demand: Demand) -> bool:
    return bool(supply.failure) or any(endpoint.worker not in demand.known for endpoint in supply.endpoints)
