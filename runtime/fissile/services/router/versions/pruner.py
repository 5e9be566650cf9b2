"""Deletes a function's old versions. The leading router does it, as only routers can tell what waiting calls name."""

import logging
from contextlib import suppress
from typing import Any, NoReturn

import msgspec

from fissile.control.queue import WorkQueue
from fissile.kube.errors import NotFound
from fissile.model import releases
from fissile.model.kinds import FUNCTION, FUNCTION_VERSION
from fissile.model.resources.function import Function
from fissile.model.schema.fields import Key
from fissile.services.context import Context
from fissile.services.router.invocations.database import Database
from fissile.state.base import StateUnavailable
from fissile.state.queue import FindNamed

log = logging.getLogger(__name__)

RECHECK_SECONDS = 60  # while an old version is still named


class Pruner:
    def __init__(self, context: Context, database: Database) -> None:
        self._store, self._database = context.store, database
        self._functions, self._versions = context.informer(FUNCTION), context.informer(FUNCTION_VERSION)
        self._versions_of = self._versions.index(lambda version: [version.function])

    async def run(self) -> NoReturn:
        queue: WorkQueue[Key] = WorkQueue("old versions", self._prune, concurrency=1)

        def on_function(old: Function | None, new: Function | None) -> None:
            if new and (old and releases.retained(old)) != releases.retained(new):
                queue.add(new.key)

        subscriptions = (
            self._functions.subscribe(on_function),
            self._versions.subscribe(lambda old, new: queue.add(new.function) if new and not old else None),
        )
        try:
            await queue.run()
        finally:
            for unsubscribe in subscriptions:
                unsubscribe()

    async def _prune(self, key: Key) -> float | None:
        """When in doubt, it keeps them. What names a version is read afresh, and not from a cache."""
        if not (function := self._functions.get(*key)) or not (keep := releases.retained(function)):
            return None
        versions = releases.versions_of(function, self._versions_of(key))
        if not (old := [version.metadata.name for version in releases.surplus(versions, keep)]):
            return None
        named: set[str] = set()
        try:
            for kind in releases.NAMING_KINDS:
                listed: list[Any] = [kind.parse(raw) for raw in (await self._store.list(kind, key[0])).items]
                named.update(*map(releases.named_by, listed))
            if self._database.settings.enabled:
                named.update(await self._database.state.run(FindNamed(key, old)))
        except (StateUnavailable, msgspec.ValidationError) as error:
            log.warning("old versions are kept for now", extra={"function": "/".join(key), "error": str(error)})
            return RECHECK_SECONDS
        for version in releases.surplus(versions, keep, named):
            with suppress(NotFound):
                await self._store.delete(FUNCTION_VERSION, *version.key, uid=version.metadata.uid)
        return RECHECK_SECONDS if named.intersection(old) else None
