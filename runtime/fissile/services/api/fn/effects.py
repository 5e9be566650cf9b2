"""Delays the response to a write until calls see it, as people run `fn config` and then at once `fn invoke`."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from fissile.base.aio import Signal
from fissile.control.informer import Informer
from fissile.model.kinds import Kind
from fissile.model.resources.function import Function
from fissile.model.schema.fields import Json, Resource

EFFECT_SECONDS = 20


class Write(NamedTuple):
    kind: Kind[Any]
    raw: Json
    is_deletion: bool = False


async def await_effects(caches: Mapping[Kind[Any], Informer[Any]], writes: Iterable[Write]) -> None:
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
