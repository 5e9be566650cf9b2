"""The service that reads logs back from InfluxDB."""

from typing import NoReturn

from fissile.role.context import Context

EMBEDDED = False


async def run(context: Context) -> NoReturn:
    from fissile.logs import reader

    await reader.run(context)
