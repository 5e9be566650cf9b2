"""A load balancer's executor. It is its router's Capacity, and a fleet for the reconcilers.

Every balancer works out from its own watches what each function serves, and asks runners for workers by itself. So
calls, cold ones too, need neither another balancer nor the api node. The one that holds the lease also makes
Revisions, tries them, keeps the Environments' pools and writes status.
"""

import asyncio
from contextlib import suppress
from typing import NoReturn

from fissile.base.tasks import forever, run_together
from fissile.control.queue import WorkQueue
from fissile.model.schema.fields import Metadata
from fissile.multinode.balancer.groups import NO_RUNNER, RunnerGroups
from fissile.multinode.balancer.placer import RESEND_SECONDS, BalancerState, FunctionPlacer
from fissile.multinode.balancer.registry import RunnerRegistry
from fissile.multinode.balancer.surplus import served_elsewhere
from fissile.multinode.protocol import EvictionHint, Forget, RunnerStatus
from fissile.protocol.capacity import HOLD_SECONDS, Demand, EndpointSet
from fissile.services.context import Context
from fissile.services.executor.reconcilers.cache import InformerCache
from fissile.services.executor.reconcilers.environments import EnvironmentReconciler
from fissile.services.executor.reconcilers.functions import FunctionReconciler
from fissile.settings.executor import ExecutorSettings
from fissile.workers.base import Key

ROLE = "executor"
# With no runner for this long, calls fail and conditions say so. Until then one may just be restarting.
NO_RUNNER_SECONDS = 5.0


class Balancer:
    def __init__(self, context: Context, roster: RunnerRegistry, api_url: str) -> None:
        self._context, self._roster = context, roster
        self._catalog = catalog = InformerCache(context)
        self._bearings = BalancerState(roster, api_url, catalog.touch)
        self._by_key: dict[Key, FunctionPlacer] = {}
        self._by_uid: dict[str, FunctionPlacer] = {}
        self._changed = asyncio.Event()
        self._now = asyncio.get_running_loop().time
        self._deserted_at = self._now()
        self.groups = RunnerGroups(roster, self._settle_runners)
        self._reconciler = FunctionReconciler(context, ExecutorSettings.load(), catalog, self)
        self._pools = EnvironmentReconciler(context.store, catalog, self.groups, None)
        self._functions: WorkQueue[Key] = WorkQueue("functions", self._reconcile, passes_at_once=8)
        self._environments: WorkQueue[Key] = WorkQueue("environments", self._keep_pool)
        roster.on_census = self._on_census

    @property
    def leads(self) -> bool:
        return self._bearings.leads

    async def run(self) -> NoReturn:
        await run_together({"catalog": self._catalog.run(), "balancer": self._steer()})

    async def report(self, demand: Demand) -> EndpointSet:
        key, supply = (demand.namespace, demand.function), EndpointSet()
        with suppress(TimeoutError):
            async with asyncio.timeout(HOLD_SECONDS):
                while True:
                    changed = self._changed
                    if not self._roster.runners and self._now() - self._deserted_at > NO_RUNNER_SECONDS:
                        return EndpointSet(failure=NO_RUNNER)
                    if scaler := self._by_key.get(key):
                        supply = scaler.supply(demand.router)
                        if demand.sequence < scaler.sequence:
                            break
                        scaler.sequence = demand.sequence
                        scaler.share_out(demand)
                    is_news = supply.failure or any(each.worker not in demand.known for each in supply.endpoints)
                    if is_news or not demand.waiting:
                        break
                    await changed.wait()
        return supply

    def scaler(self, function: Metadata) -> FunctionPlacer:
        key = function.namespace, function.name
        if function.uid not in self._by_uid:
            self.forget(key)
            self._by_uid[function.uid] = self._by_key[key] = FunctionPlacer(function, self._bearings)
        return self._by_uid[function.uid]

    def forget(self, key: Key) -> None:
        if scaler := self._by_key.pop(key, None):
            del self._by_uid[scaler.uid]
            self._settle_runners()

    async def _steer(self) -> NoReturn:
        catalog = self._catalog
        await catalog.synced()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._roster.synced(), NO_RUNNER_SECONDS)
        catalog.on_function, catalog.on_environment = self._functions.add, self._environments.add
        catalog.touch_all()
        self._context.ready(ROLE)
        await run_together(
            {
                "functions": self._functions.run(),
                "pools": self._environments.run(),
                "lease": self._context.as_leader(ROLE, self._lead),
                "resending": self._resend(),
            }
        )

    async def _lead(self) -> NoReturn:
        self._bearings.leads = True
        try:
            self._catalog.touch_all()
            await forever()
        finally:
            self._bearings.leads = False

    async def _reconcile(self, key: Key) -> float | None:
        try:
            return await (self._reconciler.reconcile if self.leads else self._reconciler.follow)(key)
        finally:
            self._wake()

    async def _keep_pool(self, key: Key) -> None:
        if self.leads:
            await self._pools.reconcile(key)

    async def _resend(self) -> NoReturn:
        """A message may be lost, and then no census changes."""
        while True:
            await asyncio.sleep(RESEND_SECONDS)
            self._settle_runners()
            self._advise_the_starved()
            for scaler in self._by_uid.values():
                scaler.settle()

    def _settle_runners(self) -> None:
        for client, census in self._roster.runners.values() if self.leads else ():
            if census.pools_stamp != self.groups.wanted.stamp:
                client.tell("pools", self.groups.wanted)
            for uid, holding in census.holdings.items():
                if self._catalog.owner_gone(holding.key[0], uid):
                    client.tell(f"function {uid}", Forget(uid=uid))

    def _advise_the_starved(self) -> None:
        censuses = self._roster.censuses()
        for runner, (client, census) in self._roster.runners.items():
            if census.starved:
                client.tell("elsewhere", EvictionHint(uids=served_elsewhere(censuses, runner)))

    def _on_census(self, old: RunnerStatus | None, new: RunnerStatus | None) -> None:
        if not self._roster.runners:
            self._deserted_at = self._now()
        if old is None or new is None:
            self._settle_runners()
            self._catalog.touch_all()
        else:
            for uid in old.holdings.keys() | new.holdings.keys():
                if old.holdings.get(uid) != new.holdings.get(uid) and (scaler := self._by_uid.get(uid)):
                    scaler.settle()
            if self.leads and old.groups != new.groups:
                for environment in self._catalog.environments.all():
                    self._environments.add(environment.key)
                if _troubles(old) != _troubles(new):
                    for holding in new.holdings.values():
                        self._functions.add(holding.key)
        self._wake()

    def _wake(self) -> None:
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()


def _troubles(census: RunnerStatus) -> dict[str, object]:
    groups = census.groups.items()
    return {name: (news.problem, news.unhonoured) for name, news in groups if news.problem or news.unhonoured}
