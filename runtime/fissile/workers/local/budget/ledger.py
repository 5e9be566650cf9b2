"""What each worker counts for: an estimate at first, and then its proportional set size (PSS).

The totals are kept up to date at each change, so a start on a node with room looks at no other worker.
"""

import asyncio
import heapq
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NoReturn

from fissile.base.aio import Signal, move_on_after
from fissile.model.schema.fields import Key
from fissile.workers.local.budget.limits import FORK_BYTES, FRESH_BYTES, Budget
from fissile.workers.local.launch_spec import LaunchSpec
from fissile.workers.local.process_tree import MemoryMonitor
from fissile.workers.local.worker import LocalWorker

# Reading a process's PSS walks its page tables, so only a few are read at a time.
ROUND_SECONDS = 1
ROUND_WORKERS = 32
STALE_SECONDS = 20  # for one that has had no call


@dataclass(eq=False)
class Entry:
    worker: LocalWorker
    function: str = ""  # its uid; none for a spare
    revision: str = ""
    size: int = 0  # what it counts for
    used: int = 0
    measured_at: float = -math.inf
    is_settled: bool = False  # it has been measured with its code loaded
    loaded_at: float = math.inf
    leaving_since: float = math.inf
    working_until: float = 0  # it was found to have background work

    @property
    def is_measurable(self) -> bool:
        worker = self.worker
        return bool(worker.launch_spec.builtin and worker.started and not worker.ended)


class Ledger:
    def __init__(self, budget: Budget, parents: Callable[[], Collection[int]], on_measured: Callable[[], None]) -> None:
        """`parents` gives the processes from which workers are forked."""
        self.entries: dict[Key, Entry] = {}
        self.assigned = self.spare = self.parents = 0  # bytes: of workers that have a function, and of the rest
        self.by_parent: dict[int, int] = {}  # what each of the `parents` uses
        self._budget, self._parents, self._on_measured = budget, parents, on_measured
        self._largest: dict[str, tuple[str, int]] = {}  # by function: a revision, and the most that a worker of it uses
        self._unsettled: set[Entry] = set()  # of those that have a function
        self._hurry, self._measured = asyncio.Event(), Signal()
        self._monitor = MemoryMonitor()
        self._now = asyncio.get_running_loop().time

    @property
    def taken(self) -> int:
        return self.assigned + self.spare + self.parents

    def add(self, worker: LocalWorker) -> Entry:
        entry = self.entries[worker.key] = Entry(worker)
        self._count(entry)
        return entry

    def remove(self, worker: LocalWorker) -> None:
        self._uncount(self.entries.pop(worker.key))

    def assign(self, entry: Entry, function: str, revision: str) -> None:
        if (entry.function, entry.revision) != (function, revision):
            self._uncount(entry)
            entry.function, entry.revision = function, revision
            self._count(entry)

    def forget(self, function: str) -> None:
        self._largest.pop(function, None)

    def expected(self, spec: LaunchSpec, function: str = "") -> int:
        """What a new worker will count for."""
        return self._budget.counted(spec, self._largest.get(function, ("", FRESH_BYTES))[1])

    async def learn(self, function: str, revision: str) -> None:
        """Measures a revision's first worker before there is a second: it may have loaded gigabytes."""
        while self._largest.get(function, ("", 0))[0] != revision and any(
            (each.function, each.revision) == (function, revision) and each.worker.agent.loaded and each.is_measurable
            for each in self._unsettled
        ):
            self._hurry.set()
            await self._measured.wait()

    def hurry(self) -> None:
        """Estimates are high, so measuring may find room."""
        if not self._budget.reserves and any(
            each.worker.agent.loaded and each.is_measurable for each in self._unsettled
        ):
            self._hurry.set()

    async def idle_seconds(self, entry: Entry) -> float:
        """Asks its agent, and so also finds a function that it has been given in some other way, or has refused."""
        loads, group = (await entry.worker.agent.state())["loads"], entry.worker.group
        if loads:
            self.assign(entry, loads[0]["function_uid"], loads[0]["revision"])
        elif not group.autoscaling:
            self.assign(entry, "", "")
        return min((load["idle_seconds"] for load in loads if load["phase"] != "ended"), default=0)

    async def run(self) -> NoReturn:
        while True:
            async with move_on_after(ROUND_SECONDS):
                await self._hurry.wait()
            self._hurry.clear()
            if (due := await self._due()) or self.parents:
                await self._measure(due)
            self._measured.notify()

    async def _due(self) -> list[Entry]:
        """Those with new code first, and then those that were measured longest ago."""
        now, due = self._now(), []
        for entry in [each for each in self.entries.values() if each.is_measurable]:
            age, has_code = now - entry.measured_at, entry.worker.agent.has_code
            idle_seconds = await self.idle_seconds(entry)
            if age > STALE_SECONDS or (has_code and (idle_seconds < age or not entry.is_settled)):
                due.append(entry)
        return heapq.nsmallest(ROUND_WORKERS, due, key=lambda each: (each not in self._unsettled, each.measured_at))

    async def _measure(self, due: list[Entry]) -> None:
        pids = {each: each.worker.process.pid for each in self.entries.values() if each.worker.process}
        loaded, parents = {each for each in due if each.worker.agent.loaded}, self._parents()
        trees = {pids[each]: each.worker.memory_limit.folders for each in due} | dict.fromkeys(parents, ())
        used = await asyncio.to_thread(self._monitor.used, trees, {*pids.values(), *parents})
        # What a fork reserves covers its parent too.
        self.by_parent = {} if self._budget.reserves else {pid: used[pid] for pid in parents}
        self.parents, now = sum(self.by_parent.values()), self._now()
        due = [each for each in due if each.worker.key in self.entries]
        for entry in due:
            entry.used, entry.measured_at = used[pids[entry]], now
            entry.is_settled |= entry in loaded
        # The newest revision's, where two run.
        largest: dict[str, tuple[str, int]] = {}
        for entry in self.entries.values():
            if entry.is_settled:
                revision, most = largest.get(entry.function, ("", 0))
                largest[entry.function] = entry.revision, max(entry.used, most * (revision == entry.revision))
        self._largest |= largest
        for entry in {*due, *self._unsettled}:
            self._uncount(entry)
            self._count(entry)
        self._on_measured()

    def _count(self, entry: Entry) -> None:
        worker, used = entry.worker, entry.used
        if not entry.is_settled:
            estimate = used or (FORK_BYTES if worker.is_forked else FRESH_BYTES)
            used = max(estimate, self._largest.get(entry.function, ("", 0))[1])
        entry.size = self._budget.counted(worker.launch_spec, used)
        if not entry.function:
            self.spare += entry.size
            return
        self.assigned += entry.size
        if not entry.is_settled:
            self._unsettled.add(entry)

    def _uncount(self, entry: Entry) -> None:
        self._unsettled.discard(entry)
        if entry.function:
            self.assigned -= entry.size
        else:
            self.spare -= entry.size
