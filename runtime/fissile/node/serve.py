"""`fissile serve`: some of the roles, against a Kubernetes cluster."""

import os
import secrets
import socket
from pathlib import Path

import uvloop
from aiohttp import web

from fissile.model.errors import UserError
from fissile.model.settings.common import CommonSettings
from fissile.node import logs, roles
from fissile.node.health import add_health_routes
from fissile.node.process import host
from fissile.role.context import Context
from fissile.role.listening import listening
from fissile.store.rest import RestStore
from fissile.wire.keys import Keyring


def serve(names: list[str], kube_context: str | None) -> None:
    uvloop.run(_serve(names, kube_context))


async def _serve(names: list[str], kube_context: str | None) -> None:
    hosted = roles.load(names)
    settings = CommonSettings.load()
    logs.configure(settings.log_level)
    keys = read_keys(Path(settings.key_dir))
    address = os.environ.get("POD_IP")
    if "KUBERNETES_SERVICE_HOST" in os.environ and not kube_context:
        store = RestStore.in_cluster(qps=settings.api_qps, burst=settings.api_burst)
    else:
        store = RestStore.from_kubeconfig(kube_context)
    async with store:
        context = Context(
            settings=settings,
            store=store,
            keys=keys,
            roles=frozenset(hosted),
            identity=f"{os.environ.get('POD_NAME') or socket.gethostname()}-{secrets.token_hex(3)}",
            address=address or "127.0.0.1",
            bind=None if address else "127.0.0.1",
        )
        app = web.Application()
        add_health_routes(app, context)
        async with listening(app, context.bind, settings.metrics_port):
            await host(context, hosted, {})


def read_keys(folder: Path) -> Keyring:
    try:
        current = (folder / "secret").read_bytes()
        old = (folder / "oldSecret").read_bytes() if (folder / "oldSecret").exists() else None
    except OSError as error:
        raise UserError(
            f"Cannot read the master secret in {folder}: {error.strerror}. "
            f"Mount Secret fission-internal-auth there, or set keyDir in {CommonSettings.variable}."
        ) from None
    if not current:
        raise UserError(f"The master secret in {folder} is empty. Give it a long random value.")
    return Keyring(current, old or None)
