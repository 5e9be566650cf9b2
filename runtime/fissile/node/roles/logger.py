"""The log collector. The embedded node keeps its workers' output itself."""

from typing import NoReturn

from fissile.role.context import Context

EMBEDDED = False


async def run(context: Context) -> NoReturn:
    from fissile.logs import logger

    await logger.run(context)
