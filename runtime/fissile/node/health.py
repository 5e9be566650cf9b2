"""The probes and metrics of a whole process."""

from aiohttp import web

from fissile.role.context import Context


def add_health_routes(app: web.Application, context: Context) -> None:
    async def alive(_: web.Request) -> web.Response:
        return web.Response()

    async def ready(_: web.Request) -> web.Response:
        return web.Response(status=200 if context.all_ready.is_set() and not context.stopping.is_set() else 503)

    async def metrics(_: web.Request) -> web.Response:
        text = "".join(source() for source in context.metrics)
        return web.Response(text=text, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics)])
