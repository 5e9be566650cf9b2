"""The builder manager, over pods or over builders on the embedded node's machine."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NoReturn, cast

from msgspec import structs

from fissile.base.tasks import running
from fissile.services.builder.plan import BuilderConfig
from fissile.services.builder.service import BuilderManager
from fissile.services.context import Context
from fissile.settings.builder import BuilderSettings
from fissile.settings.workers import WorkerSettings
from fissile.store.rest import RestStore
from fissile.workers.base import Builders


async def run(context: Context) -> NoReturn:
    context.keys.of("agent")  # so that it fails now, and not when it first needs the key
    context.keys.of("archives")
    settings = BuilderSettings.load()
    # What the install sets for functions' containers is not for builders'.
    pods = structs.replace(WorkerSettings.load(), runtime_podspec=settings.builder_podspec, builtin_resources={})

    @asynccontextmanager
    async def builders() -> AsyncIterator[Builders]:
        made: Builders
        if context.embedded:
            from fissile.workers.local import LocalWorkers
            from fissile.workers.local.builders import LocalBuilders

            mounts = cast(LocalWorkers, context.embedded.workers).mounts
            made = LocalBuilders(context.embedded.home, context.store, mounts=mounts)
        else:
            from fissile.workers.pods.workers import PodBuilders

            assert isinstance(context.store, RestStore)
            made = PodBuilders(context.store, context.tenants, context.keys, pods)
        async with running({"builders": made.run()}):
            yield made

    install = BuilderConfig(settings, None if context.embedded else pods, context.reserved_namespace)
    await BuilderManager(context, builders, install).run()
