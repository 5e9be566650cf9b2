"""The preload manager: for each function with heavy libraries, a worker whose load is paused after importing them.

- It gets the very request that a cold start would, so it serves that revision with those inputs and nothing else.
- It is claimed before it gets that request, so no pool holds one. A new leader finds it without code, and stops it.
- It is used once. Nothing is forked, so no two workers share a thread, a socket or a random seed.
- Nothing depends on it: whatever goes wrong here, the function starts the ordinary way.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Annotated, Generic, NamedTuple, NoReturn, TypeVar

from msgspec import Meta, Struct, convert

from fissile.base.metrics import Metric, render
from fissile.base.retries import backoff
from fissile.base.tasks import Background, run_together
from fissile.control.queue import WorkQueue
from fissile.model import names
from fissile.model.schema.fields import Key
from fissile.protocol.agent import Preloaded
from fissile.services.executor.groups import Groups, NoWorker
from fissile.services.executor.instances import Instances
from fissile.services.executor.plan import RevisionPlan
from fissile.settings.executor import ExecutorSettings
from fissile.workers.base import Worker, Workers

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)

# The call that took the last one has the processor first.
DEBOUNCE_SECONDS = 0.5
SPARE_SECONDS = 30
MAX_BACKOFF_SECONDS = 3600
PRELOADS_AT_ONCE = 2
_MIB = 1024 * 1024
# What a worker counts for at least, as its libraries could make it report anything.
LEAST_BYTES = 32 * _MIB

WORKERS = Metric("fissile_preloaded_workers", "gauge", "Idle workers with libraries preloaded.", ("namespace",))
BYTES = Metric("fissile_preloaded_bytes", "gauge", "Memory that preloaded workers use.", ("namespace",))
STARTS = Metric("fissile_preloaded_starts_total", "counter", "Cold starts on a preloaded worker.", ("namespace",))


class Paused(Struct, frozen=True):
    """The agent's reply to a preload request, validated: a tenant can run a pod that replies with anything."""

    key: Annotated[str, Meta(max_length=64)]
    memory: int
    unfit: Annotated[str, Meta(max_length=200)]


def may_preload(plan: RevisionPlan) -> bool:
    if plan.spec.function.executor != "poolmgr" or plan.spec.function.command or plan.shared or not plan.pool.size:
        return False
    return plan.function.annotations.get(names.PRELOAD, "").lower() != "false"


class PreloadCandidate(NamedTuple, Generic[K]):
    key: K
    namespace: str
    memory: int
    last_used: float


def within_budget(candidates: Iterable[PreloadCandidate[K]], total: int, per_namespace: int) -> list[K]:
    """The most recently used that there is room for, in that order."""
    kept, spent = [], Counter[str]()
    for each in sorted(candidates, key=lambda one: -one.last_used):
        memory = max(each.memory, LEAST_BYTES)
        if memory <= total and spent[each.namespace] + memory <= per_namespace:
            kept.append(each.key)
            total -= memory
            spent[each.namespace] += memory
    return kept


@dataclass(eq=False)
class _Entry:
    """A function that should have a preloaded worker."""

    plan: RevisionPlan
    last_used: float
    memory: int = 0  # as last measured
    ready: tuple[Key, Preloaded] | None = None
    is_unfit: bool = False
    failures: int = 0
    backoff_until: float = 0

    def is_for(self, plan: RevisionPlan) -> bool:
        return (self.plan.identity, self.plan.pool.name) == (plan.identity, plan.pool.name)


class PreloadManager:
    def __init__(self, workers: Workers, groups: Groups, instances: Instances, settings: ExecutorSettings) -> None:
        self._workers, self._groups, self._instances = workers, groups, instances
        self._budget = settings.preload_mebibytes * _MIB, settings.preload_mebibytes_per_namespace * _MIB
        self._entries: dict[str, _Entry] = {}  # by function uid
        self._held: dict[Key, Worker] = {}  # ready, or being made so
        self._busy: set[str] = set()  # the namespaces that have a preload under way
        self._starts = Counter[str]()
        self._background = Background()
        self._queue: WorkQueue[None] = WorkQueue("preloads", self._reconcile, concurrency=1)
        self._now = asyncio.get_running_loop().time

    async def run(self) -> NoReturn:
        await run_together({"reconcile": self._queue.run(), "preloads": self._background.run()})

    def keep(self, function_uid: str, plan: RevisionPlan | None) -> None:
        """`plan` is the function's serving revision, if that is preloadable."""
        entry = self._entries.get(function_uid)
        if plan is None or not may_preload(plan) or not all(self._budget):
            self.forget(function_uid)
        elif entry is None or not entry.is_for(plan):
            self.forget(function_uid)
            self._entries[function_uid] = _Entry(plan, self._now())
            self._enqueue()

    def forget(self, function_uid: str) -> None:
        if entry := self._entries.pop(function_uid, None):
            self._drop_worker(entry)
            self._enqueue()

    def take(self, plan: RevisionPlan) -> tuple[Worker, Preloaded] | None:
        """The worker is then the caller's to load at once."""
        entry = self._entries.get(plan.function.uid)
        if entry is None or not entry.is_for(plan):
            return None
        entry.last_used = self._now()
        self._enqueue()
        if entry.ready is None:
            return None
        (key, preloaded), entry.ready = entry.ready, None
        self._starts[plan.function.namespace] += 1
        return self._held.pop(key), preloaded

    def failed(self, plan: RevisionPlan, error: Exception) -> None:
        fields = {"function": _name(plan), "error": plan.inputs.masked(str(error)) or type(error).__name__}
        log.warning("preloading failed, so the function starts the ordinary way", extra=fields)
        if (entry := self._entries.get(plan.function.uid)) and entry.is_for(plan):
            entry.failures = entry.failures + 1 if self._now() - entry.backoff_until < MAX_BACKOFF_SECONDS else 1
            pause = backoff(entry.failures, first=10, longest=MAX_BACKOFF_SECONDS)
            entry.backoff_until = self._now() + pause
            asyncio.get_running_loop().call_later(pause, self._enqueue)

    def worker_changed(self, worker: Worker, *, gone: bool) -> None:
        if worker.key not in self._held:
            return
        self._held[worker.key] = replace(worker, ready=False, stopping=True) if gone else worker
        if gone or not worker.ready:
            for entry in self._entries.values():
                if entry.ready and entry.ready[0] == worker.key:
                    self._drop_worker(entry)
                    self.failed(entry.plan, _ended(worker))

    def metrics(self) -> str:
        workers, memory = Counter[tuple[str]](), Counter[tuple[str]]()
        for entry in self._entries.values():
            if entry.ready:
                labels = (entry.plan.function.namespace,)
                workers[labels] += 1
                memory[labels] += entry.memory
        starts = {(namespace,): count for namespace, count in self._starts.items()}
        return render({WORKERS: workers, BYTES: memory, STARTS: starts})

    def _enqueue(self) -> None:
        self._queue.add_after(None, DEBOUNCE_SECONDS)

    async def _reconcile(self, _: None) -> None:
        for entry in self._trim():
            namespace = entry.plan.function.namespace
            has_turn = namespace not in self._busy and len(self._busy) < PRELOADS_AT_ONCE
            if has_turn and not entry.ready and entry.backoff_until <= self._now():
                self._busy.add(namespace)
                self._background.spawn(f"preload {entry.plan.revision}", self._preload(entry))

    def _trim(self) -> list[_Entry]:
        """Drops the workers that are over the budget, and returns who should have one, the last used first."""
        entries = [entry for entry in self._entries.values() if not entry.is_unfit]
        candidates = (PreloadCandidate(one, one.plan.function.namespace, one.memory, one.last_used) for one in entries)
        kept = within_budget(candidates, *self._budget)
        for entry in set(entries).difference(kept):
            self._drop_worker(entry)
        return kept

    async def _preload(self, entry: _Entry) -> None:
        plan, worker = entry.plan, None
        try:
            async with asyncio.timeout(SPARE_SECONDS):
                worker = await self._groups.take(plan.pool, trial=True)
            self._held[worker.key] = worker
            self._instances.reserve(worker)
            await self._workers.assign(worker, (), claim=True)
            if self._entries.get(plan.function.uid) is not entry:
                return
            request = plan.specialize_request(plan.pool)
            paused = convert(await self._workers.agent(worker).preload(request), Paused)
            entry.memory, entry.is_unfit = paused.memory, bool(paused.unfit)
            if paused.unfit:
                log.info("not preloaded", extra={"function": _name(plan), "why": plan.inputs.masked(paused.unfit)})
            elif not self._held[worker.key].ready:
                raise _ended(self._held[worker.key])
            elif self._entries.get(plan.function.uid) is entry:
                log.info("preloaded", extra={"worker": "/".join(worker.key), "revision": plan.revision})
                entry.ready, worker = (worker.key, {"key": paused.key}), None
        except Exception as error:  # Any that escaped would be tried again at once, at the price of a worker.
            self.failed(plan, error)
        finally:
            if worker:
                self._instances.unreserve(self._held.pop(worker.key))
            self._trim()
            self._busy.discard(plan.function.namespace)
            self._enqueue()

    def _drop_worker(self, entry: _Entry) -> None:
        if entry.ready:
            self._instances.unreserve(self._held.pop(entry.ready[0]))
            entry.ready = None


def _name(plan: RevisionPlan) -> str:
    return f"{plan.function.namespace}/{plan.function.name}"


def _ended(worker: Worker) -> NoWorker:
    return NoWorker("WorkerEnded", worker.error or "its worker was stopped")
