"""Fn's management API."""

from typing import NoReturn

from aiohttp import web

from fissile.services.api.fn import service
from fissile.services.context import Context


def mount(context: Context, app: web.Application) -> None:
    service.mount(context, app)


async def run(context: Context) -> NoReturn:
    context.keys.of("fn-api")  # so that it fails now, and not when it first needs the key
    await service.run(context)
