"""Deletes what has expired or is over its bound: finished calls, statistics, keys, keyspaces and stray payloads."""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

from fissile.base.units import MIB
from fissile.control.informer import Informer
from fissile.model.resources.function import Function
from fissile.model.resources.state import RETAIN_ANNOTATION
from fissile.model.schema.fields import Key
from fissile.protocol import payloads
from fissile.protocol.state import SCRIPTS_KEYSPACE
from fissile.services.router.invocations.database import Database
from fissile.settings.invocations import InvocationSettings
from fissile.state import keys, upkeep
from fissile.state.base import StateUnavailable
from fissile.state.history import Get
from fissile.state.keys import Keyspace
from fissile.state.upkeep import DeleteOldest, Group

SWEEP_SECONDS = 30
MOST_ROWS = {"sync": 1000, "timer": 10_000}  # of one function, in each state
STATISTICS_SECONDS = 7 * 86400
ORPHAN_SECONDS = 7 * 86400  # a function that is deleted and deployed again within this finds its state
STRAY_SECONDS = 6 * 3600  # a payload is written before the row that names it


def deletions(groups: Sequence[Group], settings: InvocationSettings, now: float) -> Iterator[DeleteOldest]:
    """What is too old, too many or too large. In a namespace the largest groups shrink, so a flood evicts itself."""
    sizes: defaultdict[str, list[int]] = defaultdict(list)
    for group in groups:
        sizes[group.namespace].append(group.bytes)
    levels = {namespace: _level(each, settings.history_mib_per_namespace * MIB) for namespace, each in sizes.items()}
    expiry = now - settings.history_hours * 3600
    for group in groups:
        over_bytes = max(group.bytes - levels[group.namespace], 0) * group.calls / max(group.bytes, 1)
        if (excess := max(group.calls - MOST_ROWS.get(group.kind, group.calls), math.ceil(over_bytes))) > 0:
            yield DeleteOldest(group, now, excess)
        if group.oldest < expiry:
            yield DeleteOldest(group, expiry, group.calls)


def _level(sizes: list[int], budget: int) -> float:
    """The size to cut the largest down to, so that all fit."""
    for index, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - index) > budget:
            return budget / (len(sizes) - index)
        budget -= size
    return math.inf


def marked(keyspace: Keyspace, retained_by_keyspace: Mapping[Key, bool], now: float) -> Keyspace | None:
    """As it should be stored, given the keyspaces that functions name. None once it is to be erased."""
    if keyspace.key in retained_by_keyspace or keyspace.key[1] == SCRIPTS_KEYSPACE:
        return Keyspace(keyspace.key, retained_by_keyspace.get(keyspace.key, True), None)
    orphaned = keyspace.orphaned or now
    is_due = not keyspace.is_retained and now - orphaned > ORPHAN_SECONDS
    return None if is_due else Keyspace(keyspace.key, keyspace.is_retained, orphaned)


def is_retained(function: Function) -> bool:
    return function.metadata.annotations.get(RETAIN_ANNOTATION) == "true"


@dataclass
class Sweeper:
    """The leading router runs it."""

    database: Database
    functions: Informer[Function]

    async def run(self) -> NoReturn:
        strays_at = 0.0
        while True:
            await asyncio.sleep(min(SWEEP_SECONDS, max(self.database.settings.history_hours * 3600 / 4, 0.5)))
            with suppress(StateUnavailable):  # the dispatcher reports it
                await self.sweep_calls(time.time())
                await self.sweep_keys(time.time())
                await self.database.state.run(upkeep.FoldCounts())
                if time.time() >= strays_at:
                    strays_at = time.time() + STRAY_SECONDS
                    await self.sweep_payloads(time.time())

    async def sweep_calls(self, now: float) -> None:
        state = self.database.state
        for deletion in deletions(await state.run(upkeep.ListGroups()), self.database.settings, now):
            while deletion.count > 0 and (deleted := await state.run(deletion)).calls:
                deletion.count -= deleted.calls
                await self.database.payloads.delete(deleted.payloads)
        while await state.run(upkeep.DeleteMinutes(int(now - STATISTICS_SECONDS))):
            pass

    async def sweep_keys(self, now: float) -> None:
        state, named = self.database.state, defaultdict[Key, bool](bool)
        keyspaces = await state.run(keys.ListKeyspaces())
        for function in self.functions.all() if keyspaces else ():
            named[function.metadata.namespace, function.keyspace] |= is_retained(function)
        for keyspace in keyspaces:
            if (new := marked(keyspace, named, now)) is None:
                while await state.run(keys.EraseKeyspace(keyspace.key)):
                    pass
                continue
            if new != keyspace:
                await state.run(keys.MarkKeyspace(new))
            while await state.run(keys.ExpireKeys(keyspace.key, now)):
                pass

    async def sweep_payloads(self, now: float) -> None:
        """Those that a crash has left with no row."""
        for name, written in (await self.database.payloads.list()).items():
            if now - written > STRAY_SECONDS and (found := payloads.NAME.fullmatch(name)):
                call = await self.database.state.run(Get(found[1]))
                if call is None or name not in call.payloads:
                    await self.database.payloads.delete([name])
