"""The role `buildermgr`: watches Packages and, as leader, runs a Build for each that needs one."""

import asyncio
import logging
from typing import NoReturn

from msgspec import structs

from fissile.base.aio import Signal
from fissile.base.tasks import Background, run_together
from fissile.control.queue import WorkQueue
from fissile.kube.errors import ApiError
from fissile.model.kinds import ENVIRONMENT, PACKAGE
from fissile.model.resources.environment import Environment
from fissile.model.resources.package import BuildStatus, Package
from fissile.model.resources.revision import digest
from fissile.model.schema.fields import Key
from fissile.services.builder.build import Build, BuildDeps, write_status
from fissile.services.builder.plan import BuilderConfig
from fissile.services.builder.pool import BuilderPool
from fissile.services.builder.reconciler import BuilderReconciler
from fissile.services.context import Context
from fissile.services.presigned_urls import PresignedUrls
from fissile.settings.builder import BuilderSettings
from fissile.settings.workers import WorkerSettings
from fissile.store.base import find

log = logging.getLogger(__name__)

ROLE = "buildermgr"
NO_CODE = "the Package has neither a source nor a deployment archive"
RETRY_SECONDS = 5


async def run(context: Context, settings: BuilderSettings, workers: WorkerSettings) -> NoReturn:
    # What the install sets for functions' containers is not for builders'.
    pods = structs.replace(workers, runtime_podspec=settings.builder_podspec, builtin_resources={})
    config = BuilderConfig(
        settings, pods if context.platform.has_kubelet else None, context.platform.reserved_namespace
    )
    await BuilderManager(context, pods, config).run()


class BuilderManager:
    def __init__(self, context: Context, pods: WorkerSettings, config: BuilderConfig) -> None:
        self._context, self._pods, self._config = context, pods, config
        self._packages, self._environments = context.informer(PACKAGE), context.informer(ENVIRONMENT)
        self._users_of = self._packages.index(lambda one: [(one.metadata.namespace, one.spec.environment.name)])
        self._running_on = self._packages.index(
            lambda one: (
                [(one.metadata.namespace, one.status.build.group)] if one.status.build_status == "running" else []
            )
        )
        self._queue: WorkQueue[Key] = WorkQueue("packages", self._reconcile)
        self._builds: dict[Key, tuple[Build, asyncio.Task[object]]] = {}
        self._background = Background()
        self._changed = Signal()  # wakes the builds that wait for a builder which a Package had reserved

    async def run(self) -> NoReturn:
        await self._packages.synced()
        await self._environments.synced()
        self._packages.subscribe_keys(self._on_package)
        self._environments.subscribe_keys(self._on_environment)
        self._context.ready(ROLE)
        await self._context.as_leader(ROLE, self._lead)

    async def _lead(self) -> NoReturn:
        context = self._context
        async with context.platform.builders(context.tenants, self._pods) as builders:
            await builders.synced()
            pool = BuilderPool(builders, self._config)
            self._deps = BuildDeps(context.store, PresignedUrls(context), self._config, pool, self._running_on)
            self._changed = pool.changed
            for package in self._packages.all():
                self._queue.add(package.key)
            reconciler = BuilderReconciler(context.store, self._environments, pool, self._config)
            loops = {"packages": self._queue.run(), "builds": self._background.run()}
            await run_together(loops | {"unused builders": pool.sweeper.run(), "builders": reconciler.run()})

    def _on_package(self, key: Key) -> None:
        self._changed.notify()
        self._queue.add(key)

    def _on_environment(self, key: Key) -> None:
        for package in self._users_of(key):
            self._queue.add(package.key)

    async def _reconcile(self, key: Key) -> None:
        package = self._packages.get(*key)
        environment = self._environment_of(package) if package else None
        if key in self._builds:
            build, task = self._builds[key]
            if await build.is_superseded(package, environment):
                task.cancel()
                await asyncio.wait([task])
                await build.discard()
                self._queue.add(key)
        elif package and not package.metadata.deletion_timestamp:
            if (state := self._config.build_state(package, environment)) == "pending":
                await self._begin(key)
            else:
                await self._write_idle_status(package, environment, state)

    async def _begin(self, key: Key) -> None:
        """The caches may not show the end of the last build yet, nor an Environment made with the Package."""
        store = self._context.store
        package = PACKAGE.parse(await store.get(PACKAGE, *key))
        environment = self._environment_of(package)
        name = package.spec.environment.name
        if environment is None and name and await find(store, ENVIRONMENT, key[0], name):
            return  # its arrival brings us back
        if self._config.build_state(package, environment) == "pending":
            build = Build(package, environment, self._deps)
            task = self._background.spawn(f"build of {'/'.join(key)}", _run_then_pause(build))
            self._builds[key] = build, task
            task.add_done_callback(lambda _: self._ended(key))

    def _ended(self, key: Key) -> None:
        del self._builds[key]
        self._queue.add(key)

    async def _write_idle_status(self, package: Package, environment: Environment | None, state: BuildStatus) -> None:
        """Gives a Package that needs no build its first status, and keeps its conditions at its generation."""
        status, spec = package.status, package.spec
        record, text = status.build, status.build_log
        never_built = state == "none" or spec.source.empty or bool(package.unsupported)
        if never_built or not record.source:
            inputs = self._config.record(package, None if never_built else environment)
            record = structs.replace(inputs, deployment=digest(spec.deployment))
        earlier = status.condition("BuildSucceeded")
        message = earlier.message if earlier and state == "failed" else ""
        if never_built:
            message = (package.unsupported or NO_CODE) if state == "failed" else ""
            text = f"fissile: {message}\n" if message else ""
        await write_status(self._context.store, package, state, record, text, message)

    def _environment_of(self, package: Package) -> Environment | None:
        return self._environments.get(package.metadata.namespace, package.spec.environment.name)


async def _run_then_pause(build: Build) -> None:
    """The pause is part of the task, or the build's own writes would start it again at once."""
    try:
        await build.run()
    except Exception as error:
        log.warning("build interrupted", exc_info=not isinstance(error, ApiError), extra={"error": str(error)})
        await asyncio.sleep(RETRY_SECONDS)
