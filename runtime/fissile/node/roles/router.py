"""The router, which asks an executor in its own process before one elsewhere."""

from contextlib import suppress
from typing import NoReturn

import aiohttp

from fissile.base.tasks import run_together
from fissile.protocol.capacity import Capacity, CapacityUnavailable, Demand, EndpointSet
from fissile.protocol.capacity_client import RemoteCapacity
from fissile.services.context import Context
from fissile.services.router import service


class _NearestExecutor:
    def __init__(self, context: Context, remote: Capacity | None) -> None:
        self._context = context
        self._remote = remote

    async def report(self, demand: Demand) -> EndpointSet:
        if self._context.capacity:
            with suppress(CapacityUnavailable):
                return await self._context.capacity.report(demand)
        if self._remote is None:
            raise CapacityUnavailable("the executor is starting")
        return await self._remote.report(demand)


async def run(context: Context) -> NoReturn:
    if context.embedded:
        await run_together({"router": service.run(context, context.embedded.workers, _NearestExecutor(context, None))})

    from fissile.workers.pods import PodDirectory

    directory = PodDirectory(context.store, context.tenants)
    # Reports are held, so there may be as many at once as there are functions with calls waiting.
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        remote = RemoteCapacity(session, f"http://executor.{context.settings.namespace}", context.keys)
        capacity = _NearestExecutor(context, remote)
        await run_together({"pods": directory.run(), "router": service.run(context, directory, capacity)})
