"""A load balancer's executor: its router's Capacity, and the reconcilers' fleet.

Every balancer works out from its own watches what each function serves, and asks runners for workers by itself. So
calls, cold ones too, need neither another balancer nor the api node. The one that holds the lease also makes
Revisions, tries them, keeps the Environments' pools and writes status.
"""

import asyncio
from collections.abc import Callable, Iterable
from typing import NoReturn

from fissile.base.aio import Signal, move_on_after
from fissile.base.tasks import forever, run_together
from fissile.control.queue import WorkQueue
from fissile.model.resources.revision import digest
from fissile.model.schema.fields import Key, Metadata
from fissile.multinode.balancer.placement import served_elsewhere
from fissile.multinode.balancer.placer import RESEND_SECONDS, BalancerState, FunctionPlacer
from fissile.multinode.balancer.registry import RunnerRegistry
from fissile.multinode.protocol import EvictionHint, Forget, GroupStatus, Pools, RunnerStatus
from fissile.protocol.capacity import HOLD_SECONDS, Demand, EndpointSet
from fissile.services.context import Context
from fissile.services.executor.groups import NoWorker
from fissile.services.executor.reconcilers.cache import InformerCache
from fissile.services.executor.reconcilers.environments import EnvironmentReconciler
from fissile.services.executor.reconcilers.functions import FunctionReconciler
from fissile.services.executor.scaling.base import BaseFleet, has_update
from fissile.settings.executor import ExecutorSettings
from fissile.workers.base import Group

ROLE = "executor"
# With no runner for this long, calls fail and conditions say so. Until then one may just be restarting.
NO_RUNNER_SECONDS = 5.0
NO_RUNNER = "No runner answers. Start one, check FN_RUNNER_ADDRESSES, and see the load balancer's log."


class RunnerGroups:
    """Every runner keeps every Environment's pool, as far as it has memory to spare."""

    def __init__(self, registry: RunnerRegistry, on_change: Callable[[], None]) -> None:
        self.wanted = Pools(digest="", by_environment={})
        self._registry, self._on_change = registry, on_change

    def keep(self, holder: str, groups: Iterable[Group]) -> None:
        self._want(self.wanted.by_environment | {holder: list(groups)})

    def release(self, holder: str) -> None:
        self._want({uid: groups for uid, groups in self.wanted.by_environment.items() if uid != holder})

    def error(self, group: Group) -> NoWorker | None:
        if not self._registry.runners:
            return NoWorker("NoRunner", NO_RUNNER)
        errors = [each.error for each in self._statuses(group) if each.error]
        return NoWorker(*errors[0]) if len(errors) == len(self._registry.runners) else None

    def fatal_error(self, group: Group) -> NoWorker | None:
        return self.error(group) if all(each.refused for each in self._statuses(group)) else None

    def unhonoured(self, group: Group) -> list[str]:
        return sorted({setting for each in self._statuses(group) for setting in each.unhonoured})

    def is_ready(self, group: Group) -> bool:
        return any(each.ready for each in self._statuses(group))

    def _statuses(self, group: Group) -> list[GroupStatus]:
        name = f"{group.namespace}/{group.name}"
        return [status.groups[name] for _, status in self._registry.runners.values() if name in status.groups]

    def _want(self, by_environment: dict[str, list[Group]]) -> None:
        if by_environment != self.wanted.by_environment:
            self.wanted = Pools(digest=digest(by_environment), by_environment=by_environment)
            self._on_change()


class Balancer(BaseFleet[FunctionPlacer]):
    def __init__(
        self, context: Context, registry: RunnerRegistry, api_url: str, settings: ExecutorSettings, router_url: str = ""
    ) -> None:
        """`router_url` is the public one, which runners can reach."""
        super().__init__()
        self._context, self._registry = context, registry
        self._cache = cache = InformerCache(context)
        self._shared = BalancerState(registry, api_url, cache.enqueue, router_url=router_url)
        self._changed = Signal()
        self._now = asyncio.get_running_loop().time
        self._no_runner_since = self._now()
        self.groups: RunnerGroups = RunnerGroups(registry, self._reconcile_runners)
        self._reconciler = FunctionReconciler(context, settings, cache, self)
        self._pools = EnvironmentReconciler(context, cache, self.groups)
        self._functions: WorkQueue[Key] = WorkQueue("functions", self._reconcile, concurrency=8)
        self._environments: WorkQueue[Key] = WorkQueue("environments", self._keep_pool)
        registry.on_status = self._on_status

    @property
    def leads(self) -> bool:
        return self._shared.leads

    async def run(self) -> NoReturn:
        await run_together({"cache": self._cache.run(), "balancer": self._run_reconcilers()})

    async def report(self, demand: Demand) -> EndpointSet:
        key, reply = (demand.namespace, demand.function), EndpointSet()
        if demand.waiting:
            self.on_demand(demand)
        async with move_on_after(HOLD_SECONDS):
            while True:
                if not self._registry.runners and self._now() - self._no_runner_since > NO_RUNNER_SECONDS:
                    return EndpointSet(failure=NO_RUNNER)
                if placer := self._by_key.get(key):
                    reply = placer.endpoints(demand.router)
                    if demand.sequence < placer.sequence:
                        break
                    placer.sequence = demand.sequence
                    placer.distribute(demand)
                if not demand.waiting or has_update(reply, demand):
                    break
                await self._changed.wait()
        return reply

    def _create(self, function: Metadata) -> FunctionPlacer:
        return FunctionPlacer(function, self._shared)

    def _removed(self, scaler: FunctionPlacer) -> None:
        self._reconcile_runners()

    async def _run_reconcilers(self) -> NoReturn:
        cache = self._cache
        await cache.synced()
        async with move_on_after(NO_RUNNER_SECONDS):
            await self._registry.synced()
        cache.on_function, cache.on_environment = self._functions.add, self._environments.add
        cache.enqueue_all()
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
        self._shared.leads = True
        try:
            self._cache.enqueue_all()
            await forever()
        finally:
            self._shared.leads = False

    async def _reconcile(self, key: Key) -> float | None:
        try:
            return await (self._reconciler.reconcile if self.leads else self._reconciler.follow)(key)
        finally:
            self._changed.notify()

    async def _keep_pool(self, key: Key) -> None:
        if self.leads:
            await self._pools.reconcile(key)

    async def _resend(self) -> NoReturn:
        """A message may be lost, and then no status changes."""
        while True:
            await asyncio.sleep(RESEND_SECONDS)
            self._reconcile_runners()
            self._send_eviction_hints()
            for scaler in self._by_uid.values():
                scaler.reconcile()

    def _reconcile_runners(self) -> None:
        for client, status in self._registry.runners.values() if self.leads else ():
            if status.pools_digest != self.groups.wanted.digest:
                client.send("pools", self.groups.wanted)
            for uid, state in status.functions.items():
                if self._cache.owner_gone(state.key[0], uid):
                    client.send(f"function {uid}", Forget(uid=uid))

    def _send_eviction_hints(self) -> None:
        statuses = self._registry.statuses()
        for runner, (client, status) in self._registry.runners.items():
            if status.starved:
                client.send("elsewhere", EvictionHint(uids=served_elsewhere(statuses, runner)))

    def _on_status(self, old: RunnerStatus | None, new: RunnerStatus | None) -> None:
        if not self._registry.runners:
            self._no_runner_since = self._now()
        if old is None or new is None:
            self._reconcile_runners()
            self._cache.enqueue_all()
        else:
            for uid in old.functions.keys() | new.functions.keys():
                if old.functions.get(uid) != new.functions.get(uid) and (scaler := self._by_uid.get(uid)):
                    scaler.reconcile()
            if self.leads and old.groups != new.groups:
                for environment in self._cache.environments.all():
                    self._environments.add(environment.key)
                if _group_errors(old) != _group_errors(new):
                    for state in new.functions.values():
                        self._functions.add(state.key)
        self._changed.notify()


def _group_errors(status: RunnerStatus) -> dict[str, object]:
    groups = status.groups.items()
    return {name: (each.error, each.unhonoured) for name, each in groups if each.error or each.unhonoured}
