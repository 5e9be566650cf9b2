"""The main loop of a consumer pod, which KEDA scales. It has no Kubernetes token: all that it knows is in one file."""

import asyncio
import signal
from pathlib import Path

import msgspec
from aiohttp import web
from msgspec import Struct

from fissile.auth.keys import Keyring
from fissile.base.aio import Signal, move_on_after
from fissile.dispatch.client import RouterClient
from fissile.http.web import listening
from fissile.services.queues.activity import Report
from fissile.services.queues.consumer import Consumer
from fissile.services.queues.health import render_metrics
from fissile.services.queues.subscription import Subscription

ASSIGNMENT_FILE = Path("/etc/fissile/queue/assignment.json")
METRICS_PORT = 8080
REPORT_PATH = "/report"


class Assignment(Struct, frozen=True, kw_only=True):
    subscription: Subscription
    router_url: str
    key: bytes  # good for the one function
    drain_seconds: float
    linger_seconds: float = 0  # once it has drained, how long its last failures wait for the controller to read them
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

        sent, was_read = consumer.health.report(), Signal()

        async def report(request: web.Request) -> web.Response:
            nonlocal sent
            sent = await consumer.report(with_backlog="backlog" in request.query)
            was_read.notify()
            return web.json_response(body=msgspec.json.encode(sent))

        app = web.Application()
        app.add_routes([web.get(REPORT_PATH, report)])
        app.add_routes([web.get("/healthz", alive), web.get("/readyz", ready), web.get("/metrics", metrics)])
        async with listening(app, assignment.host, assignment.port, option="port"):
            await consumer.run()
            async with move_on_after(assignment.linger_seconds):
                await was_read.wait_for(lambda: _failures(sent) == _failures(consumer.health.report()))


def _failures(report: Report) -> tuple[int, int]:
    return report.failures, report.last_error_time
