"""The storage role: a server of its own on a cluster, and routes of the management API on the embedded node."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from functools import partial
from itertools import count
from typing import NoReturn

from aiohttp import web

from fissile.base.errors import UserError
from fissile.base.retries import backoff
from fissile.base.tasks import Job, run_together
from fissile.http.web import listening
from fissile.kube.errors import ApiError
from fissile.model import archives
from fissile.model.kinds import CONFIG_MAP
from fissile.services.archives.api import ArchiveApi
from fissile.services.archives.auth import ArchiveAuthenticator
from fissile.services.archives.blobs import staging
from fissile.services.archives.blobs.base import off_loop
from fissile.services.archives.blobs.factory import blobs_at
from fissile.services.archives.pruner import Pruner
from fissile.services.archives.references import ArchiveReferences
from fissile.services.archives.store import ArchiveStore
from fissile.services.context import Context
from fissile.settings.home import Home
from fissile.settings.storage import IDENTITY_CONFIG_MAP, ArchivePlace, StorageSettings

log = logging.getLogger(__name__)

ROLE = archives.SERVICE
UNREADY_SECONDS = 3  # for the news to reach whatever sends requests here
DRAIN_SECONDS = 20
ABANDONED_SECONDS = 3600  # a draft lies still while it is copied to a bucket


def embedded_routes(context: Context) -> list[web.RouteDef]:
    assert context.embedded
    access = ArchiveAuthenticator(context.keys, Home(context.embedded.home).token.read_text())
    shelf = _embedded_shelf(context)
    # No upload can have begun yet, so every draft is one that a killed node left.
    staging.sweep(shelf.blobs.staging, math.inf)
    place = ArchivePlace.load()
    api = ArchiveApi(shelf, access, _uses(context, place).of, StorageSettings.load(), place.bucket)
    context.metrics.append(api.meters.exposition)
    return api.routes()


async def run(context: Context) -> NoReturn:
    settings, place = StorageSettings.load(), ArchivePlace.load()
    if context.embedded:
        shelf = _embedded_shelf(context)
        context.ready(ROLE)
        await run_together(_chores(context, shelf, settings, place))
    if not (place.bucket or place.folder):
        raise UserError(f"There is no place for archives. Set `folder` or `bucket` in {ArchivePlace.variable}.")
    blobs = await off_loop(blobs_at, place)
    shelf = ArchiveStore(blobs, await _install_id(context))
    api = ArchiveApi(shelf, ArchiveAuthenticator(context.keys), _uses(context, place).of, settings, place.bucket)
    context.metrics.append(api.meters.exposition)
    app = web.Application()
    app.add_routes(api.routes())

    async def drain() -> None:
        await asyncio.sleep(UNREADY_SECONDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(api.idle(), DRAIN_SECONDS)

    async with listening(app, context.bind, settings.port):
        context.drains.append(drain)
        context.ready(ROLE)
        await run_together(_chores(context, shelf, settings, place))


def _chores(context: Context, shelf: ArchiveStore, settings: StorageSettings, place: ArchivePlace) -> dict[str, Job]:
    async def sweep() -> NoReturn:
        while True:
            await off_loop(staging.sweep, shelf.blobs.staging, time.time() - ABANDONED_SECONDS)
            await asyncio.sleep(ABANDONED_SECONDS / 4)

    pruner = Pruner(shelf, _uses(context, place), settings, on_cluster=not context.embedded)
    context.metrics.append(pruner.metrics)
    return {"drafts": sweep()} | ({"pruner": context.as_leader(ROLE, pruner.run)} if settings.prune else {})


def _uses(context: Context, place: ArchivePlace) -> ArchiveReferences:
    named_by = partial(archives.named_by, install_namespace=context.settings.namespace, bucket=place.bucket)
    return ArchiveReferences(context.store, context.tenants, named_by)


def _embedded_shelf(context: Context) -> ArchiveStore:
    assert context.embedded
    place = ArchivePlace.load()
    blobs = blobs_at(place, context.embedded.home / "archives")
    # A folder is this node's alone, whatever its secret. A bucket may be shared.
    return ArchiveStore(blobs, context.embedded.install_id if place.bucket else "node")


async def _install_id(context: Context) -> str:
    failures = count(1)
    while True:
        try:
            found = await context.store.get(CONFIG_MAP, context.settings.namespace, IDENTITY_CONFIG_MAP)
            return str(found["metadata"]["uid"])
        except ApiError as error:
            log.warning("cannot read the install's identity", extra={"error": str(error)})
            await asyncio.sleep(backoff(next(failures), longest=5))
