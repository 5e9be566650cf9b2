"""The log collector. The embedded node keeps its workers' output itself."""

from typing import NoReturn

from fissile.services.context import Context

EMBEDDED = False


async def run(context: Context) -> NoReturn:
    from fissile.services.logs import logger

    await logger.run(context)
