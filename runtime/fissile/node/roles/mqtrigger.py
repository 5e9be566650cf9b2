"""Message queue triggers."""

from typing import NoReturn

from fissile.model.settings.queues import QueueSettings
from fissile.model.settings.workers import WorkerSettings
from fissile.role.context import Context
from fissile.triggers.queues.service import QueueTriggers


async def run(context: Context) -> NoReturn:
    context.keys.of("invoke")  # so that it fails now, and not when it first needs the key
    await QueueTriggers(context, QueueSettings.load(), WorkerSettings.load()).run()
