"""Keeps the groups that somebody wants, and hands out their empty workers.

- A group is as large as its largest holder asks, and grows for a while when starts wait on it.
- It never shrinks under a worker that has been taken but not yet claimed, which could be the one to go.
- Calls are served before trials, and among them the function that has the fewest workers, so a flood starves nobody.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import NoReturn

from fissile.control.queue import WorkQueue
from fissile.workers.base import Group, GroupState, Key, Unrunnable, Worker, Workers

# The most workers that a pool starts at once for waiting calls. Quick calls are done before most would be up.
MOST_STARTING = 16
GROW_AFTER_SECONDS = 0.1
SHRINK_AFTER_SECONDS = 3.0
# How long after a start a group that nobody has asked for yet is left alone.
SETTLE_SECONDS = 10.0
# A worker that has just died may have been unlucky; a group that has only such workers for this long is not.
PROBLEM_SECONDS = 2.0


class NoWorker(Exception):
    """No worker could be had. The code is not at fault, so a later try may work."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


@dataclass
class _Entry:
    holders: dict[str, Group] = field(default_factory=dict)
    borrowed: Group | None = None  # as the last start that waited on it described it
    members: dict[str, Worker] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)
    calls: deque[asyncio.Future[Worker]] = field(default_factory=deque)
    trials: deque[asyncio.Future[Worker]] = field(default_factory=deque)
    ranks: dict[asyncio.Future[Worker], Callable[[], int]] = field(default_factory=dict)
    surge: int = 0
    surge_until: float = 0
    refusal: NoWorker | None = None
    troubled_since: float | None = None
    problem: NoWorker | None = None
    unhonoured: list[str] = field(default_factory=list)
    was_wanted: bool = False


class Groups:
    def __init__(
        self, workers: Workers, owner_gone: Callable[[str, str], bool], on_change: Callable[[str], None]
    ) -> None:
        """`owner_gone` takes a namespace and a uid. `on_change` takes a holder one of whose groups has news."""
        self._workers = workers
        self._owner_gone = owner_gone
        self._on_change = on_change
        self._entries: dict[Key, _Entry] = {}
        self._held: dict[str, set[Key]] = {}
        self._queue: WorkQueue[Key] = WorkQueue("groups", self._reconcile)
        self._now = asyncio.get_running_loop().time
        self._started = self._now()

    async def run(self) -> NoReturn:
        for state in self._workers.groups():
            self.group_changed(state)
        await self._queue.run()

    def keep(self, holder: str, groups: Iterable[Group]) -> None:
        """Replaces what the holder, the uid of a Function or an Environment, wants."""
        wanted = {(group.namespace, group.name): group for group in groups}
        for key in self._held.get(holder, set()) - wanted.keys():
            del self._entries[key].holders[holder]
            self._queue.add(key)
        self._held[holder] = set(wanted)
        for key, group in wanted.items():
            entry = self._entry(key)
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

    def problem(self, group: Group) -> NoWorker | None:
        return self._seen(group).problem

    def refusal(self, group: Group) -> NoWorker | None:
        """A problem so grave that the group's workers may not go on."""
        return self._seen(group).refusal

    def unhonoured(self, group: Group) -> list[str]:
        return self._seen(group).unhonoured

    def members(self, group: Group) -> list[Worker]:
        return [worker for worker in self._seen(group).members.values() if worker.version == group.version]

    def size(self, group: Group) -> int:
        """As it stands, which for a function's own group is the autoscaler's choice."""
        state = self._workers.group(group.namespace, group.name)
        return state.size if state else 0

    def has_spare(self, group: Group) -> bool:
        return self._spare(self._seen(group)) is not None

    def awaited(self, key: Key) -> int:
        """How many of a group's members have been taken or are waited for. Any more are spares."""
        entry = self._entries.get(key)
        return len(entry.calls) + len(entry.trials) + len(entry.taken) if entry else 0

    async def take(self, group: Group, *, trial: bool, rank: Callable[[], int] = int) -> Worker:
        """An empty worker of a pool, which is then the caller's to load or `give_back`. Raises NoWorker.

        The lowest `rank()` is served first, and equals in order.
        """
        key = group.namespace, group.name
        entry = self._entry(key)
        entry.borrowed, entry.was_wanted = group, True
        turn: asyncio.Future[Worker] = asyncio.get_running_loop().create_future()
        line = entry.trials if trial else entry.calls
        line.append(turn)
        entry.ranks[turn] = rank
        self._hand_out(entry)
        if not turn.done():
            self._queue.add_after(key, GROW_AFTER_SECONDS if entry.members else 0)
        try:
            return await turn
        except asyncio.CancelledError:
            if turn in line:
                line.remove(turn)
            elif not turn.cancelled() and not turn.exception():
                self.give_back(turn.result())
            raise
        finally:
            del entry.ranks[turn]

    def give_back(self, worker: Worker) -> None:
        entry = self._entry((worker.namespace, worker.group))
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
            entry = self._entry(key)
            entry.members[worker.name] = worker
            self._hand_out(entry)
        if worker.problem or entry.troubled_since is not None:
            self._queue.add(key)
        # Not the functions that only draw on a pool, of which there may be thousands.
        if (group := next(iter(entry.holders.values()), None)) and group.owner["uid"] in entry.holders:
            self._on_change(group.owner["uid"])

    def _entry(self, key: Key) -> _Entry:
        return self._entries.get(key) or self._entries.setdefault(key, _Entry())

    def _seen(self, group: Group) -> _Entry:
        return self._entries.get((group.namespace, group.name)) or _Entry()

    @staticmethod
    def _spare(entry: _Entry) -> Worker | None:
        free = (worker for name, worker in entry.members.items() if name not in entry.taken)
        return next((worker for worker in free if worker.ready and worker.encrypts and not worker.revisions), None)

    def _hand_out(self, entry: _Entry) -> None:
        while (line := entry.calls or entry.trials) and (worker := self._spare(entry)):
            line.remove(turn := min(line, key=lambda each: entry.ranks[each]()))
            if not turn.done():
                entry.taken.add(worker.name)
                turn.set_result(worker)

    async def _reconcile(self, key: Key) -> float | None:
        entry = self._entry(key)
        surge = self._surge(entry)
        group = max(entry.holders.values(), key=lambda held: held.size or 0, default=entry.borrowed if surge else None)
        if group is None:
            return await self._remove(key, entry)
        if not group.autoscaling:
            group = replace(group, size=max(surge, group.size or 0) if entry.holders else surge)
        unhonoured = entry.unhonoured
        try:
            unhonoured, entry.refusal = await self._workers.ensure(group), None
        except Unrunnable as error:
            entry.refusal = NoWorker(error.reason, str(error))
            # It may have been allowed once, such as before its service account was struck off.
            if self._workers.group(*key):
                await self._workers.remove(*key)
        problem = self._diagnose(key, entry, group)
        if problem:
            for line in (entry.calls, entry.trials):
                while line:
                    if not (turn := line.popleft()).done():
                        turn.set_exception(NoWorker(problem.reason, str(problem)))
        if (str(problem), unhonoured) != (str(entry.problem), entry.unhonoured):
            entry.problem, entry.unhonoured = problem, unhonoured
            for holder in list(entry.holders):
                self._on_change(holder)
        return 1 if surge or (entry.troubled_since is not None and not problem) else None

    def _surge(self, entry: _Entry) -> int:
        needed = min(len(entry.calls) + len(entry.trials), MOST_STARTING)
        if needed or entry.taken:
            entry.surge_until = self._now() + SHRINK_AFTER_SECONDS
            entry.surge = max(needed, entry.surge, 1) if entry.taken else needed
        elif self._now() >= entry.surge_until:
            entry.surge = 0
        return entry.surge

    def _diagnose(self, key: Key, entry: _Entry, group: Group) -> NoWorker | None:
        members = self.members(group)
        state = self._workers.group(*key)
        message = next((worker.problem for worker in members if worker.problem), state.problem if state else "")
        if not message or any(worker.ready for worker in members):
            entry.troubled_since = None
            return entry.refusal
        if entry.troubled_since is None:
            entry.troubled_since = self._now()
        lasting = self._now() - entry.troubled_since >= PROBLEM_SECONDS
        return entry.refusal or (NoWorker("WorkerUnavailable", message) if lasting else None)

    async def _remove(self, key: Key, entry: _Entry) -> float | None:
        state = self._workers.group(*key)
        if state and not entry.was_wanted:
            heard_from = state.owner_uid in self._held or self._owner_gone(state.namespace, state.owner_uid)
            if not heard_from or self._now() - self._started < SETTLE_SECONDS:
                return SETTLE_SECONDS
        if state or entry.was_wanted:
            await self._workers.remove(*key)
        if not (entry.holders or entry.calls or entry.trials or entry.taken):
            if entry.members:
                return SHRINK_AFTER_SECONDS
            del self._entries[key]
        return None
