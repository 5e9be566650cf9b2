"""Local workers within a memory budget, of which only a few boot at once.

Invariants:
- A pool's member is started either for a start that has been admitted, or as a spare from room that nothing needs.
- A member of a function's own group is admitted before it is started.
- A group that has no room, or no turn, just waits. That is no error of the group.
"""

import asyncio
import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from operator import itemgetter
from pathlib import Path
from typing import NoReturn

from fissile.base.aio import Deadline
from fissile.base.metrics import Metric, render
from fissile.base.tasks import run_together
from fissile.base.units import MIB
from fissile.model.schema.fields import Key
from fissile.store.base import Store
from fissile.workers.base import Group, Unrunnable
from fissile.workers.local.budget.admission import Admissions, Ticket
from fissile.workers.local.budget.ledger import Ledger
from fissile.workers.local.budget.limits import Budget
from fissile.workers.local.host import CAN_PIN_CORES
from fissile.workers.local.launch_spec import LaunchSpec, launch_spec_for
from fissile.workers.local.sandbox.mounts import Mounts
from fissile.workers.local.worker import LocalWorker
from fissile.workers.local.workers import LocalWorkers, _Group
from fissile.workers.room import Demand

BOOT_SECONDS = 2  # one that takes longer is waiting for something, and gives up its turn
RETRY_SECONDS = 0.5

BUDGET = Metric("fissile_node_memory_budget_bytes", "gauge", "Memory that a node's workers may take.")
TAKEN = Metric("fissile_node_memory_taken_bytes", "gauge", "Memory that a node's workers count for in its budget.")
WAITING = Metric("fissile_node_waiting_starts", "gauge", "Starts that wait for room in a node's memory budget.")
EVICTIONS = Metric("fissile_node_evictions_total", "counter", "Workers stopped to free a node's memory.", ("reason",))


class BudgetedWorkers(LocalWorkers):
    """Also a Room."""

    def __init__(
        self, home: Path, store: Store | None, budget: Budget, *, mounts: Mounts | None = None, sandbox: bool = True
    ) -> None:
        super().__init__(home, store, mounts=mounts, sandbox=sandbox)
        self.budget = budget
        self.ledger: Ledger = Ledger(budget, lambda: self.parent_pids().values(), lambda: self.admissions.reconsider())
        self._next_starts = Deadline(self._start_next)
        self.admissions = Admissions(budget, self.ledger, self._stop_evicted, lambda: self._next_starts.after(0))
        self.boots_at_once = len(os.sched_getaffinity(0)) if CAN_PIN_CORES else os.cpu_count() or 1
        self._booting: dict[Key, float] = {}  # since when
        self._short: dict[Key, int] = {}  # how many workers each group lacks, in the order of their turns
        self._tickets: dict[Key, Ticket] = {}  # for the next member of a function's own group
        self._evicted_at_size: dict[Key, int] = {}  # such groups
        self._now = asyncio.get_running_loop().time

    async def run(self) -> NoReturn:
        await run_together({"workers": super().run(), "ledger": self.ledger.run(), "room": self.admissions.run()})

    def follow(self, demand: Demand) -> None:
        self.admissions.demand = demand

    @asynccontextmanager
    async def admit(self, function_uid: str, revision: str, pool: Group) -> AsyncIterator[Ticket]:
        known = self._groups.get(key := (pool.namespace, pool.name))
        spec = known.launch_spec if known and known.spec.version == pool.version else self._checked_spec(pool)
        await self.ledger.learn(function_uid, revision)
        ticket = self.admissions.ask(function_uid, revision, key, spec)
        try:
            await ticket.admitted.wait()
            yield ticket
        finally:
            self.admissions.release(ticket)
            self._next_starts.after(0)

    def lacks_room(self, function_uid: str) -> str:
        if function_uid not in self.admissions.refused:
            return ""
        full = f"workers that are in use fill the memory budget of {self.budget.total // MIB} MiB"
        return f"{full}; {'add a runner' if self.budget.reserves else 'raise it with --memory-budget'}"

    def forget(self, function_uid: str) -> None:
        self.ledger.forget(function_uid)
        self.admissions.forget(function_uid)

    def metrics(self) -> str:
        evictions = {(reason,): count for reason, count in self.admissions.evictions.items()}
        taken, waiting = self.ledger.taken, self.admissions.waiting
        return render({BUDGET: self.budget.total, TAKEN: taken, WAITING: waiting, EVICTIONS: evictions})

    async def ensure(self, group: Group) -> list[str]:
        if self.budget.reserves:
            self._checked_spec(group)
        return await super().ensure(group)

    async def remove(self, namespace: str, group: str) -> None:
        self._lacks((namespace, group), 0)
        self._evicted_at_size.pop((namespace, group), None)
        await super().remove(namespace, group)

    def _checked_spec(self, group: Group) -> LaunchSpec:
        """Raises Unrunnable."""
        spec = launch_spec_for(group.template, can_pin_cores=CAN_PIN_CORES)
        if (size := self.budget.counted(spec, 0)) > self.budget.total:
            raise Unrunnable(
                "NotEnoughMemory",
                f"a worker needs {size // MIB} MiB, and this runner has {self.budget.total // MIB} MiB in all; "
                "lower the function's memory, or raise FN_MAX_TOTAL_MEMORY_BYTES",
            )
        return spec

    def _lacks(self, key: Key, count: int) -> None:
        if count:
            self._short[key] = count
            self._next_starts.after(0)
            return
        self._short.pop(key, None)
        if ticket := self._tickets.pop(key, None):
            self.admissions.release(ticket)

    def _start_next(self) -> None:
        """Groups take turns: those that calls wait for, then trials and workers that are kept, then spares."""
        if not self._running.is_set():
            return
        now = self._now()
        self._booting = {key: since for key, since in self._booting.items() if now - since < BOOT_SECONDS}
        served = math.inf
        for rank, key in sorted(((self._rank(key), key) for key in self._short), key=itemgetter(0)):
            if rank > served:
                break
            group = self._groups[key]
            boots = not (group.forks and self._fork_servers.state(group.spec, group.launch_spec) == "ready")
            if not (boots and len(self._booting) >= self.boots_at_once) and self._has_room(key, group):
                self._start_member(key, boots=boots)
                served = rank
        if self._short:
            self._next_starts.after(RETRY_SECONDS if served == math.inf else 0)

    def _start_member(self, key: Key, *, boots: bool) -> None:
        group, left = self._groups[key], self._short[key] - 1
        entry = self.ledger.add(worker := self._start(group))
        if group.spec.autoscaling:
            self.ledger.assign(entry, group.spec.owner["uid"], "")
        if boots:  # its own server, or the one that it is to be forked from
            self._booting[worker.key] = self._now()
        self._lacks(key, 0)  # it goes to the back of the queue
        self._lacks(key, left)

    def _rank(self, key: Key) -> int:
        demand, group = self.admissions.demand, self._groups[key].spec
        if group.autoscaling:
            return 0 if demand.wants(group.owner["uid"]).called else 1
        return 2 if not self._is_awaited(key) else 0 if demand.is_called(key) else 1

    def _is_awaited(self, pool: Key) -> bool:
        awaited = self.admissions.demand.awaited(pool)
        return awaited > 0 and awaited > len(self._by_group.get(pool, ()))

    def _has_room(self, key: Key, group: _Group) -> bool:
        admissions = self.admissions
        if not group.spec.autoscaling:
            is_admitted = self._is_awaited(key) and admissions.may_start(key)
            return is_admitted or (
                not admissions.waiting and self.ledger.expected(group.launch_spec) <= admissions.free
            )
        if key not in self._tickets:
            function = group.spec.owner["uid"]
            wants, members = admissions.demand.wants(function), sum(map(group.is_current, self._members(key)))
            # One that was evicted comes back when it is wanted, or it would only be evicted again.
            is_wanted = wants.called or wants.unserved or members < wants.kept
            if not is_wanted and group.size <= self._evicted_at_size.get(key, 0):
                if group.spec.size is None and not members:
                    group.size = 0
                    self._fill_after(key, 0)
                return False
            self._evicted_at_size.pop(key, None)
            self._tickets[key] = admissions.ask(function, "" if members else wants.serving, key, group.launch_spec)
        return admissions.may_start(key)

    async def _supervise(self, worker: LocalWorker) -> None:
        try:
            await super()._supervise(worker)
        finally:
            self.ledger.remove(worker)
            self.admissions.reconsider()
            if self._short:
                self._next_starts.after(0)

    def _on_change(self, worker: LocalWorker, refill_delay: float = 0) -> None:
        super()._on_change(worker, refill_delay)
        if (entry := self.ledger.entries.get(worker.key)) and worker.agent.loaded:
            entry.loaded_at = min(entry.loaded_at, self._now())
        if (worker.started or worker.ended) and worker.key in self._booting:
            del self._booting[worker.key]
            self._next_starts.after(0)

    def _stop_evicted(self, worker: LocalWorker) -> None:
        key = worker.group.namespace, worker.group.name
        if (group := self._groups.get(key)) and group.spec.autoscaling:
            self._evicted_at_size[key] = group.size
        self._stop(worker)
