"""Reading and writing Fn's objects in one namespace of a store."""

import asyncio
import copy
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple

from fissile.base.aio import Signal
from fissile.control.informer import Informer
from fissile.kube.errors import Conflict, NotFound
from fissile.kube.rest import Selector
from fissile.model.fn import ids, stored
from fissile.model.fn.objects import FnApiError
from fissile.model.fn.stored import KINDS, F
from fissile.model.kinds import Kind
from fissile.model.resources.function import Function
from fissile.model.schema.fields import Json, Resource
from fissile.model.schema.rules import quoted
from fissile.store.base import Store

CONFLICT_TRIES = 10

EFFECT_SECONDS = 20


class Write(NamedTuple):
    kind: Kind[Any]
    raw: Json
    is_deletion: bool = False


async def await_effects(caches: Mapping[Kind[Any], Informer[Any]], writes: Iterable[Write]) -> None:
    """Waits until calls see the writes, as people run `fn config` and then at once `fn invoke`."""
    pending = [(caches[kind], kind.parse(raw), is_deletion) for kind, raw, is_deletion in writes if kind in caches]
    changed = Signal()
    with ExitStack() as subscriptions, suppress(TimeoutError):
        for cache in {cache for cache, _, _ in pending}:
            subscriptions.callback(cache.subscribe(lambda _old, _new: changed.notify()))
        async with asyncio.timeout(EFFECT_SECONDS):
            for cache, written, is_deletion in pending:
                while not has_effect(written, cache.get(*written.key), is_deletion=is_deletion):
                    await changed.wait()


def has_effect(written: Resource, live: Resource | None, *, is_deletion: bool) -> bool:
    generation = written.metadata.generation
    if live is None or live.metadata.uid != written.metadata.uid:
        return is_deletion or generation > 1
    if is_deletion or live.metadata.generation < generation:
        return False
    # Where nothing served before, no old worker can answer in place of the new.
    if not isinstance(written, Function) or not written.status.serving_revision:
        return True
    assert isinstance(live, Function)
    loaded = live.status.condition("Loaded")
    return bool(loaded and loaded.observed_generation >= generation and loaded.reason != "Loading")


@dataclass(frozen=True)
class Record(Generic[F]):
    value: F
    raw: Json


class Records:
    """One request's access to Fn's objects. `writes` lists what it has written."""

    def __init__(self, store: Store, namespace: str) -> None:
        self._store, self.namespace = store, namespace
        self.writes: list[Write] = []

    async def create(self, type_: type[F], raw: Json) -> None:
        self.writes.append(Write(KINDS[type_], await self._store.create(KINDS[type_], raw)))

    async def get(self, type_: type[F], id_: str) -> Record[F]:
        found = await self._list(type_, {ids.LABEL: id_}) if ids.is_id_in(self.namespace, id_) else []
        if not found:
            raise FnApiError(f"There is no {type_.noun} with the id {quoted(id_)}.", status=404)
        return found[0]

    async def all(self, type_: type[F], app_id: str | None = None) -> list[Record[F]]:
        if app_id is not None and not ids.is_id_in(self.namespace, app_id):
            return []
        return await self._list(type_, {stored.APP_LABEL: app_id})

    async def edit(self, record: Record[F], edit: Callable[[Json], None]) -> None:
        """Controllers write these resources too, so it tries again after one of them. No change, no write."""
        kind, live = KINDS[type(record.value)], record.raw
        for _ in range(CONFLICT_TRIES):
            edit(edited := copy.deepcopy(live))
            with suppress(Conflict):
                if edited != live:
                    self.writes.append(Write(kind, await self._store.replace(kind, edited)))
                return
            live = (await self.get(type(record.value), record.value.id)).raw
        raise FnApiError(f"Something else keeps changing the {record.value.noun}.", "Try again.", status=409)

    async def delete(self, record: Record[F]) -> None:
        kind, metadata = KINDS[type(record.value)], record.raw["metadata"]
        with suppress(NotFound, Conflict):
            await self._store.delete(kind, metadata["namespace"], metadata["name"], uid=metadata["uid"])
            self.writes.append(Write(kind, record.raw, is_deletion=True))

    async def _list(self, type_: type[F], labels: Selector) -> list[Record[F]]:
        listing = await self._store.list(KINDS[type_], self.namespace, labels)
        return [Record(value, raw) for raw in listing.items if (value := stored.read(type_, raw))]
