"""Rolling replacement, after an upgrade, of the workers that an earlier version of the platform made.

A worker that has code has left its Deployment, so a busy function would otherwise keep its old agent for ever.
The successor loads first. If it cannot, the old worker serves on.
"""

import asyncio
import math
from collections.abc import Callable, Iterable
from typing import NoReturn
from weakref import WeakKeyDictionary

from fissile.services.executor.instances import Instance
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.scaling.scaler import Scaler
from fissile.services.executor.scaling.starter import Starter

FIRST_PAUSE_SECONDS = 20  # the pools and the routers roll first
PAUSE_SECONDS = 5
RETRY_SECONDS = 60
SHARE_AT_ONCE = 0.1


class WorkerUpgrader:
    def __init__(self, starter: Starter, scalers: Callable[[], Iterable[Scaler]]) -> None:
        self._starter = starter
        self._scalers = scalers
        self._not_before: WeakKeyDictionary[Instance, float] = WeakKeyDictionary()
        self._loop = asyncio.get_running_loop()

    async def run(self) -> NoReturn:
        await asyncio.sleep(FIRST_PAUSE_SECONDS)
        while True:
            due = [(scaler, *each) for scaler in self._scalers() for each in self._outdated(scaler)]
            await asyncio.gather(*(self._replace(*each) for each in due[: math.ceil(len(due) * SHARE_AT_ONCE)]))
            await asyncio.sleep(PAUSE_SECONDS)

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
                self._not_before[each] = self._loop.time() + RETRY_SECONDS
        if not failed:
            old.replaced = True
            self._starter.instances.enqueue(old)
            scaler.reconcile()
