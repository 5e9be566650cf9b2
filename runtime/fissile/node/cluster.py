"""The Platform on a Kubernetes cluster, and `fissile serve`, which runs roles on it."""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import aiohttp
import uvloop
from aiohttp import web

from fissile.auth.keyfiles import KeyFiles
from fissile.auth.keys import Keys
from fissile.base.logging import configure
from fissile.base.retries import backoff
from fissile.base.tasks import running
from fissile.control.tenants import Tenants
from fissile.http.web import listening
from fissile.kube.errors import ApiError
from fissile.kube.kubeconfig import in_cluster
from fissile.model import archives, names
from fissile.model.kinds import CONFIG_MAP
from fissile.node.health import add_health_routes
from fissile.node.process import load_settings, role_jobs, run_until_signal
from fissile.protocol.peer import PeerAddress
from fissile.services.context import Context
from fissile.services.platform import Platform
from fissile.settings import CommonSettings
from fissile.settings.registry import roles_named
from fissile.settings.router import CHILD_VARIABLE, INTERNAL_PORT
from fissile.settings.storage import IDENTITY_CONFIG_MAP, ArchivePlace
from fissile.settings.workers import WorkerSettings
from fissile.store.rest import RestStore

if TYPE_CHECKING:
    from fissile.protocol.capacity import Capacity
    from fissile.workers.base import Builders, WorkerDirectory, Workers

log = logging.getLogger(__name__)


class ClusterPlatform(Platform):
    """Workers are Pods, and services reach each other by Service. A pod imports only the parts that its roles use."""

    isolates_namespaces = elects_leaders = has_ingresses = has_services = has_workloads = has_kubelet = True
    public_sockets = None
    has_management_api = is_fn_load_balancer = False
    router_selector: Mapping[str, str] | None = {names.role_label("router"): "true"}
    internal_port: int | None = INTERNAL_PORT
    worker_links = own_state = None
    # A cluster's objects come back from backups and reverted commits, which hold no archive.
    archive_grace_seconds: float = 30 * 86400

    def __init__(self, namespace: str, store: RestStore, keys: Keys, archive_place: ArchivePlace) -> None:
        self._namespace, self._store, self._keys = namespace, store, keys
        self.reserved_namespace = namespace
        self.router_url = f"http://router-internal.{namespace}:{INTERNAL_PORT}"
        self.archive_place = archive_place

    def peer_address(self, role: str) -> PeerAddress:
        return PeerAddress(f"http://{role}.{self._namespace}")

    def public_port(self, configured: int) -> tuple[int, str]:
        return configured, "port"

    def archives_url(self) -> str:
        return f"http://{archives.SERVICE}.{self._namespace}"

    async def install_id(self) -> str:
        failures = count(1)
        while True:
            try:
                return str((await self._store.get(CONFIG_MAP, self._namespace, IDENTITY_CONFIG_MAP))["metadata"]["uid"])
            except ApiError as error:
                log.warning("cannot read the install's identity", extra={"error": str(error)})
                await asyncio.sleep(backoff(next(failures), longest=5))

    async def publish_invoke_key(self) -> None:
        """`pulumi up` has made it."""

    @asynccontextmanager
    async def directory(self, tenants: Tenants) -> "AsyncIterator[WorkerDirectory]":
        from fissile.workers.pods.directory import PodDirectory

        directory = PodDirectory(self._store, tenants)
        async with running({"pods": directory.run()}):
            yield directory

    @asynccontextmanager
    async def remote_executor(self) -> "AsyncIterator[Capacity]":
        from fissile.protocol.capacity_client import RemoteCapacity

        # Reports are long polls, so there may be as many at once as there are functions with calls waiting.
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            yield RemoteCapacity(session, f"http://executor.{self._namespace}", self._keys)

    @asynccontextmanager
    async def workers(self, tenants: Tenants, settings: WorkerSettings) -> "AsyncIterator[Workers]":
        from fissile.workers.pods.workers import PodWorkers

        workers = PodWorkers(self._store, tenants, self._keys, settings)
        async with running({"pods": workers.run()}):
            yield workers

    @asynccontextmanager
    async def builders(self, tenants: Tenants, settings: WorkerSettings) -> "AsyncIterator[Builders]":
        from fissile.workers.pods.workers import PodBuilders

        builders = PodBuilders(self._store, tenants, self._keys, settings)
        async with running({"builders": builders.run()}):
            yield builders


def serve(role_names: list[str], kube_context: str | None) -> None:
    uvloop.run(_serve(role_names, kube_context))


async def _serve(role_names: list[str], kube_context: str | None) -> None:
    is_child = CHILD_VARIABLE in os.environ  # one more process of a router, started by the same command
    roles = roles_named(["router"] if is_child else role_names)
    common, settings = CommonSettings.load(), load_settings(roles)
    configure(common.log_level)
    address = os.environ.get("POD_IP")
    if "KUBERNETES_SERVICE_HOST" in os.environ and not kube_context:
        store = RestStore(in_cluster(), qps=common.api_qps, burst=common.api_burst)
    else:
        store = RestStore.from_kubeconfig(kube_context)
    hosted = frozenset(role.name for role in roles)
    keys = KeyFiles(Path(common.key_dir), hosted)
    async with store:
        context = Context(
            settings=common,
            platform=ClusterPlatform(common.namespace, store, keys, ArchivePlace.load()),
            store=store,
            keys=keys,
            roles=hosted,
            identity=f"{os.environ.get('POD_NAME') or socket.gethostname()}-{secrets.token_hex(3)}",
            address=address or "127.0.0.1",
            bind=None if address else "127.0.0.1",
        )
        app = web.Application()
        add_health_routes(app, context)
        async with nullcontext() if is_child else listening(app, context.bind, common.metrics_port):
            await run_until_signal(context, role_jobs(context, roles, settings))
