"""Fn's management API."""

from typing import NoReturn

from aiohttp import web

from fissile.fn import service
from fissile.role.context import Context


def mount(context: Context, app: web.Application) -> None:
    service.mount(context, app)


async def run(context: Context) -> NoReturn:
    await service.run(context)
