"""The pool manager: keeps the groups that Functions and Environments hold, and hands out their empty workers.

- A group is as large as its largest holder asks, and grows for a while when starts wait on it.
- A pool of forks keeps no spares: it has a member for each start that waits, at once.
- It never shrinks under a worker that has been taken but not yet claimed, which could be the one to go.
- Calls are served before trials, and among them the function that has the fewest workers, so a flood starves nobody.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NoReturn, Protocol

from fissile.base.errors import ConditionError
from fissile.control.queue import WorkQueue
from fissile.model.schema.fields import Key
from fissile.workers.base import Forking, Group, GroupState, Unrunnable, Worker, Workers

# The most workers that a pool starts at once for waiting calls. Quick calls are done before most would be up.
MOST_STARTING = 16
GROW_AFTER_SECONDS = 0.1
SHRINK_AFTER_SECONDS = 3.0
# How long after our own start a group that nobody has asked for yet is left alone.
ORPHAN_GRACE_SECONDS = 10.0
# A worker that has just died may have been unlucky; a group that has only such workers for this long is not.
FAILING_SECONDS = 2.0


class NoWorker(ConditionError):
    """No worker could be had. The code is not at fault, so a later try may work."""


class GroupsInterface(Protocol):
    """What the reconcilers need of the groups, whether those are this process's or on runners."""

    def keep(self, holder: str, groups: Iterable[Group]) -> None:
        """Replaces what the holder, the uid of a Function or an Environment, wants."""

    def release(self, holder: str) -> None: ...

    def error(self, group: Group) -> NoWorker | None:
        """Why it cannot make workers."""

    def fatal_error(self, group: Group) -> NoWorker | None:
        """An error after which its running workers may not go on either."""

    def unhonoured(self, group: Group) -> list[str]: ...

    def is_ready(self, group: Group) -> bool:
        """Whether any of its workers is."""


@dataclass
class _Entry:
    """One group: who holds it, its workers, and the starts that wait for one."""

    holders: dict[str, Group] = field(default_factory=dict)
    borrowed: Group | None = None  # as the last start that waited on it described it
    members: dict[str, Worker] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)
    calls: deque[asyncio.Future[Worker]] = field(default_factory=deque)
    trials: deque[asyncio.Future[Worker]] = field(default_factory=deque)
    ranks: dict[asyncio.Future[Worker], Callable[[], int]] = field(default_factory=dict)
    burst: int = 0
    burst_until: float = 0
    fatal_error: NoWorker | None = None
    failing_since: float | None = None
    error: NoWorker | None = None
    unhonoured: list[str] = field(default_factory=list)
    was_wanted: bool = False

    @property
    def is_forked(self) -> bool:
        return bool(self.borrowed and self.borrowed.forked)

    def spare(self) -> Worker | None:
        free = (worker for name, worker in self.members.items() if name not in self.taken)
        return next((worker for worker in free if worker.ready and worker.encrypts and not worker.revisions), None)


class Groups:
    def __init__(
        self, workers: Workers, owner_gone: Callable[[str, str], bool], on_change: Callable[[str], None]
    ) -> None:
        """`owner_gone` takes a namespace and a uid. `on_change` takes a holder one of whose groups has changed."""
        self._workers = workers
        self._owner_gone = owner_gone
        self._on_change = on_change
        self._entries: defaultdict[Key, _Entry] = defaultdict(_Entry)
        self._held: dict[str, set[Key]] = {}
        self._queue: WorkQueue[Key] = WorkQueue("groups", self._reconcile)
        self._now = asyncio.get_running_loop().time
        self._started = self._now()

    async def run(self) -> NoReturn:
        for state in self._workers.groups():
            self.group_changed(state)
        await self._queue.run()

    def keep(self, holder: str, groups: Iterable[Group]) -> None:
        wanted = {(group.namespace, group.name): group for group in groups}
        for key in self._held.get(holder, set()) - wanted.keys():
            del self._entries[key].holders[holder]
            self._queue.add(key)
        self._held[holder] = set(wanted)
        for key, group in wanted.items():
            entry = self._entries[key]
            entry.was_wanted = True
            if entry.holders.get(holder) != group:
                entry.holders[holder] = group
                self._queue.add(key)

    def release(self, holder: str) -> None:
        self.keep(holder, [])
        del self._held[holder]

    def recheck(self) -> None:
        """For when the rules that refused a group may have changed."""
        for key in self._entries:
            self._queue.add(key)

    def error(self, group: Group) -> NoWorker | None:
        return self._peek(group).error

    def fatal_error(self, group: Group) -> NoWorker | None:
        return self._peek(group).fatal_error

    def unhonoured(self, group: Group) -> list[str]:
        return self._peek(group).unhonoured

    def members(self, group: Group) -> list[Worker]:
        return [worker for worker in self._peek(group).members.values() if worker.version == group.version]

    def is_ready(self, group: Group) -> bool:
        return any(worker.ready for worker in self.members(group))

    def size(self, group: Group) -> int:
        """As it stands, which for a function's own group is the autoscaler's choice."""
        state = self._workers.group(group.namespace, group.name)
        return state.size if state else 0

    def has_spare(self, group: Group) -> bool:
        return self._peek(group).spare() is not None

    def forking(self, group: Group) -> Forking:
        return self._workers.forking(group)

    def awaited(self, key: Key) -> int:
        """How many of a group's members have been taken or are waited for. Any more are spares."""
        entry = self._entries.get(key)
        return len(entry.calls) + len(entry.trials) + len(entry.taken) if entry else 0

    def is_called(self, key: Key) -> bool:
        """Whether a start that is no trial waits for one of a group's members."""
        return key in self._entries and bool(self._entries[key].calls)

    async def take(self, group: Group, *, trial: bool, rank: Callable[[], int] = int) -> Worker:
        """An empty worker of a pool, which is then the caller's to load or `give_back`. Raises NoWorker.

        The lowest `rank()` is served first, and equals in order.
        """
        key = group.namespace, group.name
        entry = self._entries[key]
        entry.borrowed, entry.was_wanted = group, True
        waiter: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        waiters = entry.trials if trial else entry.calls
        waiters.append(waiter)
        entry.ranks[waiter] = rank
        self._hand_out(entry)
        if not waiter.done():
            self._queue.add_after(key, GROW_AFTER_SECONDS if entry.members and not group.forked else 0)
        try:
            return await waiter
        except asyncio.CancelledError:
            if waiter in waiters:
                waiters.remove(waiter)
            elif not waiter.cancelled() and not waiter.exception():
                self.give_back(waiter.result())
            raise
        finally:
            del entry.ranks[waiter]

    def give_back(self, worker: Worker) -> None:
        entry = self._entries[worker.namespace, worker.group]
        entry.taken.discard(worker.name)
        self._hand_out(entry)

    def group_changed(self, state: GroupState) -> None:
        self._queue.add((state.namespace, state.name))

    def worker_changed(self, worker: Worker, *, gone: bool) -> None:
        key = worker.namespace, worker.group
        if gone or worker.claimed or worker.stopping:
            entry = self._entries.get(key)
            if entry is None or not entry.members.pop(worker.name, None):
                return
            entry.taken.discard(worker.name)
        else:
            entry = self._entries[key]
            entry.members[worker.name] = worker
            self._hand_out(entry)
        if worker.error or entry.failing_since is not None or (entry.is_forked and worker.name not in entry.members):
            self._queue.add(key)
        # Not the functions that only draw on a pool, of which there may be thousands.
        if (group := next(iter(entry.holders.values()), None)) and group.owner["uid"] in entry.holders:
            self._on_change(group.owner["uid"])

    def _peek(self, group: Group) -> _Entry:
        return self._entries.get((group.namespace, group.name)) or _Entry()

    def _hand_out(self, entry: _Entry) -> None:
        while (waiters := entry.calls or entry.trials) and (worker := entry.spare()):
            waiters.remove(waiter := min(waiters, key=lambda each: entry.ranks[each]()))
            if not waiter.done():
                entry.taken.add(worker.name)
                waiter.set_result(worker)

    async def _reconcile(self, key: Key) -> float | None:
        entry = self._entries[key]
        burst = self._burst(entry)
        group = max(entry.holders.values(), key=lambda held: held.size or 0, default=entry.borrowed if burst else None)
        if group is None:
            return await self._remove(key, entry)
        if not group.autoscaling:
            group = replace(group, size=max(burst, group.size or 0) if entry.holders else burst)
        unhonoured = entry.unhonoured
        try:
            unhonoured, entry.fatal_error = await self._workers.ensure(group), None
        except Unrunnable as refused:
            entry.fatal_error = NoWorker(refused.reason, str(refused))
            # It may have been allowed once, such as before its service account left the allow-list.
            if self._workers.group(*key):
                await self._workers.remove(*key)
        error = self._diagnose(key, entry, group)
        if error:
            for waiters in (entry.calls, entry.trials):
                while waiters:
                    if not (waiter := waiters.popleft()).done():
                        waiter.set_exception(NoWorker(error.reason, str(error)))
        if (str(error), unhonoured) != (str(entry.error), entry.unhonoured):
            entry.error, entry.unhonoured = error, unhonoured
            for holder in list(entry.holders):
                self._on_change(holder)
        return 1 if burst or (entry.failing_since is not None and not error) else None

    def _burst(self, entry: _Entry) -> int:
        if entry.is_forked:
            awaited = len(entry.calls) + len(entry.trials) + len(entry.taken)
            return max(awaited, len(entry.members)) if entry.taken else awaited
        needed = min(len(entry.calls) + len(entry.trials), MOST_STARTING)
        if needed or entry.taken:
            entry.burst_until = self._now() + SHRINK_AFTER_SECONDS
            entry.burst = max(needed, entry.burst, 1) if entry.taken else needed
        elif self._now() >= entry.burst_until:
            entry.burst = 0
        return entry.burst

    def _diagnose(self, key: Key, entry: _Entry, group: Group) -> NoWorker | None:
        members = self.members(group)
        state = self._workers.group(*key)
        message = next((worker.error for worker in members if worker.error), state.error if state else "")
        if not message or any(worker.ready for worker in members):
            entry.failing_since = None
            return entry.fatal_error
        if entry.failing_since is None:
            entry.failing_since = self._now()
        lasting = self._now() - entry.failing_since >= FAILING_SECONDS
        return entry.fatal_error or (NoWorker("WorkerUnavailable", message) if lasting else None)

    async def _remove(self, key: Key, entry: _Entry) -> float | None:
        state = self._workers.group(*key)
        if state and not entry.was_wanted:
            heard_from = state.owner_uid in self._held or self._owner_gone(state.namespace, state.owner_uid)
            if not heard_from or self._now() - self._started < ORPHAN_GRACE_SECONDS:
                return ORPHAN_GRACE_SECONDS
        if state or entry.was_wanted:
            await self._workers.remove(*key)
        if not (entry.holders or entry.calls or entry.trials or entry.taken):
            if entry.members:
                return SHRINK_AFTER_SECONDS
            del self._entries[key]
        return None
