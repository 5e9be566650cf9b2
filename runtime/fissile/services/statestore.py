"""The statestore role: serves the SQLite database of invocations to routers in other processes."""

from pathlib import Path
from typing import NoReturn

from aiohttp import web

from fissile.base.tasks import forever
from fissile.http.web import listening
from fissile.services.context import Context
from fissile.services.platform import ManagementApi
from fissile.settings.home import INVOCATIONS_FILE
from fissile.settings.invocations import STATESTORE, StatestoreSettings
from fissile.state import remote
from fissile.state.sqlite import SqliteState


async def mount(context: Context, management: ManagementApi, _settings: StatestoreSettings) -> None:
    assert context.platform.own_state
    route = remote.route(context.platform.own_state, context.keys.of("state").install)
    management.app.router.add_route(route.method, route.path, management.public(route.handler))


async def run(context: Context, settings: StatestoreSettings) -> NoReturn:
    if context.platform.has_management_api:
        context.ready(STATESTORE.name)
        await forever()
    async with SqliteState(Path(settings.folder, INVOCATIONS_FILE)) as state:
        app = web.Application()
        app.add_routes([remote.route(state, context.keys.of("state").install)])
        async with listening(app, context.bind, settings.port):
            context.ready(STATESTORE.name)
            await forever()
