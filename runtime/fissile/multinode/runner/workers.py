"""A runner's local workers, kept within a memory budget by eviction.

Invariants:
- The workers' reservations never add up to more than the capacity. One that is stopping counts until it has gone.
- A spare is started only from memory that no waiting start needs, and evicts nothing.
"""

import asyncio
import logging
from collections.abc import Collection
from pathlib import Path
from typing import Any, NoReturn, Protocol

from fissile.base.aio import Signal
from fissile.base.tasks import run_together
from fissile.model.schema.fields import Key
from fissile.multinode.memory import MIB, Reservation, reserved_by, size_of, victims
from fissile.workers.base import Group, Unrunnable
from fissile.workers.local.sandbox.mounts import Mounts
from fissile.workers.local.workers import LocalWorkers, _Group

log = logging.getLogger(__name__)

MAX_WORKERS = 4096  # memory runs out first
EVICTION_PAUSE_SECONDS = 0.02
SPARE_RETRY_SECONDS = 0.5


class PendingDemand(Protocol):
    """What the runner's functions are waiting for."""

    def awaited(self, group: Group) -> int:
        """How many of the group's members starts have taken or wait for."""

    def called(self) -> Collection[str]:
        """The uids of the functions that have calls waiting."""

    def starved_bytes(self) -> int:
        """The most that is needed by a start that has waited long, and is its revision's only one here."""

    def served_elsewhere(self) -> Collection[str]:
        """The uids of the functions that a balancer has just seen on other runners too."""


class BudgetedWorkers(LocalWorkers):
    demand: PendingDemand

    def __init__(self, home: Path, capacity: int, mounts: Mounts | None = None) -> None:
        super().__init__(home, None, mounts=mounts, max_workers=MAX_WORKERS)
        self.capacity = capacity
        self.evictions = 0
        self._needed_bytes = 0  # by starts that wait
        self._out_of_memory = Signal()

    @property
    def reserved(self) -> int:
        return sum(reserved_by(worker.launch_spec) for worker in self._workers.values() if not worker.cleared)

    async def run(self) -> NoReturn:
        await run_together({"workers": super().run(), "eviction": self._evict()})

    async def ensure(self, group: Group) -> list[str]:
        if (size := size_of(group)) > self.capacity:
            raise Unrunnable(
                "NotEnoughMemory",
                f"a worker needs {size // MIB} MiB, and this runner has {self.capacity // MIB} MiB in all; "
                "lower the function's memory, or raise FN_MAX_TOTAL_MEMORY_BYTES",
            )
        return await super().ensure(group)

    async def reservations(self) -> list[Reservation]:
        """Without those that are stopping."""
        awaited = {key: self.demand.awaited(group.spec) for key, group in self._groups.items()}
        found = []
        # Of a group's members, the starts get those that have code, and then the ready ones.
        for worker in sorted(self._workers.values(), key=lambda each: (not each.agent.loaded, not each.ready)):
            if worker.stopping or worker.ended:
                continue
            size, group = reserved_by(worker.launch_spec), (worker.group.namespace, worker.group.name)
            is_awaited = not worker.claimed and awaited.get(group, 0) > 0
            if is_awaited:
                awaited[group] -= 1
            if loads := (await worker.agent.state())["loads"]:
                loading = any(load["phase"] == "loading" for load in loads)
                idle = min((load["idle_seconds"] for load in loads if load["phase"] != "ended"), default=0)
                state: Any = "starting" if loading else "loaded"
                found.append(Reservation(worker.key, size, state, loads[0]["function_uid"], idle))
            else:
                found.append(Reservation(worker.key, size, "starting" if is_awaited else "spare"))
        return found

    def _start(self, group: _Group) -> None:
        left = self.capacity - self.reserved - reserved_by(group.launch_spec)
        is_needed = self._missing(group) > 0
        if left >= (0 if is_needed else self._needed_bytes):
            super()._start(group)
        elif is_needed:
            self._out_of_memory.notify()
        else:
            self._fill_after((group.spec.namespace, group.spec.name), SPARE_RETRY_SECONDS)

    def _missing(self, group: _Group) -> int:
        if not (awaited := min(self.demand.awaited(group.spec), group.size)):
            return 0
        members = self._members((group.spec.namespace, group.spec.name))
        return awaited - sum(not worker.cleared for worker in members)

    async def _evict(self) -> NoReturn:
        while True:
            await self._out_of_memory.wait()
            while needs := self._needs():
                self._needed_bytes = sum(needs.values())
                reservations = await self.reservations()
                coming = self.capacity - sum(each.size for each in reservations)
                starved = self.demand.starved_bytes()
                called, elsewhere = self.demand.called(), self.demand.served_elsewhere()
                lacking = self._needed_bytes - coming
                for victim in victims(reservations, lacking, starved and starved - coming, called, elsewhere):
                    log.info("evicting worker", extra={"worker": "/".join(victim.key), "state": victim.state})
                    self.evictions += victim.state == "loaded"
                    self._stop(self._workers[victim.key])
                for key in needs:
                    self._fill_after(key, 0)
                await asyncio.sleep(EVICTION_PAUSE_SECONDS)
            self._needed_bytes = 0

    def _needs(self) -> dict[Key, int]:
        missing = {key: self._missing(group) * reserved_by(group.launch_spec) for key, group in self._groups.items()}
        return {key: size for key, size in missing.items() if size > 0}
