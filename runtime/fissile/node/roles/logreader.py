"""The service that reads logs back from InfluxDB."""

from typing import NoReturn

from fissile.services.context import Context

EMBEDDED = False


async def run(context: Context) -> NoReturn:
    from fissile.services.logs import reader

    await reader.run(context)
