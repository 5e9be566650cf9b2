"""The executor role: watches all the time, and runs a fleet while it leads."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import NoReturn

from fissile.base.tasks import run_together
from fissile.control.lease import Lease
from fissile.control.queue import WorkQueue
from fissile.http.sockets import host_port
from fissile.http.web import listening
from fissile.protocol.capacity import CapacityUnavailable, Demand, EndpointSet
from fissile.services.context import Context
from fissile.services.executor.api import demand_app
from fissile.services.executor.reconcilers.cache import InformerCache
from fissile.services.executor.reconcilers.environments import EnvironmentReconciler
from fissile.services.executor.reconcilers.functions import FunctionReconciler
from fissile.services.executor.scaling.fleet import Fleet
from fissile.settings.executor import ExecutorSettings
from fissile.workers.base import Key, Workers

# Workers write to the cluster, so they run only while this replica leads.
WorkersForTerm = Callable[[], AbstractAsyncContextManager[Workers]]


class Executor:
    """A Capacity for routers in the same process."""

    def __init__(self, context: Context, workers: WorkersForTerm, settings: ExecutorSettings) -> None:
        self._context = context
        self._workers = workers
        self._settings = settings
        self._fleet: Fleet | None = None
        self._answering = False
        context.metrics.append(lambda: self._fleet.metrics.text() if self._fleet else "")
        context.metrics.append(lambda: self._fleet.preloads.metrics() if self._fleet else "")

    async def report(self, demand: Demand) -> EndpointSet:
        if self._fleet is None or not self._answering:
            raise CapacityUnavailable("this executor does not lead")
        return await self._fleet.report(demand)

    async def run(self) -> NoReturn:
        catalog = InformerCache(self._context)
        await run_together({"catalog": catalog.run(), "executor": self._stand(catalog)})

    async def _stand(self, catalog: InformerCache) -> NoReturn:
        context = self._context
        await catalog.synced()
        context.tenants.follow(lambda _: self._fleet.groups.recheck() if self._fleet else None)
        if context.embedded:
            await self._lead(catalog)
        own = host_port(context.address, self._settings.port)
        lease = Lease(context.store, context.settings.namespace, "fissile-executor", f"{context.identity}@{own}")

        def leader() -> str | None:
            address = lease.holder.partition("@")[2]
            return address if address and address != own and not self._fleet else None

        async with listening(demand_app(self, context.keys, leader), context.bind, self._settings.port):
            context.ready("executor")
            await lease.lead(lambda: self._lead(catalog))

    async def _lead(self, catalog: InformerCache) -> NoReturn:
        async with self._workers() as workers:
            await workers.synced()
            await self._run_fleet(catalog, workers)

    async def _run_fleet(self, catalog: InformerCache, workers: Workers) -> NoReturn:
        context = self._context
        self._fleet = fleet = Fleet(workers, self._settings, catalog.owner_gone, catalog.touch)
        try:
            await fleet.instances.adopt()
            reconcile = FunctionReconciler(context, self._settings, catalog, fleet).reconcile
            pools = EnvironmentReconciler(context.store, catalog, fleet.groups, context.reserved_namespace)
            functions: WorkQueue[Key] = WorkQueue("functions", reconcile, passes_at_once=8)
            environments: WorkQueue[Key] = WorkQueue("environments", pools.reconcile)
            catalog.on_function, catalog.on_environment = functions.add, environments.add
            catalog.touch_all()
            self._answering = True
            context.ready("executor")
            await run_together({"fleet": fleet.run(), "functions": functions.run(), "pools": environments.run()})
        finally:
            self._fleet, self._answering = None, False
