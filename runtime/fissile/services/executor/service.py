"""The executor role: every replica keeps its caches warm, and the elected leader runs the fleet and the reconcilers."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import msgspec
from aiohttp import web

from fissile.auth import signatures
from fissile.auth.keys import Keys
from fissile.base.tasks import run_together
from fissile.control.lease import Lease
from fissile.control.queue import WorkQueue
from fissile.http.sockets import host_port
from fissile.http.web import listening
from fissile.model.schema.fields import Key
from fissile.protocol.capacity import Capacity, CapacityUnavailable, Demand, EndpointSet
from fissile.protocol.capacity_client import DEMAND_PATH
from fissile.services.context import Context
from fissile.services.executor.reconcilers.cache import InformerCache
from fissile.services.executor.reconcilers.environments import EnvironmentReconciler
from fissile.services.executor.reconcilers.functions import FunctionReconciler
from fissile.services.executor.scaling.fleet import Fleet
from fissile.settings.executor import ExecutorSettings
from fissile.settings.workers import WorkerSettings
from fissile.workers.base import Workers

MAX_REPORT_BYTES = 1024 * 1024


async def run(context: Context, settings: ExecutorSettings, pods: WorkerSettings) -> NoReturn:
    cache = InformerCache(context)
    context.capacity = executor = Executor(context, settings, pods, cache)
    await run_together({"cache": cache.run(), "executor": executor.run()})


@dataclass
class Executor:
    """A Capacity for routers in the same process."""

    context: Context
    settings: ExecutorSettings
    pods: WorkerSettings
    cache: InformerCache

    def __post_init__(self) -> None:
        self._fleet: Fleet | None = None
        self._serving = False
        self.context.metrics.append(lambda: self._fleet.metrics_text() if self._fleet else "")

    async def report(self, demand: Demand) -> EndpointSet:
        if self._fleet is None or not self._serving:
            raise CapacityUnavailable("this executor does not lead")
        return await self._fleet.report(demand)

    async def run(self) -> NoReturn:
        context = self.context
        await self.cache.synced()
        context.tenants.follow(lambda _: self._fleet.groups.recheck() if self._fleet else None)
        if not context.platform.elects_leaders:
            await self._lead()
        own = host_port(context.address, self.settings.port)
        lease = Lease(context.store, context.settings.namespace, "fissile-executor", f"{context.identity}@{own}")

        def leader() -> str | None:
            address = lease.holder.partition("@")[2]
            return address if address and address != own and not self._fleet else None

        async with listening(demand_app(self, context.keys, leader), context.bind, self.settings.port):
            context.ready("executor")
            await lease.lead(self._lead)

    async def _lead(self) -> NoReturn:
        # Workers write to the cluster, so they run only while this replica leads.
        async with self.context.platform.workers(self.context.tenants, self.pods) as workers:
            await workers.synced()
            await self._run_fleet(workers)

    async def _run_fleet(self, workers: Workers) -> NoReturn:
        context, cache = self.context, self.cache
        self._fleet = fleet = Fleet(workers, self.settings, cache.owner_gone, cache.enqueue)
        try:
            await fleet.instances.adopt()
            reconcile = FunctionReconciler(context, self.settings, cache, fleet).reconcile
            pools = EnvironmentReconciler(context, cache, fleet.groups)
            functions: WorkQueue[Key] = WorkQueue("functions", reconcile, concurrency=8)
            environments: WorkQueue[Key] = WorkQueue("environments", pools.reconcile)
            cache.on_function, cache.on_environment = functions.add, environments.add
            cache.enqueue_all()
            self._serving = True
            context.ready("executor")
            await run_together({"fleet": fleet.run(), "functions": functions.run(), "pools": environments.run()})
        finally:
            self._fleet, self._serving = None, False


def demand_app(capacity: Capacity, all_keys: Keys, leader: Callable[[], str | None]) -> web.Application:
    """The HTTP API to which routers report. `leader` gives the address of another replica that leads, if one does."""
    keys = all_keys.of("demand").install

    async def report(request: web.Request) -> web.Response:
        body, header = await request.read(), request.headers.get
        signature = header(signatures.TIMESTAMP_HEADER), header(signatures.SIGNATURE_HEADER)
        if not signatures.verify(keys, "POST", DEMAND_PATH, signatures.body_hash(body), *signature, time.time()):
            raise web.HTTPUnauthorized
        if address := leader():
            raise web.HTTPTemporaryRedirect(f"http://{address}{DEMAND_PATH}")
        try:
            endpoints = await capacity.report(msgspec.json.decode(body, type=Demand))
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        except CapacityUnavailable as error:
            raise web.HTTPServiceUnavailable(text=str(error)) from None
        return web.Response(body=msgspec.json.encode(endpoints), content_type="application/json")

    app = web.Application(client_max_size=MAX_REPORT_BYTES)
    app.router.add_post(DEMAND_PATH, report)
    return app
