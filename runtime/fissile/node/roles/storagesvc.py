"""The storage service."""

from typing import NoReturn

from aiohttp import web

from fissile.role.context import Context
from fissile.storage import service


def mount(context: Context, app: web.Application) -> None:
    from fissile.node.api import public

    for route in service.embedded_routes(context):
        app.router.add_route(route.method, route.path, public(route.handler))


async def run(context: Context) -> NoReturn:
    await service.run(context)
