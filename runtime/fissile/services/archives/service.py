"""The storage role: a server of its own on a cluster, and routes of the management API on the embedded node."""

import asyncio
import math
import time
from functools import partial
from typing import NoReturn

from aiohttp import web

from fissile.base.aio import move_on_after
from fissile.base.errors import UserError
from fissile.base.tasks import run_together
from fissile.http.web import listening
from fissile.model import archives
from fissile.services.archives.api import ArchiveApi
from fissile.services.archives.auth import ArchiveAuthenticator
from fissile.services.archives.blobs import staging
from fissile.services.archives.blobs.base import off_loop
from fissile.services.archives.blobs.factory import blobs_at
from fissile.services.archives.payloads import PayloadApi
from fissile.services.archives.pruner import ArchiveReferences, Pruner
from fissile.services.archives.store import ArchiveStore
from fissile.services.context import Context
from fissile.services.platform import ManagementApi
from fissile.settings.storage import StorageSettings

ROLE = archives.SERVICE
UNREADY_SECONDS = 3  # for the Service's endpoints to drop this pod
DRAIN_SECONDS = 20
ABANDONED_SECONDS = 3600  # a draft lies still while it is copied to a bucket


async def mount(context: Context, management: ManagementApi, settings: StorageSettings) -> None:
    store = await _open(context)
    # No upload can have begun yet, so every draft is one that a killed node left.
    staging.sweep(store.blobs.staging, math.inf)
    for route in [*_api(context, store, settings, management.token).routes(), *await _payload_routes(context, store)]:
        management.app.router.add_route(route.method, route.path, management.public(route.handler))


async def run(context: Context, settings: StorageSettings) -> NoReturn:
    store = await _open(context)
    if context.platform.has_management_api:
        await _maintain(context, store, settings)
    api = _api(context, store, settings)
    app = web.Application()
    app.add_routes([*api.routes(), *await _payload_routes(context, store)])

    async def drain() -> None:
        await asyncio.sleep(UNREADY_SECONDS)
        async with move_on_after(DRAIN_SECONDS):
            await api.idle()

    async with listening(app, context.bind, settings.port):
        context.drains.append(drain)
        await _maintain(context, store, settings)


async def _maintain(context: Context, store: ArchiveStore, settings: StorageSettings) -> NoReturn:
    async def sweep() -> NoReturn:
        while True:
            await off_loop(staging.sweep, store.blobs.staging, time.time() - ABANDONED_SECONDS)
            await asyncio.sleep(ABANDONED_SECONDS / 4)

    pruner = Pruner(store, _references(context), settings, default_grace=context.platform.archive_grace_seconds)
    context.metrics.append(pruner.metrics)
    context.ready(ROLE)
    pruning = {"pruner": context.as_leader(ROLE, pruner.run)} if settings.prune else {}
    await run_together({"drafts": sweep(), **pruning})


async def _open(context: Context) -> ArchiveStore:
    place = context.platform.archive_place
    if not (place.bucket or place.folder):
        raise UserError("There is no place for archives.", f"Set `folder` or `bucket` in {place.variable}.")
    return ArchiveStore(await off_loop(blobs_at, place), await context.platform.install_id())


def _api(context: Context, store: ArchiveStore, settings: StorageSettings, token: str = "") -> ArchiveApi:
    authenticator = ArchiveAuthenticator(context.keys, token)
    api = ArchiveApi(store, authenticator, _references(context).of, settings, context.platform.archive_place.bucket)
    context.metrics.append(api.metrics.exposition)
    return api


async def _payload_routes(context: Context, store: ArchiveStore) -> list[web.RouteDef]:
    return PayloadApi(store.blobs, await context.platform.install_id(), context.keys.of("state").install).routes()


def _references(context: Context) -> ArchiveReferences:
    bucket = context.platform.archive_place.bucket
    named_by = partial(archives.named_by, install_namespace=context.settings.namespace, bucket=bucket)
    return ArchiveReferences(context.store, context.tenants, named_by)
