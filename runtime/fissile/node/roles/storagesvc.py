"""The storage service."""

from typing import NoReturn

from aiohttp import web

from fissile.services.archives import service
from fissile.services.context import Context


def mount(context: Context, app: web.Application) -> None:
    from fissile.services.api.resources import public

    for route in service.embedded_routes(context):
        app.router.add_route(route.method, route.path, public(route.handler))


async def run(context: Context) -> NoReturn:
    await service.run(context)
