"""`fissile serve`: some of the roles, against a Kubernetes cluster."""

import os
import secrets
import socket
from contextlib import nullcontext
from pathlib import Path

import uvloop
from aiohttp import web

from fissile.auth.keyfiles import KeyFiles
from fissile.base import logging
from fissile.http.web import listening
from fissile.node import roles
from fissile.node.health import add_health_routes
from fissile.node.process import host
from fissile.services.context import Context
from fissile.settings.common import CommonSettings
from fissile.settings.router import SIBLING_VARIABLE
from fissile.store.rest import RestStore


def serve(names: list[str], kube_context: str | None) -> None:
    uvloop.run(_serve(names, kube_context))


async def _serve(names: list[str], kube_context: str | None) -> None:
    is_sibling = SIBLING_VARIABLE in os.environ  # one more process of a router, started by the same command
    hosted = roles.load(["router"] if is_sibling else names)
    settings = CommonSettings.load()
    logging.configure(settings.log_level)
    address = os.environ.get("POD_IP")
    if "KUBERNETES_SERVICE_HOST" in os.environ and not kube_context:
        store = RestStore.in_cluster(qps=settings.api_qps, burst=settings.api_burst)
    else:
        store = RestStore.from_kubeconfig(kube_context)
    async with store:
        context = Context(
            settings=settings,
            store=store,
            keys=KeyFiles(Path(settings.key_dir), hosted),
            roles=frozenset(hosted),
            identity=f"{os.environ.get('POD_NAME') or socket.gethostname()}-{secrets.token_hex(3)}",
            address=address or "127.0.0.1",
            bind=None if address else "127.0.0.1",
        )
        app = web.Application()
        add_health_routes(app, context)
        async with nullcontext() if is_sibling else listening(app, context.bind, settings.metrics_port):
            await host(context, hosted, {})
