"""The builder reconciler: starts each Environment's first builder, and sets its BuilderReady condition.

A pod is kept, as it holds the cache. The embedded node keeps its caches on disk and starts a builder for each build,
so there one is only tried.
"""

import asyncio
from dataclasses import replace
from typing import NoReturn

from fissile.control.informer import Informer
from fissile.control.queue import WorkQueue
from fissile.control.status import publish
from fissile.model.builds import BUILDER_READY
from fissile.model.conditions import condition
from fissile.model.kinds import ENVIRONMENT
from fissile.model.resources.environment import Environment
from fissile.model.schema.fields import Condition, Key
from fissile.protocol.builds import BuildFailed
from fissile.services.builder.plan import BuilderConfig, builder_of
from fissile.services.builder.pool import REPAIR_SECONDS, BuilderPool
from fissile.store.base import Store
from fissile.workers.base import Group, Worker
from fissile.workers.pods.directory import UNSCHEDULED

RETRY_SECONDS = 60
_READY = condition(BUILDER_READY, True, "BuilderReady")


class BuilderReconciler:
    def __init__(
        self, store: Store, environments: Informer[Environment], pool: BuilderPool, config: BuilderConfig
    ) -> None:
        self._store, self._environments, self._pool, self._config = store, environments, pool, config
        self._groups: dict[Key, Group] = {}  # by Environment
        self._owners: dict[Key, Key] = {}  # the other way round
        self._checks: dict[Key, tuple[Condition, float]] = {}  # by Environment: the result, and its time
        self._queue: WorkQueue[Key] = WorkQueue("builders", self._reconcile)
        self._now = asyncio.get_running_loop().time

    async def run(self) -> NoReturn:
        self._pool.builders.subscribe(self._on_worker)
        self._pool.builders.subscribe_groups(lambda group: self._touch((group.namespace, group.name)))
        unsubscribe = self._environments.subscribe_keys(self._queue.add)
        try:
            await self._queue.run()
        finally:
            unsubscribe()

    def _on_worker(self, old: Worker | None, new: Worker | None) -> None:
        if worker := new or old:
            self._touch((worker.namespace, worker.group))

    def _touch(self, builder: Key) -> None:
        if builder in self._owners:
            self._queue.add(self._owners[builder])

    async def _reconcile(self, key: Key) -> float | None:
        environment = self._environments.get(*key)
        if environment is None or environment.metadata.deletion_timestamp:
            self._choose(key, None)
            return None
        was = environment.status.condition(BUILDER_READY)
        if not environment.spec.builder.image or environment.spec.version < 2:
            self._choose(key, None)
            if was:
                await publish(self._store, ENVIRONMENT, environment, [], drop=[BUILDER_READY])
            return None
        try:
            group = builder_of(environment, self._config)
        except BuildFailed as error:
            self._choose(key, None)
            result = condition(BUILDER_READY, False, error.reason, str(error))
        else:
            self._choose(key, group := replace(group, name=f"{group.name}-{0 if self._config.pods else 'trial'}"))
            if self._pool.is_taken(group):
                return REPAIR_SECONDS  # a change might roll it, and what a build does to it is that build's to tell
            result = await (self._start(group) if self._config.pods else self._check(key, group))
        # A builder that is being replaced is not worth a write.
        if not (result.status == "Unknown" and was and was.observed_generation == environment.metadata.generation):
            await publish(self._store, ENVIRONMENT, environment, [result])
        return RETRY_SECONDS if result.status == "False" else None

    def _choose(self, key: Key, group: Group | None) -> None:
        earlier = self._groups.pop(key, None)
        if earlier and (group is None or group.name != earlier.name):
            del self._owners[earlier.namespace, earlier.name]
            self._checks.pop(key, None)
            self._pool.release(earlier)
        if group:
            self._groups[key], self._owners[group.namespace, group.name] = group, key
            self._pool.keep(group)

    async def _start(self, group: Group) -> Condition:
        try:
            await self._pool.ensure(group)
        except BuildFailed as failed:
            return condition(BUILDER_READY, False, failed.reason, str(failed))
        key = group.namespace, group.name
        if self._pool.ready(key):
            return _READY
        if (error := self._pool.error(key)) and not error.startswith(UNSCHEDULED):
            return condition(BUILDER_READY, False, "BuilderUnavailable", f"the builder does not start: {error}")
        return condition(BUILDER_READY, None, "BuilderStarting", error)

    async def _check(self, key: Key, group: Group) -> Condition:
        result, when = self._checks.get(key, (None, 0.0))
        if result and (result == _READY or self._now() - when < RETRY_SECONDS):
            return result
        result = await self._start(group)
        if result.status != "Unknown":
            self._checks[key] = result, self._now()
            await self._pool.remove((group.namespace, group.name))
        return result
