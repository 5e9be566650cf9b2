"""The executor, over pods or over the embedded node's workers."""

from typing import NoReturn

from fissile.control.tasks import run_together
from fissile.executor.service import Executor
from fissile.model.settings.executor import ExecutorSettings
from fissile.model.settings.workers import WorkerSettings
from fissile.role.context import Context
from fissile.store.rest import RestStore


async def run(context: Context) -> NoReturn:
    settings = ExecutorSettings.load()
    if context.embedded:
        context.capacity = executor = Executor(context, context.embedded.workers, settings)
        await executor.run()

    from fissile.workers.pods import PodWorkers

    assert isinstance(context.store, RestStore)
    workers = PodWorkers(context.store, context.tenants, context.keys, WorkerSettings.load())
    context.capacity = executor = Executor(context, workers, settings)
    await run_together({"pods": workers.run(), "executor": executor.run()})
