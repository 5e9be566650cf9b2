"""The preload manager: for each function with heavy libraries, a worker whose load is paused after importing them.

- It gets the very request that a cold start would, so it serves that revision with those inputs and nothing else.
- It is claimed before it gets that request, so no pool holds one. A new leader finds it without code, and stops it.
- It is used once. Nothing is forked, so no two workers share a thread, a socket or a random seed.
- Nothing depends on it: whatever goes wrong here, the function starts the ordinary way.
"""

import asyncio
import logging
from collections import Counter
from dataclasses import dataclass, replace
from typing import NoReturn

import msgspec

from fissile.base.metrics import Metric, render
from fissile.base.retries import backoff
from fissile.base.tasks import Background, run_together
from fissile.control.queue import WorkQueue
from fissile.protocol.agent import Preloaded
from fissile.services.executor.groups import Groups, NoWorker
from fissile.services.executor.instances import Instances
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.preload.budget import Paused, PreloadCandidate, may_preload, within_budget
from fissile.settings.executor import ExecutorSettings
from fissile.workers.base import Key, Worker, Workers

log = logging.getLogger(__name__)

# The call that took the last one has the processor first.
DEBOUNCE_SECONDS = 0.5
SPARE_SECONDS = 30
MAX_BACKOFF_SECONDS = 3600
PRELOADS_AT_ONCE = 2
_MIB = 1024 * 1024

WORKERS = Metric("fissile_preloaded_workers", "gauge", "Idle workers with libraries preloaded.", ("namespace",))
BYTES = Metric("fissile_preloaded_bytes", "gauge", "Memory that preloaded workers use.", ("namespace",))
STARTS = Metric("fissile_preloaded_starts_total", "counter", "Cold starts on a preloaded worker.", ("namespace",))


@dataclass(eq=False)
class _Want:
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
        self._wants: dict[str, _Want] = {}  # by function uid
        self._held: dict[Key, Worker] = {}  # ready, or being made so
        self._busy: set[str] = set()  # namespaces
        self._starts = Counter[str]()
        self._background = Background()
        self._queue: WorkQueue[None] = WorkQueue("preloads", self._reconcile, concurrency=1)
        self._now = asyncio.get_running_loop().time

    async def run(self) -> NoReturn:
        await run_together({"reconcile": self._queue.run(), "preloads": self._background.run()})

    def keep(self, function_uid: str, plan: RevisionPlan | None) -> None:
        """`plan` is the function's serving revision, if that is preloadable."""
        want = self._wants.get(function_uid)
        if plan is None or not may_preload(plan) or not all(self._budget):
            self.forget(function_uid)
        elif want is None or not want.is_for(plan):
            self.forget(function_uid)
            self._wants[function_uid] = _Want(plan, self._now())
            self._enqueue()

    def forget(self, function_uid: str) -> None:
        if want := self._wants.pop(function_uid, None):
            self._drop_worker(want)
            self._enqueue()

    def take(self, plan: RevisionPlan) -> tuple[Worker, Preloaded] | None:
        """The worker is then the caller's to load at once."""
        want = self._wants.get(plan.function.uid)
        if want is None or not want.is_for(plan):
            return None
        want.last_used = self._now()
        self._enqueue()
        if want.ready is None:
            return None
        (key, preloaded), want.ready = want.ready, None
        self._starts[plan.function.namespace] += 1
        return self._held.pop(key), preloaded

    def failed(self, plan: RevisionPlan, error: Exception) -> None:
        fields = {"function": _name(plan), "error": plan.inputs.masked(str(error)) or type(error).__name__}
        log.warning("preloading failed, so the function starts the ordinary way", extra=fields)
        if (want := self._wants.get(plan.function.uid)) and want.is_for(plan):
            want.failures = want.failures + 1 if self._now() - want.backoff_until < MAX_BACKOFF_SECONDS else 1
            pause = backoff(want.failures, first=10, longest=MAX_BACKOFF_SECONDS)
            want.backoff_until = self._now() + pause
            asyncio.get_running_loop().call_later(pause, self._enqueue)

    def worker_changed(self, worker: Worker, *, gone: bool) -> None:
        if worker.key not in self._held:
            return
        self._held[worker.key] = replace(worker, ready=False, stopping=True) if gone else worker
        if gone or not worker.ready:
            for want in self._wants.values():
                if want.ready and want.ready[0] == worker.key:
                    self._drop_worker(want)
                    self.failed(want.plan, _ended(worker))

    def metrics(self) -> str:
        workers, memory = Counter[tuple[str]](), Counter[tuple[str]]()
        for want in self._wants.values():
            if want.ready:
                labels = (want.plan.function.namespace,)
                workers[labels] += 1
                memory[labels] += want.memory
        starts = {(namespace,): count for namespace, count in self._starts.items()}
        return render({WORKERS: workers, BYTES: memory, STARTS: starts})

    def _enqueue(self) -> None:
        self._queue.add_after(None, DEBOUNCE_SECONDS)

    async def _reconcile(self, _: None) -> None:
        for want in self._trim():
            namespace = want.plan.function.namespace
            has_turn = namespace not in self._busy and len(self._busy) < PRELOADS_AT_ONCE
            if has_turn and not want.ready and want.backoff_until <= self._now():
                self._busy.add(namespace)
                self._background.spawn(f"preload {want.plan.revision}", self._preload(want))

    def _trim(self) -> list[_Want]:
        """Drops the workers that are over the budget, and returns who should have one, the last used first."""
        wants = [want for want in self._wants.values() if not want.is_unfit]
        candidates = (PreloadCandidate(one, one.plan.function.namespace, one.memory, one.last_used) for one in wants)
        kept = within_budget(candidates, *self._budget)
        for want in set(wants).difference(kept):
            self._drop_worker(want)
        return kept

    async def _preload(self, want: _Want) -> None:
        plan, worker = want.plan, None
        try:
            async with asyncio.timeout(SPARE_SECONDS):
                worker = await self._groups.take(plan.pool, trial=True)
            self._held[worker.key] = worker
            self._instances.reserve(worker)
            await self._workers.assign(worker, (), claim=True)
            if self._wants.get(plan.function.uid) is not want:
                return
            request = plan.specialize_request(plan.pool)
            paused = msgspec.convert(await self._workers.agent(worker).preload(request), Paused)
            want.memory, want.is_unfit = paused.memory, bool(paused.unfit)
            if paused.unfit:
                log.info("not preloaded", extra={"function": _name(plan), "why": plan.inputs.masked(paused.unfit)})
            elif not self._held[worker.key].ready:
                raise _ended(self._held[worker.key])
            elif self._wants.get(plan.function.uid) is want:
                log.info("preloaded", extra={"worker": "/".join(worker.key), "revision": plan.revision})
                want.ready, worker = (worker.key, {"key": paused.key}), None
        except Exception as error:  # Any that escaped would be tried again at once, at the price of a worker.
            self.failed(plan, error)
        finally:
            if worker:
                self._instances.unreserve(self._held.pop(worker.key))
            self._trim()
            self._busy.discard(plan.function.namespace)
            self._enqueue()

    def _drop_worker(self, want: _Want) -> None:
        if want.ready:
            self._instances.unreserve(self._held.pop(want.ready[0]))
            want.ready = None


def _name(plan: RevisionPlan) -> str:
    return f"{plan.function.namespace}/{plan.function.name}"


def _ended(worker: Worker) -> NoWorker:
    return NoWorker("WorkerEnded", worker.error or "its worker was stopped")
