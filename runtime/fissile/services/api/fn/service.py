"""The `fnapi` role: serves `/v2` on a node's management port, or on a cluster behind tokens of its own."""

from contextlib import suppress
from functools import partial
from typing import NoReturn

from aiohttp import web

from fissile.auth import bearer
from fissile.base.tasks import forever
from fissile.http.web import listening
from fissile.kube.errors import NotFound
from fissile.model import names
from fissile.model.fn.objects import FnApiError
from fissile.model.kinds import CONFIG_MAP
from fissile.model.names import PUBLIC_SERVICE
from fissile.services.api.fn import api
from fissile.services.context import Context
from fissile.services.platform import ManagementApi
from fissile.settings.fn import PORT, SERVICE, TOKEN_SECRET, FnSettings

EMBEDDED_NAMESPACE = "default"


async def mount(context: Context, management: ManagementApi, _settings: FnSettings) -> None:
    async def router_url(request: web.Request) -> str:
        return management.router_url(request)

    api.FnApi(context, lambda _: EMBEDDED_NAMESPACE, router_url).add_routes(management.app)


def cluster_app(context: Context, settings: FnSettings) -> web.Application:
    app = web.Application()
    api.FnApi(context, partial(_namespace_of, context), partial(_cluster_base, context, settings)).add_routes(app)
    app.router.add_get("/version", api.version)
    return app


async def run(context: Context, settings: FnSettings) -> NoReturn:
    if context.platform.has_management_api:
        context.ready(SERVICE)
        await forever()
    await context.tenants.synced()
    async with listening(cluster_app(context, settings), context.bind, PORT):
        context.ready(SERVICE)
        await forever()


async def _cluster_base(context: Context, settings: FnSettings, _: web.Request) -> str:
    """Read each time, as a load balancer's address is known only after this service has started."""
    if settings.public_url:
        return settings.public_url
    with suppress(NotFound, KeyError):
        return CONFIG_MAP.parse(await context.store.get(CONFIG_MAP, *names.INSTALL_CONFIG_MAP)).data["routerUrl"]
    return f"http://{PUBLIC_SERVICE[0]}.{context.settings.namespace}"


def _namespace_of(context: Context, request: web.Request) -> str:
    namespace = bearer.namespace_of(context.keys, bearer.token_in(request.headers))
    if namespace is None:
        raise FnApiError(
            "The token is missing or wrong.", f"Send the one in your namespace's Secret {TOKEN_SECRET}.", status=401
        )
    if not context.tenants.serves(namespace) or namespace == context.platform.reserved_namespace:
        raise FnApiError(f"Namespace {namespace} is no longer served.", "Add it to the stack.", status=403)
    return namespace
