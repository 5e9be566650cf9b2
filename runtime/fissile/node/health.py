"""The health probes and the `/metrics` endpoint of a process."""

import asyncio
import mmap
from contextlib import suppress
from itertools import islice
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from fissile import __version__
from fissile.auth import bearer
from fissile.base.metrics import Metric, render, stream
from fissile.services.context import Process

METRICS_TOKEN = "metrics-token"  # a file in the api node's home

TASKS = Metric("fissile_tasks", "gauge", "Tasks on the process's event loop.")
MEMORY = Metric("process_resident_memory_bytes", "gauge", "Resident memory of the process.")
OPEN_FDS = Metric("process_open_fds", "gauge", "File descriptors that the process has open.")


async def ping(_: web.Request) -> web.Response:
    """Fn's clients ask `/` whether a node is there."""
    return web.json_response({"hello": "world!"})


async def version(_: web.Request) -> web.Response:
    return web.json_response({"version": __version__})


def health_app(context: Process, token: str) -> web.Application:
    """For a node that has no API. Its metrics name functions and routes, so they need `token`."""

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path == "/metrics" and not bearer.is_one_of(request.headers, token):
            raise web.HTTPUnauthorized(
                text=f"send the token in the file `{METRICS_TOKEN}` in the api node's FISSILE_HOME\n",
                headers={"WWW-Authenticate": "Bearer"},
            )
        return await handler(request)

    app = web.Application(middlewares=[check])
    app.add_routes([web.get("/", ping), web.get("/version", version)])
    add_health_routes(app, context)
    return app


# 10,000 routes in use have 400,000 lines. Made at once, they would hold up every call for a second.
LINES_PER_TURN = 500


def add_health_routes(app: web.Application, context: Process) -> None:
    async def alive(_: web.Request) -> web.Response:
        return web.Response()

    async def ready(_: web.Request) -> web.Response:
        return web.Response(status=200 if context.all_ready.is_set() and not context.stopping.is_set() else 503)

    async def metrics(request: web.Request) -> web.StreamResponse:
        try:
            for refresh in context.before_metrics:
                await refresh()
        except TimeoutError:
            return web.Response(status=503, text="one of the router's processes did not report its counts\n")
        response = web.StreamResponse(headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})
        lines = stream([*context.metrics, _own_size], only=request.query.get("family", ""))
        with suppress(ConnectionError):
            await response.prepare(request)
            while request.method == "GET" and (some := list(islice(lines, LINES_PER_TURN))):
                await response.write("".join(some).encode())
                await asyncio.sleep(0)
        return response

    app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics)])


def _own_size() -> str:
    """What a leak would show in. Without /proc, only the tasks are known."""
    gauges = {TASKS: len(asyncio.all_tasks())}
    with suppress(OSError):
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        gauges[MEMORY] = pages * mmap.PAGESIZE
        gauges[OPEN_FDS] = sum(1 for _ in Path("/proc/self/fd").iterdir())
    return render(gauges)
