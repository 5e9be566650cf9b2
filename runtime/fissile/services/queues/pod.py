"""The main loop of a consumer pod, which KEDA scales. It has no Kubernetes token: all that it knows is in one file."""

import asyncio
import signal
from pathlib import Path

from aiohttp import web
from msgspec import Struct

from fissile.auth.keys import Keyring
from fissile.dispatch.client import RouterClient
from fissile.http.web import listening
from fissile.services.queues.consumer import Consumer
from fissile.services.queues.health import render_metrics
from fissile.services.queues.subscription import Subscription

ASSIGNMENT_FILE = Path("/etc/fissile/queue/assignment.json")
METRICS_PORT = 8080


class Assignment(Struct, frozen=True, kw_only=True):
    subscription: Subscription
    router_url: str
    key: bytes  # good for the one function
    drain_seconds: float
    host: str | None = None  # of its probes and metrics; None is every address
    port: int = METRICS_PORT


async def consume(assignment: Assignment) -> None:
    """Returns after a signal, once it has drained."""
    async with RouterClient(assignment.router_url) as client:
        consumer = Consumer(assignment.subscription, client, Keyring(assignment.key), assignment.drain_seconds)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, consumer.stop)

        async def alive(_: web.Request) -> web.Response:
            return web.Response()

        async def ready(_: web.Request) -> web.Response:
            return web.Response(status=200 if consumer.health.ready.status == "True" else 503)

        async def metrics(_: web.Request) -> web.Response:
            return web.Response(text=render_metrics([consumer.health]))

        app = web.Application()
        app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics)])
        async with listening(app, assignment.host, assignment.port, option="port"):
            await consumer.run()
