"""The executor, over pods or over the embedded node's workers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NoReturn, cast

from fissile.base.tasks import running
from fissile.services.context import Context
from fissile.services.executor.service import Executor
from fissile.settings.executor import ExecutorSettings
from fissile.settings.workers import WorkerSettings
from fissile.store.rest import RestStore
from fissile.workers.base import Workers


async def run(context: Context) -> NoReturn:
    context.keys.of("agent")  # so that it fails now, and not when it first needs the key
    context.keys.of("archives")
    pod_settings = WorkerSettings.load()

    @asynccontextmanager
    async def workers() -> AsyncIterator[Workers]:
        if context.embedded:
            # A load balancer, whose workers are only a directory, does not have this role.
            yield cast(Workers, context.embedded.workers)
            return
        from fissile.workers.pods import PodWorkers

        assert isinstance(context.store, RestStore)
        pods = PodWorkers(context.store, context.tenants, context.keys, pod_settings)
        async with running({"pods": pods.run()}):
            yield pods

    context.capacity = executor = Executor(context, workers, ExecutorSettings.load())
    await executor.run()
