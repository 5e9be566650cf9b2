"""Admits starts to a node's memory budget, and evicts workers, as `eviction` decides.

Invariants:
- No start is admitted beyond the budget. A worker counts until it has gone.
- Eviction cuts no call and no background work.
"""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

from fissile.base.aio import move_on_after
from fissile.base.tasks import Background, run_together
from fissile.model.schema.fields import Key
from fissile.workers.local.budget import eviction
from fissile.workers.local.budget.eviction import MIN_IDLE_SECONDS, STARVED_SECONDS, Need, Occupant, Reason, State
from fissile.workers.local.budget.ledger import Entry, Ledger
from fissile.workers.local.budget.limits import Budget
from fissile.workers.local.launch_spec import LaunchSpec
from fissile.workers.local.worker import LocalWorker
from fissile.workers.room import Demand, Wants

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
PAUSE_FACTOR = 10  # deciding takes a tenth of the time at most
LEAVING_SECONDS = 5  # then its room is no longer counted on
# A function that has had to start again this often, each time this soon, is in regular use.
REUSES, REUSE_SECONDS = 3, 120


class NoDemand:
    """Until there is an executor."""

    def wants(self, function_uid: str) -> Wants:
        return Wants()

    def awaited(self, pool: Key) -> int:
        return 0

    def is_called(self, pool: Key) -> bool:
        return False


@dataclass(eq=False)
class Ticket:
    """One start's place in the queue for room, and then its room."""

    ledger: Ledger
    function: str
    revision: str  # none for a worker that cannot be its revision's first
    group: Key
    spec: LaunchSpec
    since: float
    size: int = 0  # once admitted
    admitted: asyncio.Event = field(default_factory=asyncio.Event)

    def give_to(self, worker: Key) -> None:
        if entry := self.ledger.entries.get(worker):
            self.ledger.assign(entry, self.function, self.revision)


class Admissions:
    def __init__(
        self, budget: Budget, ledger: Ledger, stop: Callable[[LocalWorker], None], on_admitted: Callable[[], None]
    ) -> None:
        self.demand: Demand = NoDemand()
        self.evictions = Counter[Reason]()
        self.refused: set[str] = set()  # the functions with a start that the last decision left waiting
        self.is_starved = False  # one of those has waited long for a first worker
        self._budget, self._ledger, self._stop, self._on_admitted = budget, ledger, stop, on_admitted
        self._waiting: dict[Ticket, None] = {}
        self._admitted: set[Ticket] = set()
        self._promised = 0  # to the admitted
        self._trims: dict[str, tuple[int, float]] = {}  # by function: how many in a row, and the last one's time
        self._reused: set[str] = set()
        self._changed = asyncio.Event()
        self._background = Background()
        self._now = asyncio.get_running_loop().time

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    @property
    def free(self) -> int:
        return self._budget.total - self._ledger.taken - self._promised

    async def run(self) -> NoReturn:
        await run_together({"decisions": self._keep_deciding(), "evictions": self._background.run()})

    def ask(self, function: str, revision: str, group: Key, spec: LaunchSpec) -> Ticket:
        ticket = Ticket(self._ledger, function, revision, group, spec, self._now())
        size = self._ledger.expected(spec, function)
        if not self._waiting and size <= self.free + self._ledger.spare:
            self._admit(ticket, size)
        else:
            self._waiting[ticket] = None
        self.reconsider()
        return ticket

    def release(self, ticket: Ticket) -> None:
        self._waiting.pop(ticket, None)
        self._admitted.discard(ticket)
        self._promised -= ticket.size
        self.reconsider()

    def may_start(self, group: Key) -> bool:
        """Whether a start has been admitted for the group, and the spares that had its room have gone."""
        room = self._budget.total - self._ledger.taken if self._ledger.spare else math.inf
        return any(each.group == group and each.size <= room for each in self._admitted)

    def reconsider(self) -> None:
        if self._waiting or self.refused or self.free < 0:
            self._changed.set()

    def forget(self, function: str) -> None:
        self._trims.pop(function, None)
        self._reused.discard(function)

    async def occupants(self) -> list[Occupant]:
        """The workers, without the empty ones for which a start holds the room."""
        now, found, awaited = self._now(), [], dict[Key, int]()
        # Of a pool's members, the starts get those that have code, and then the ready ones.
        entries = self._ledger.entries.values()
        forks = Counter(each.worker.parent_pid for each in entries)
        for entry in sorted(entries, key=lambda each: (not each.worker.agent.has_code, not each.worker.ready)):
            worker, idle_seconds = entry.worker, await self._ledger.idle_seconds(entry)
            is_awaited = False
            if worker.stopping or worker.ended or (entry.function and not worker.agent.accepting):
                entry.leaving_since = min(entry.leaving_since, now)
            if not (worker.claimed or worker.stopping):
                pool = worker.group.namespace, worker.group.name
                awaited[pool] = (awaited[pool] if pool in awaited else self.demand.awaited(pool)) - 1
                is_awaited = awaited[pool] >= 0
            state: State
            if not entry.function:
                if is_awaited or entry.leaving_since <= now:
                    continue
                state = "spare"
            elif entry.leaving_since <= now:
                state = "leaving" if now - entry.leaving_since < LEAVING_SECONDS else "held"
            else:
                state = "loaded" if worker.agent.loaded else "held"
            idle_seconds *= now >= entry.working_until
            is_measured = entry.is_settled or not entry.is_measurable
            age = max(now - entry.loaded_at, 0)
            shared = self._ledger.by_parent.get(worker.parent_pid, 0) // max(forks[worker.parent_pid], 1)
            found.append(
                Occupant(worker.key, entry.size, state, entry.function, idle_seconds, age, is_measured, shared)
            )
        return found

    def _admit(self, ticket: Ticket, size: int) -> None:
        self._waiting.pop(ticket, None)
        self._admitted.add(ticket)
        ticket.size, self._promised = size, self._promised + size
        ticket.admitted.set()

    async def _keep_deciding(self) -> NoReturn:
        while True:
            async with move_on_after(TICK_SECONDS):
                await self._changed.wait()
            self._changed.clear()
            if self._waiting or self.refused or self.free < 0 or self._ledger.taken > self._budget.idle:
                began = self._now()
                await self._decide()
                await asyncio.sleep(max(self._now() - began, 0.001) * PAUSE_FACTOR)

    async def _decide(self) -> None:
        occupants, tickets, now = await self.occupants(), list(self._waiting), self._now()
        occupants += [Occupant(("", ""), each.size, "held", each.function) for each in self._admitted]
        occupants.append(Occupant(("", ""), self._ledger.parents, "held"))
        functions = {each.function for each in occupants} | {each.function for each in tickets}
        wants = {function: self.demand.wants(function) for function in functions}
        needs, begun = [], {(each.function, each.revision) for each in self._admitted}
        for ticket in tickets:
            its, which = wants[ticket.function], (ticket.function, ticket.revision)
            is_first = ticket.revision in its.unserved and which not in begun
            begun.add(which)
            size, waited = self._ledger.expected(ticket.spec, ticket.function), now - ticket.since
            needs.append(
                Need(ticket.function, size, "first" if is_first else "called" if its.called else "ahead", waited)
            )
        admitted, evicted = eviction.decide(self._budget, occupants, needs, wants, self._reused)
        for place in admitted:
            self._admit(tickets[place], needs[place].size)
        left = [need for ticket, need in zip(tickets, needs, strict=True) if ticket in self._waiting]
        if left:
            self._ledger.hurry()
        self.refused = {need.function for need in left}
        self.is_starved = any(need.urgency == "first" and need.waited >= STARVED_SECONDS for need in left)
        for victim, reason in evicted:
            self._evict(self._ledger.entries[victim.key], reason)
        if admitted:
            self._on_admitted()

    def _evict(self, entry: Entry, reason: Reason) -> None:
        entry.leaving_since = self._now()
        if reason == "spare":
            self._record(entry, reason)
            self._stop(entry.worker)
        else:
            self._background.spawn(f"evict {entry.worker.name}", self._retire(entry, reason))

    async def _retire(self, entry: Entry, reason: Reason) -> None:
        agent = entry.worker.agent
        if reason != "busy":
            # Only its runtime knows of background work, and a call may have come since.
            for load in (await agent.state())["loads"]:
                await agent.retire(load["revision"], MIN_IDLE_SECONDS)
            if agent.loaded:
                entry.leaving_since, entry.working_until = math.inf, self._now() + STARVED_SECONDS
                return
        self._record(entry, reason)
        await agent.drain()
        self._stop(entry.worker)

    def _record(self, entry: Entry, reason: Reason) -> None:
        log.info("evicting worker", extra={"worker": "/".join(entry.worker.key), "why": reason})
        self.evictions[reason] += 1
        count, last = self._trims.get(entry.function, (0, -math.inf))
        # Workers of one burst go one after another, and count once.
        if reason == "surplus" and entry.loaded_at > last:
            count = count + 1 if entry.loaded_at - last < REUSE_SECONDS else 1
            self._trims[entry.function] = count, self._now()
            if count >= REUSES:
                self._reused.add(entry.function)
