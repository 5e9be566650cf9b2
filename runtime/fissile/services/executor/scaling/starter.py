"""Cold starts: takes an empty worker, and sends its agent the specialize request."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field

from fissile.base.tasks import Background
from fissile.protocol.agent import AgentUnreachable, LoadFailed, RequestRejected
from fissile.services.executor.groups import Groups, NoWorker
from fissile.services.executor.instances import Instances
from fissile.services.executor.metrics import Metrics
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.preload import PreloadManager
from fissile.settings.executor import ExecutorSettings
from fissile.workers.base import Group, Worker

log = logging.getLogger(__name__)

# Spares may have died, or been loaded by an earlier executor, without our having heard yet.
SPARES_TRIED = 5


@dataclass(eq=False)
class Start:
    """One cold start in progress."""

    plan: RevisionPlan
    trial: bool = False
    worker: str = ""
    task: asyncio.Task[object] = field(init=False, repr=False)

    @property
    def has_worker(self) -> bool:
        return bool(self.worker)


# The error is LoadFailed, NoWorker, or another if the worker just was not listening yet.
Finished = Callable[[Start, Exception | None], None]


@dataclass
class Starter:
    groups: Groups
    instances: Instances
    preloads: PreloadManager
    settings: ExecutorSettings
    metrics: Metrics
    # Waits until the node has room for the start's worker, and holds that room until the start has one.
    admit: Callable[[Start, Group], AbstractAsyncContextManager[object]] = lambda _start, _group: nullcontext()

    def __post_init__(self) -> None:
        self.background = Background()
        self._trials = asyncio.Semaphore(self.settings.trials_at_once)
        self._images_without_variables: set[str] = set()
        self._taking: dict[str, set[Start]] = {}  # those that wait for a worker, by function uid

    def start(self, plan: RevisionPlan, finished: Finished, *, trial: bool = False, own: Worker | None = None) -> Start:
        """Specializes a worker from a pool, or else `own`, an empty worker of the function's Deployment."""
        start = Start(plan, trial, own.name if own else "")
        start.task = self.background.spawn(f"start {plan.revision}", self._run(start, own, finished))
        return start

    async def _run(self, start: Start, own: Worker | None, finished: Finished) -> None:
        plan, function = start.plan, start.plan.function
        try:
            if own and plan.deployment:
                await self.instances.load(own, plan, plan.deployment)
            elif not await self._from_preloaded(start):
                await self._from_pool(start)
        except (AgentUnreachable, RequestRejected) as error:
            finished(start, error)
        except Exception as error:
            expected = isinstance(error, LoadFailed | NoWorker)
            if isinstance(error, NoWorker):  # it may quote a crashed container
                error = NoWorker(error.reason, plan.inputs.masked(str(error)))
            fields = {"function": f"{function.namespace}/{function.name}", "error": str(error)}
            log.warning("start failed", exc_info=not expected, extra=fields)
            self.metrics.count_start(function, failed=True)
            finished(start, error if expected else NoWorker("ExecutorError", "See the executor's log."))
        else:
            self.metrics.count_start(function, failed=False)
            finished(start, None)

    async def _from_preloaded(self, start: Start) -> bool:
        """A failure here is not held against the code, which gets an ordinary worker next."""
        taken = None if start.trial else self.preloads.take(start.plan)
        if taken is None:
            return False
        worker, preloaded = taken
        start.worker = worker.name
        try:
            await self.instances.load(worker, start.plan, start.plan.pool, preloaded)
        except (AgentUnreachable, LoadFailed, RequestRejected) as error:
            self.preloads.failed(start.plan, error)
            return False
        return True

    async def _from_pool(self, start: Start) -> None:
        plan = start.plan
        async with self._trials if start.trial else nullcontext():
            for _ in range(SPARES_TRIED):
                private = bool(plan.inputs.variables) and plan.pool.template.image in self._images_without_variables
                group = plan.private_pool if private else self._pool_for(start)
                start.worker = ""
                worker = self.instances.shared_worker(plan, group) if plan.shared else None
                with self._counted(start):
                    worker = worker or await self._take(start, group)
                start.worker = worker.name
                try:
                    await self.instances.load(worker, plan, group)
                except RequestRejected as rejected:
                    if rejected.reason == "variables":
                        self._images_without_variables.add(group.template.image)
                    if not self.instances.is_used(worker):
                        self.groups.give_back(worker)
                except AgentUnreachable as error:
                    log.warning("spare worker did not respond", extra={"worker": worker.name, "error": str(error)})
                else:
                    return
        raise NoWorker("WorkerUnavailable", f"{SPARES_TRIED} workers in a row did not take the code. See their logs.")

    @contextmanager
    def _counted(self, start: Start) -> Iterator[None]:
        starts = self._taking.setdefault(uid := start.plan.function.uid, set())
        starts.add(start)
        try:
            yield
        finally:
            starts.remove(start)
            if not starts:
                del self._taking[uid]

    def _pool_for(self, start: Start) -> Group:
        """Forks are for a function's further workers. A spare is quicker than a fork server that has yet to start."""
        plan, function = start.plan, start.plan.function
        if start.trial or plan.shared or (forking := self.groups.forking(plan.fork_pool)) == "never":
            return plan.pool
        # A call's start replaces a trial's, which may not have ended yet.
        others = (each for each in self._taking.get(function.uid, ()) if not each.task.cancelling())
        is_further = any(others) or self.instances.of((function.namespace, function.uid))
        is_forked = forking == "ready" or (is_further and not self.groups.has_spare(plan.pool))
        return plan.fork_pool if is_forked else plan.pool

    async def _take(self, start: Start, group: Group) -> Worker:
        function, seconds = start.plan.function, self.settings.worker_ready_seconds

        def rank() -> int:
            return len(self.instances.of((function.namespace, function.uid)))

        async with self.admit(start, group):
            try:
                async with asyncio.timeout(seconds):
                    worker = await self.groups.take(group, trial=start.trial, rank=rank)
            except TimeoutError:
                message = f"No worker of {group.name} was ready within {seconds} s. Check that its pods can run."
                raise NoWorker("WorkerUnavailable", message) from None
            start.worker = worker.name
        return worker
