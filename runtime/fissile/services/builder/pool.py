"""The pool of builders: assigns one to each build, and removes idle ones.

Each builder is a group of one worker, numbered within its Environment, and takes one build at a time. The first
has the warmest cache, so it is kept, and a build waits a while for it before another is started.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from weakref import WeakValueDictionary

from fissile.base.aio import Signal, move_on_after
from fissile.control.queue import WorkQueue
from fissile.kube.errors import Forbidden
from fissile.model.schema.fields import Key
from fissile.protocol.builds import BuildFailed
from fissile.services.builder.plan import BuilderConfig
from fissile.workers.base import Builders, Group, GroupState, Unrunnable, Worker
from fissile.workers.pods.directory import UNSCHEDULED

FIRST_BUILDER_SECONDS = 20
ERROR_SECONDS = 30  # a registry or a quota may be back within that
REPAIR_SECONDS = 5
ADOPTION_SECONDS = 10
TICK_SECONDS = 0.5  # how late a waiting build may notice one of those times
_EXPIRED = float("-inf")


class BuilderPool:
    def __init__(self, builders: Builders, config: BuilderConfig) -> None:
        self.builders, self._settings = builders, config.settings
        # The embedded node's builders share a cache and start at once, so none is worth keeping or waiting for.
        self._are_pods = config.pods is not None
        self._now = asyncio.get_running_loop().time
        self._taken: set[Key] = set()
        self._kept: set[Key] = set()
        self._idle_since: dict[Key, float] = {}
        self._errors: dict[Key, str] = {}
        self._queues: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()
        self._changing = asyncio.Lock()
        self.changed = Signal()  # a builder, or who holds or has reserved one
        self.sweeper: WorkQueue[Key] = WorkQueue("unused builders", self._sweep)
        builders.subscribe_groups(self._on_group)
        builders.subscribe(self._on_worker)

    @asynccontextmanager
    async def take(self, group: Group, earlier: str, is_reserved: Callable[[Key], bool]) -> AsyncIterator[Group]:
        """`earlier` is the builder that the build had before a restart; `is_reserved` knows those of other builds."""
        key = group.namespace, earlier
        if not earlier.startswith(f"{group.name}-") or key in self._taken:
            key = await self._wait_for_slot(group, is_reserved)
        self._taken.add(key)
        self._errors.pop(key, None)
        try:
            self._retire_outdated(group)
            # One that does not start may wait minutes before it tries again.
            is_stuck = key[1] != earlier and not self.ready(key) and self.error(key)
            if is_stuck or self._idle_since.get(key) == _EXPIRED:
                await self.remove(key)
            yield replace(group, name=key[1])
        finally:
            self._taken.discard(key)
            self.changed.notify()
            keep = self._are_pods and (self.ready(key) or key in self._kept)
            self._idle_since[key] = self._now() if keep else _EXPIRED
            self.sweeper.add(key)

    async def worker(self, group: Group, on_error: Callable[[str], Awaitable[None]]) -> Worker:
        """Starts the builder if need be, and waits until it is ready. Raises BuildFailed."""
        key, error = (group.namespace, group.name), ""
        started = healthy_at = self._now()
        await self.ensure(group)
        ensured = self._now()
        while not (worker := self.ready(key)):
            change = self.changed.next()
            if self._now() - ensured > REPAIR_SECONDS:
                await self.ensure(group)
                ensured = self._now()
            if (found := self.error(key)) and found != error:
                await on_error(error := found)
            if not found or found.startswith(UNSCHEDULED):  # a node may be added for it
                healthy_at = self._now()
            elif self._now() - healthy_at >= (ERROR_SECONDS if self._are_pods else 0):
                raise BuildFailed("BuilderUnavailable", f"the builder does not start: {error}")
            if (waited := self._now() - started) > self._settings.start_seconds:
                cause = error or "see its pod's events"
                raise BuildFailed("BuilderUnavailable", f"the builder did not start in {waited:.0f} s: {cause}")
            async with move_on_after(TICK_SECONDS):
                await change.wait()
        return worker

    def keep(self, group: Group) -> None:
        """It is not removed for being unused, and its Environment's builders of other versions are."""
        key = group.namespace, group.name
        if key not in self._kept:
            self._kept.add(key)
            self._idle_since.pop(key, None)
            self._retire_outdated(replace(group, name=group.name.rpartition("-")[0]))

    def release(self, group: Group) -> None:
        key = group.namespace, group.name
        self._kept.discard(key)
        self._idle_since[key] = _EXPIRED
        self.sweeper.add(key)

    def is_taken(self, group: Group) -> bool:
        return (group.namespace, group.name) in self._taken

    def last_error(self, group: Group) -> str:
        return self._errors.get((group.namespace, group.name), "")

    async def ensure(self, group: Group) -> None:
        try:
            async with self._changing:
                await self.builders.ensure(group)
        except (Unrunnable, Forbidden) as error:
            reason = error.reason if isinstance(error, Unrunnable) else "BuilderUnavailable"
            raise BuildFailed(reason, f"the builder cannot run: {error}") from None

    async def _wait_for_slot(self, group: Group, is_reserved: Callable[[Key], bool]) -> Key:
        namespace, most = group.namespace, self._settings.builds_per_namespace
        keys = [(namespace, f"{group.name}-{number}") for number in range(most)]
        first_only_until = self._now() + (FIRST_BUILDER_SECONDS if self._are_pods else 0)
        async with self._queues.setdefault((namespace, group.name), asyncio.Lock()):
            while True:
                wanted = keys[:1] if self._now() < first_only_until else keys
                free = [key for key in wanted if key not in self._taken and not is_reserved(key)]
                if free and sum(key[0] == namespace for key in self._taken) < most:
                    return free[0]
                async with move_on_after(TICK_SECONDS):
                    await self.changed.wait()

    def _retire_outdated(self, group: Group) -> None:
        for other in self.builders.groups():
            key, is_outdated = (other.namespace, other.name), not other.name.startswith(f"{group.name}-")
            if other.owner_uid == group.owner["uid"] and is_outdated and key not in self._kept:
                self._idle_since[key] = _EXPIRED
                self.sweeper.add(key)

    def _workers(self, key: Key) -> list[Worker]:
        of_group = (one for one in self.builders.all() if (one.namespace, one.group) == key)
        return [one for one in of_group if one.encrypts and not one.stopping]

    def ready(self, key: Key) -> Worker | None:
        return next((worker for worker in self._workers(key) if worker.ready), None)

    def error(self, key: Key) -> str:
        """An evicted pod stays listed beside the one that replaces it."""
        errors = [worker.error for worker in self._workers(key)]
        of_group = (group.error for group in self.builders.groups() if (group.namespace, group.name) == key)
        return next(of_group, "") or (errors[-1] if errors and all(errors) else "")

    def _on_group(self, group: GroupState) -> None:
        self.changed.notify()
        self.sweeper.add((group.namespace, group.name))

    def _on_worker(self, _old: Worker | None, new: Worker | None) -> None:
        self.changed.notify()
        if new and new.error and (key := (new.namespace, new.group)) in self._taken:
            self._errors[key] = new.error

    async def _sweep(self, key: Key) -> float | None:
        if key in self._taken or key in self._kept:
            return None
        if not any((group.namespace, group.name) == key for group in self.builders.groups()):
            self._idle_since.pop(key, None)
            return None
        # One that a former manager left may hold a build that is about to be adopted.
        idle_since = self._idle_since.setdefault(key, self._now() + ADOPTION_SECONDS)
        if (left := idle_since + self._settings.idle_seconds - self._now()) > 0:
            return left
        await self.remove(key)
        return None

    async def remove(self, key: Key) -> None:
        async with self._changing:  # so that a build which takes it meanwhile makes it afresh
            await self.builders.remove(*key)
        self._errors.pop(key, None)
