"""The fleet: every function's scaler, over one set of groups and instances. It serves the routers' demand reports."""

import asyncio
import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import NoReturn
from weakref import WeakKeyDictionary

from msgspec import structs

from fissile.base.aio import Signal, move_on_after
from fissile.base.tasks import run_together
from fissile.model.schema.fields import Metadata
from fissile.protocol.capacity import HOLD_SECONDS, Demand, EndpointSet
from fissile.services.executor.groups import Groups
from fissile.services.executor.instances import Instance, Instances, Owner
from fissile.services.executor.metrics import Metrics
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.preload import PreloadManager
from fissile.services.executor.scaling.admission import NodeDemand
from fissile.services.executor.scaling.base import BaseFleet, has_update
from fissile.services.executor.scaling.scaler import Scaler
from fissile.services.executor.scaling.starter import Starter
from fissile.settings.executor import ExecutorSettings
from fissile.workers.base import Worker, Workers
from fissile.workers.room import Room

UPGRADE_DELAY_SECONDS = 20  # the pools and the routers roll first
UPGRADE_INTERVAL_SECONDS = 5
UPGRADE_RETRY_SECONDS = 60
UPGRADE_SHARE = 0.1


class Fleet(BaseFleet[Scaler]):
    """An executor makes a new one each time it becomes leader."""

    def __init__(
        self,
        workers: Workers,
        settings: ExecutorSettings,
        owner_gone: Callable[[str, str], bool],
        on_status_change: Callable[[str], None],
    ) -> None:
        """`on_status_change` takes the uid of a Function or an Environment whose status may need to change."""
        super().__init__()
        self._metrics = Metrics()
        self._scaler_added = Signal()
        self._on_status_change, self._agent_of = on_status_change, workers.agent
        self._now = asyncio.get_running_loop().time
        self.groups: Groups = Groups(workers, owner_gone, self._group_changed)
        self.instances = Instances(workers, self._scaler_of, owner_gone, self._instance_gone)
        self.preloads = PreloadManager(workers, self.groups, self.instances, settings)
        self._starter = Starter(self.groups, self.instances, self.preloads, settings, self._metrics)
        self.node: NodeDemand | None = None  # if the workers share one machine's memory
        if isinstance(workers, Room):
            self.node = NodeDemand(workers, self._by_uid, self.groups, self.instances)
            self._starter.admit = self.node.admit
            workers.follow(self.node)
        workers.subscribe(self._worker_changed)
        workers.subscribe_groups(self.groups.group_changed)

    async def run(self) -> NoReturn:
        try:
            loops = {"groups": self.groups.run(), "workers": self.instances.run(), "preloads": self.preloads.run()}
            upgrader = WorkerUpgrader(self._starter, self._by_uid.values)
            await run_together(loops | {"starts": self._starter.background.run(), "upgrader": upgrader.run()})
        finally:
            for scaler in self._by_uid.values():
                scaler.close()

    def metrics_text(self) -> str:
        return self._metrics.text() + self.preloads.metrics() + (self.node.room.metrics() if self.node else "")

    def lacks_room(self, function_uid: str) -> str:
        """Why a start of the function waits, if it is for room on the node."""
        return self.node.room.lacks_room(function_uid) if self.node else ""

    def _create(self, function: Metadata) -> Scaler:
        self._metrics.watch(function)
        self._scaler_added.notify()
        return Scaler(function, self._starter, partial(self._on_status_change, function.uid), self._agent_of)

    def _removed(self, scaler: Scaler) -> None:
        scaler.close()
        self.groups.release(scaler.uid)
        self.preloads.forget(scaler.uid)
        self._metrics.forget(scaler.uid)
        if self.node:
            self.node.room.forget(scaler.uid)
        for instance in self.instances.of(scaler.owner):
            self.instances.enqueue(instance)

    def _worker_changed(self, old: Worker | None, new: Worker | None) -> None:
        self.instances.worker_changed(old, new)
        if worker := new or old:
            self.groups.worker_changed(worker, gone=new is None)
            self.preloads.worker_changed(worker, gone=new is None)

    async def report(self, demand: Demand) -> EndpointSet:
        """Records a router's demand, and holds the reply until it has something new for that router."""
        key = demand.namespace, demand.function
        if demand.waiting:
            self.on_demand(demand)
        async with move_on_after(HOLD_SECONDS):
            # A router's watch may be ahead of ours.
            while key not in self._by_key and demand.waiting:
                await self._scaler_added.wait()
            if scaler := self._by_key.get(key):
                scaler.demand.record(demand, self._now())
                for instance in self.instances.of(scaler.owner):
                    if instance.serving and instance.worker.name in demand.gone:
                        self.instances.enqueue(instance)
                scaler.reconcile()
                while demand.waiting and not has_update(scaler.endpoints(), demand):
                    await scaler.changed.wait()
        scaler = self._by_key.get(key)
        if scaler is None:
            return EndpointSet()
        contended = any(other.router != demand.router for other in scaler.demand.current(self._now()))
        return structs.replace(scaler.endpoints(), contended=contended, lacks_room=self.lacks_room(scaler.uid))

    def _scaler_of(self, owner: Owner) -> Scaler | None:
        scaler = self._by_uid.get(owner[1])
        return scaler if scaler and scaler.owner == owner else None

    def _group_changed(self, holder: str) -> None:
        if scaler := self._by_uid.get(holder):
            scaler.groups_changed()
        self._on_status_change(holder)

    def _instance_gone(self, instance: Instance) -> None:
        if self._scaler_of(instance.owner):
            self._metrics.count_lifetime(instance.function_uid, self._now() - instance.since)
            self._on_status_change(instance.function_uid)


class WorkerUpgrader:
    """Rolling replacement, after an upgrade, of the workers that an earlier version of the platform made.

    A worker that has code has left its Deployment, so a busy function would otherwise keep its old agent for ever.
    The successor loads first. If it cannot, the old worker serves on.
    """

    def __init__(self, starter: Starter, scalers: Callable[[], Iterable[Scaler]]) -> None:
        self._starter = starter
        self._scalers = scalers
        self._not_before: WeakKeyDictionary[Instance, float] = WeakKeyDictionary()
        self._loop = asyncio.get_running_loop()

    async def run(self) -> NoReturn:
        await asyncio.sleep(UPGRADE_DELAY_SECONDS)
        while True:
            due = [(scaler, *each) for scaler in self._scalers() for each in self._outdated(scaler)]
            await asyncio.gather(*(self._replace(*each) for each in due[: math.ceil(len(due) * UPGRADE_SHARE)]))
            await asyncio.sleep(UPGRADE_INTERVAL_SECONDS)

    def _outdated(self, scaler: Scaler) -> Iterable[tuple[RevisionPlan, Instance]]:
        plan, now = scaler.assignment.serving, self._loop.time()
        if plan is None or plan.deployment or scaler.assignment.error:
            return
        for each in self._starter.instances.of(scaler.owner):
            is_current = each.serving and each.identity == plan.identity and not each.replaced
            if is_current and each.worker.outdated and self._not_before.get(each, now) <= now:
                yield plan, each

    async def _replace(self, scaler: Scaler, plan: RevisionPlan, old: Instance) -> None:
        finished: asyncio.Future[Exception | None] = self._loop.create_future()
        # As a trial, it waits behind the starts that calls need.
        start = self._starter.start(plan, lambda _, error: finished.set_result(error), trial=True)
        failed = await asyncio.shield(finished)
        # The successor is outdated too if its pool has not rolled, and may be for as long as the pool cannot.
        for each in self._starter.instances.of(scaler.owner):
            if each is old or each.worker.name == start.worker:
                self._not_before[each] = self._loop.time() + UPGRADE_RETRY_SECONDS
        if not failed:
            old.replaced = True
            self._starter.instances.enqueue(old)
            scaler.reconcile()
