"""Message queue triggers."""

from typing import NoReturn

from fissile.services.context import Context
from fissile.services.queues.service import QueueTriggers
from fissile.settings.queues import QueueSettings
from fissile.settings.workers import WorkerSettings


async def run(context: Context) -> NoReturn:
    context.keys.of("invoke")  # so that it fails now, and not when it first needs the key
    await QueueTriggers(context, QueueSettings.load(), WorkerSettings.load()).run()
