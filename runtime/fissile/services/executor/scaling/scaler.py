"""One function's scaler: takes a snapshot at each event, asks `policy` what to do, and does it."""

import asyncio
import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import assert_never

from fissile.base.aio import Deadline, Signal
from fissile.base.retries import backoff
from fissile.model.schema.fields import Metadata
from fissile.protocol.agent import AgentControl, LoadFailed, Usage
from fissile.protocol.capacity import DEMAND_SECONDS, Demand, EndpointSet, WorkerAddress
from fissile.services.executor.groups import NoWorker
from fissile.services.executor.inputs import Inputs
from fissile.services.executor.instances import Instance
from fissile.services.executor.plan import Identity, RevisionPlan
from fissile.services.executor.rollout import TrialResult
from fissile.services.executor.scaling import actions, policy, sizing
from fissile.services.executor.scaling.base import Assignment, BaseScaler
from fissile.services.executor.scaling.measurements import Measurements
from fissile.services.executor.scaling.sampler import SAMPLE_SIZE, Sampler
from fissile.services.executor.scaling.snapshot import Backoff, Snapshot
from fissile.services.executor.scaling.starter import Start, Starter
from fissile.workers.base import Group, Worker

log = logging.getLogger(__name__)

RETRY_SECONDS = 0.1


class DemandTracker:
    """What each router last reported of one function."""

    def __init__(self) -> None:
        self.measured = Measurements()
        self._reports: dict[str, tuple[Demand, float]] = {}
        self.offered: frozenset[str] = frozenset()  # `onceOnly` workers that have served since the last report

    def record(self, demand: Demand, now: float) -> None:
        earlier, until = self._reports.get(demand.router, (None, 0))
        if earlier is None or until <= now or earlier.sequence <= demand.sequence:
            self._reports[demand.router] = demand, now + DEMAND_SECONDS
            self.offered = frozenset()
            # A balancer repeats a report when a runner's share of it changes.
            if demand.pace and not (earlier and earlier.sequence == demand.sequence):
                self.measured.record_pace(demand.pace, len(demand.known - demand.gone), now)

    def overlapping(self, now: float) -> int:
        """The calls that run, in the routers that measure a load."""
        return sum(max(demand.running, 2) for demand, until in self._reports.values() if demand.pace and until > now)

    def current(self, now: float) -> list[Demand]:
        """The reports of routers that have calls waiting."""
        self._reports = {router: entry for router, entry in self._reports.items() if entry[1] > now}
        return [demand for demand, _ in self._reports.values() if demand.waiting > 0]


class Scaler(BaseScaler):
    def __init__(
        self,
        function: Metadata,
        starter: Starter,
        on_status_change: Callable[[], None],
        agent_of: Callable[[Worker], AgentControl],
    ) -> None:
        super().__init__(function)
        self.owner = function.namespace, function.uid
        self.demand = DemandTracker()
        self.changed = Signal()  # its endpoints may have
        self._name = f"{function.namespace}/{function.name}"
        self._starter, self._instances, self._groups = starter, starter.instances, starter.groups
        self._on_status_change = on_status_change
        self._timer = Deadline(self.reconcile)
        self._now = asyncio.get_running_loop().time
        self._sampler = Sampler(
            starter.background, agent_of, self._workers_to_sample, self._on_sample, self.demand.measured.end_sampling
        )
        self._hurry_from = 0  # waiting calls
        # These are described in Snapshot.
        self._starts: set[Start] = set()
        self._backoffs: dict[Identity, Backoff] = {}
        self._last_loaded = -math.inf
        self._inputs: dict[str, Inputs] = {}
        self._kept_groups: tuple[Group, ...] | None = None
        self._scaled_to_zero = False
        self._preloadable_revision = ""
        self._preloaded: RevisionPlan | None = None

    @property
    def idle(self) -> bool:
        return not self._serving()

    @property
    def ready_workers(self) -> int:
        plan = self.assignment.serving
        return sum(each.revision == plan.revision for each in self._serving()) if plan else 0

    @property
    def pending(self) -> int:
        """Starts that have no worker yet."""
        return sum(not start.has_worker for start in self._starts)

    def assign(self, assignment: Assignment) -> None:
        old, new = self.assignment.serving, assignment.serving
        if (old and old.identity) != (new and new.identity):
            self.last_termination = ""
        self.assignment, self.has_assignment = assignment, True
        identities = {plan.identity for plan in assignment.plans}
        self._backoffs = {identity: each for identity, each in self._backoffs.items() if identity in identities}
        held = {each.inputs_digest for each in self._instances.of(self.owner)}
        self._inputs = {digest: inputs for digest, inputs in self._inputs.items() if digest in held}
        self._inputs |= {plan.inputs.digest: plan.inputs for plan in assignment.plans}
        self._retire_idle()
        self.reconcile()

    def reconcile(self) -> None:
        """Applies the policy, and wakes the routers that wait for an endpoint."""
        if self.has_assignment:
            now = self._now()
            for action in policy.decide(self._snapshot(now), now):
                self._apply(action)
            waiting = sum(each.waiting for each in self.demand.current(now))
            self._sampler.wake(hurry=waiting > self._hurry_from)
            self._hurry_from = max(self._hurry_from, 2 * waiting) if self.demand.overlapping(now) else 0
            self.changed.notify()

    def idle_timeout(self, instance: Instance) -> float | None:
        return policy.idle_timeout(self._snapshot(self._now()), instance) if self.has_assignment else None

    def is_provisioned(self, instance: Instance) -> bool:
        """Whether it is one of the workers that provisioned concurrency keeps now."""
        plan, count = self.assignment.serving, self.assignment.provisioned
        if not (plan and count):
            return False
        return instance in policy.oldest((each for each in self._serving() if each.identity == plan.identity), count)

    def endpoints(self) -> EndpointSet:
        """The workers that take calls or, with none, the error that waiting calls fail with."""
        plan = self.assignment.serving
        if plan is None:
            return EndpointSet(failure=self.assignment.error)
        if serving := [each for each in self._serving() if each.revision == plan.revision]:
            # Workers with old inputs take calls only until one has the new.
            current = [each for each in serving if each.identity == plan.identity] or serving
            now = self._now()
            snapshot = self._snapshot(now)
            return EndpointSet(
                endpoints=tuple(
                    WorkerAddress(
                        worker=each.worker.name,
                        address=each.worker.address,
                        revision=each.revision,
                        slots=plan.spec.function.slots,
                        once_only=plan.once_only,
                    )
                    for each in policy.oldest(current, len(current))
                ),
                spread=sizing.sharing_workers(snapshot, plan, now),
                at_core_limit=sizing.is_at_core_limit(snapshot, plan, now),
            )
        result = self.results.get(plan.revision)
        if result and result.failed and self._now() < self._backoffs.get(plan.identity, Backoff()).until:
            return EndpointSet(failure=result.summary)
        error = self._groups.error(plan.deployment) if plan.deployment else None
        return EndpointSet(failure=self.assignment.error or plan.inputs.masked(str(error or "")))

    def busy_workers(self) -> float:
        """How many workers the cores that it uses now would keep busy."""
        plan, now = self.assignment.serving, self._now()
        return sizing.busy_workers(self._snapshot(now), plan, now) if plan and self.demand.overlapping(now) else 0

    def groups_changed(self) -> None:
        serving = self.assignment.serving
        if serving and self._groups.fatal_error(serving.deployment or serving.pool):
            self._retire_idle()
        self.reconcile()

    def worker_ended(self, reason: str) -> None:
        for inputs in self._inputs.values():
            reason = inputs.masked(reason)
        log.warning("worker ended", extra={"function": self._name, "reason": reason})
        self.last_termination = reason
        self._on_status_change()

    def close(self) -> None:
        """The function is deleted, or this executor no longer leads. Its workers are left as they are."""
        self.has_assignment = False
        self._timer.cancel()
        for start in [start for start in self._starts if not start.has_worker]:
            self._apply(actions.CancelStart(start))

    def _snapshot(self, now: float) -> Snapshot:
        plan, groups, instances = self.assignment.serving, self._groups, self._instances.of(self.owner)
        deployment = plan.deployment if plan else None
        members = groups.members(deployment) if deployment else ()
        reported = (each.preloadable for each in instances if plan and each.revision == plan.revision)
        demand, overlapping = self.demand.current(now), self.demand.overlapping(now)
        # A pool's spares show where else a worker could be.
        spares = groups.members(plan.pool) if plan and (demand or overlapping) else ()
        machines = {worker.machine for worker in (*spares, *(each.worker for each in instances))} - {""}
        return Snapshot(
            assignment=self.assignment,
            demand=demand,
            overlapping=overlapping,
            measured=self.demand.measured,
            machines=len(machines) or 1,
            serving=self._serving(),
            starts=self._starts,
            results=self.results,
            backoffs=self._backoffs,
            last_loaded=self._last_loaded,
            inputs=self._inputs,
            pool_has_spare=bool(plan and deployment and groups.has_spare(plan.pool)),
            pool_refused=bool(plan and groups.fatal_error(plan.pool)),
            deployment_refused=bool(deployment and groups.fatal_error(deployment)),
            deployment_size=groups.size(deployment) if deployment else 0,
            empty_workers=[one for one in members if one.address and one.encrypts and not self._instances.is_used(one)],
            preloadable=next((value for value in reported if value is not None), None),
            groups=self._kept_groups,
            scaled_to_zero=self._scaled_to_zero,
            offered=self.demand.offered,
            preloadable_revision=self._preloadable_revision,
            preloaded=self._preloaded,
        )

    def _apply(self, action: actions.Action) -> None:
        match action:
            case actions.Promote(plan):
                self.assignment = Assignment(serving=plan, provisioned=self.assignment.provisioned)
                self._record(plan, TrialResult(plan.inputs.digest))
                self._retire_idle()
                self.reconcile()
            case actions.StartWorker(plan, trial):
                self._starts.add(self._starter.start(plan, self._start_finished, trial=trial))
            case actions.CancelStart(start):
                self._starts.discard(start)
                start.task.cancel()
            case actions.Specialize(worker, plan):
                self._starts.add(self._starter.start(plan, self._start_finished, own=worker))
            case actions.Resize(groups):
                self._kept_groups = groups
                self._groups.keep(self.uid, groups)
            case actions.RetireIdle():
                self._retire_idle()
            case actions.Preload():
                self._preloaded = action.plan
                self._starter.preloads.keep(self.uid, action.plan)
            case actions.MarkScaledToZero(value):
                self._scaled_to_zero = value
            case actions.MarkOffered(workers):
                self.demand.offered |= workers
            case actions.MarkPreloadable(revision):
                self._preloadable_revision = revision
            case actions.WakeAt(when):
                self._timer.at(when)
            case _:
                assert_never(action)

    def _start_finished(self, start: Start, error: Exception | None) -> None:
        self._starts.discard(start)
        plan, now = start.plan, self._now()
        if isinstance(error, LoadFailed | NoWorker):
            failures, until = self._backoffs.get(plan.identity, Backoff())
            if until <= now:  # starts that fail together count once
                self._backoffs[plan.identity] = Backoff(failures + 1, now + backoff(failures + 1, first=1, longest=60))
            self._record(plan, TrialResult.of(plan.inputs.digest, error))
            self._retire_idle()
        elif error:
            self._timer.after(RETRY_SECONDS)
            return
        else:
            self._backoffs.pop(plan.identity, None)
            self._last_loaded = now
            if loaded := next((each for each in self._serving() if each.worker.name == start.worker), None):
                is_first = not self._snapshot(now).has_loaded(plan)
                self.demand.measured.record_start(now - loaded.since, is_first=is_first)
            # A result would make the reconciler move the calls before the surge is complete.
            if not policy.surge_missing(self._snapshot(now), plan, now):
                self._record(plan, TrialResult(plan.inputs.digest))
            for other in self._serving():
                if policy.is_interim(other, plan) and self.idle_timeout(other) == 0:
                    self._instances.enqueue(other)
        self.reconcile()

    def _record(self, plan: RevisionPlan, result: TrialResult) -> None:
        if plan.spec.function.tool and not result.failed:
            found = (each.signature for each in self._serving() if each.identity == plan.identity)
            result = replace(result, signature=next(filter(None, found), ""))
        is_assigned = any(each.identity == plan.identity for each in self.assignment.plans)
        if is_assigned and self.results.get(plan.revision) != result:
            self.results[plan.revision] = result
            self._on_status_change()

    def _workers_to_sample(self) -> list[Worker]:
        plan, now = self.assignment.serving, self._now()
        if not (plan and self.has_assignment) or plan.once_only or (plan.deployment and not sizing.follows_cores(plan)):
            return []
        # A reading would only get ahead of the one call that a cold start is for.
        if not self.demand.overlapping(now) and sum(each.waiting for each in self.demand.current(now)) < 2:
            return []
        serving = (each for each in self._serving() if each.revision == plan.revision)
        return [each.worker for each in policy.oldest(serving, SAMPLE_SIZE)]

    def _on_sample(self, usages: Mapping[str, Usage | None]) -> None:
        plan, busy, now = self.assignment.serving, self.ready_workers, self._now()
        if plan and not plan.deployment:
            busy = min(busy, sizing.sharing_workers(self._snapshot(now), plan, now))
        is_full = bool(self.demand.current(now))
        self.demand.measured.record_usage(usages, now, busy=busy, starts=len(self._starts), is_full=is_full)
        self.reconcile()

    def _serving(self) -> list[Instance]:
        return [each for each in self._instances.of(self.owner) if each.serving]

    def _retire_idle(self) -> None:
        for instance in self._serving():
            self._instances.enqueue(instance)
