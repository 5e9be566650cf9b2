"""One function's workers: started for its calls and its trials, and retired when they are idle or outdated.

- A new revision, or new values of its Secrets, loads on one worker before any old worker is retired.
- A function with workers of its own gets as many of the new revision from a pool, before its calls move.
- Code that has not been seen to load is tried on one worker at a time, with growing pauses.
"""

import asyncio
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from fissile.base.retries import backoff
from fissile.model.schema.fields import Metadata
from fissile.protocol.agent import LoadFailed
from fissile.protocol.capacity import DEMAND_SECONDS, EndpointSet, WorkerAddress
from fissile.services.executor.inputs import Inputs
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.rollout import TrialResult
from fissile.services.executor.scaling.demand import DemandTracker, workers_wanted
from fissile.services.executor.scaling.groups import NoWorker
from fissile.services.executor.scaling.instances import Instance
from fissile.services.executor.scaling.rolling_update import is_interim, oldest, still_needed
from fissile.services.executor.scaling.starter import Start, Starter
from fissile.workers.base import Group

log = logging.getLogger(__name__)

# A worker must outlast the trip of the call that it was started for.
LEAST_IDLE_SECONDS = 1
EMPTY_RETRY_SECONDS = 0.1
STAND_INS_AT_ONCE = 4
# When no further stand-in has come for this long, calls move to those that there are.
STAND_IN_SECONDS = 20


@dataclass(frozen=True)
class Assignment:
    serving: RevisionPlan | None = None
    trial: RevisionPlan | None = None  # may be `serving` itself, for a first revision
    deferred: bool = False  # the trial waits for a call
    refusal: str = ""  # why no worker may be started now
    hands_off: bool = False  # with no `serving`: its groups stay, as it may soon be back


class Scaler:
    def __init__(self, function: Metadata, starter: Starter, on_news: Callable[[], None]) -> None:
        """`on_news` is called when the function's status may need to change."""
        self.uid = function.uid
        self.owner = function.namespace, function.uid
        self.demand = DemandTracker()
        self._name = f"{function.namespace}/{function.name}"
        self.assignment = Assignment()
        self.outcomes: dict[str, TrialResult] = {}
        self.last_ending = ""
        self.changed = asyncio.Event()
        self._starter = starter
        self._instances = starter.instances
        self._groups = starter.groups
        self._on_news = on_news
        self._starts: set[Start] = set()
        self._pauses: dict[tuple[str, str], tuple[int, float]] = {}
        self._inputs: dict[str, Inputs] = {}  # by their digests, while a plan or a worker has them
        self.has_assignment = False
        self._dozing = False
        self._last_loaded = -math.inf
        self._heavy: tuple[str, bool] | None = None  # a revision, and what its workers said of it
        self._timer: asyncio.TimerHandle | None = None
        self._due = 0.0  # uvloop's handle for a time that has come cannot say when that was
        self._loop = asyncio.get_running_loop()

    @property
    def idle(self) -> bool:
        return not self._serving()

    @property
    def pending(self) -> int:
        """Starts that have no worker yet."""
        return sum(not start.has_worker for start in self._starts)

    def assign(self, assignment: Assignment) -> None:
        earlier = self.assignment
        self.assignment, self.has_assignment = assignment, True
        plans = [plan for plan in (assignment.serving, assignment.trial) if plan]
        self._pauses = {plan.identity: self._pauses[plan.identity] for plan in plans if plan.identity in self._pauses}
        held = {each.inputs_digest for each in self._instances.of(self.owner)}
        self._inputs = {digest: inputs for digest, inputs in self._inputs.items() if digest in held}
        self._inputs |= {plan.inputs.digest: plan.inputs for plan in plans}
        if _identity(earlier.serving) != _identity(assignment.serving):
            self.last_ending = ""
        self._review_all()
        self.settle()

    def supply(self) -> EndpointSet:
        plan = self.assignment.serving
        if plan is None:
            return EndpointSet(failure=self.assignment.refusal)
        function = plan.spec.function
        usable = self._fresh(plan) or [each for each in self._serving() if each.revision == plan.revision]
        if usable:
            return EndpointSet(
                endpoints=tuple(
                    WorkerAddress(
                        worker=each.worker.name,
                        address=each.worker.address,
                        revision=each.revision,
                        slots=function.slots,
                        once_only=plan.once_only,
                    )
                    for each in usable
                )
            )
        outcome = self.outcomes.get(plan.revision)
        if outcome and outcome.failed and self._paused(plan):
            return EndpointSet(failure=outcome.summary)
        problem = self._groups.problem(plan.deployment) if plan.deployment else None
        return EndpointSet(failure=self.assignment.refusal or plan.inputs.masked(str(problem or "")))

    def patience(self, instance: Instance) -> float | None:
        serving, trial = self.assignment.serving, self.assignment.trial
        if not self.has_assignment or (trial and trial is not serving and instance.identity == trial.identity):
            return None
        if serving is None:
            return 0
        if self._groups.refusal(serving.deployment or serving.pool) or self._holds_what_is_deleted(instance, serving):
            return 0
        function = serving.spec.function
        idle = max(function.idle_seconds, LEAST_IDLE_SECONDS)
        if is_interim(instance, serving):
            size = self._groups.size(serving.deployment) if serving.deployment else 0
            return idle if instance in still_needed(self._serving(), serving, size) else 0
        if serving.deployment is None:
            spared = max(function.retain_pods, 1 if serving.shared else 0)
            return None if spared and instance in oldest(self._fresh(serving), spared) else idle
        if function.strategy.min_scale > 0:
            return None
        # The autoscaler decides about single workers, so they go only when all have been idle.
        return idle if self._dozing or instance.idle_seconds < idle else instance.idle_seconds + 1

    def groups_changed(self) -> None:
        serving = self.assignment.serving
        if serving and self._groups.refusal(serving.deployment or serving.pool):
            self._review_all()
        self.settle()

    def instances_changed(self) -> None:
        self.settle()

    def worker_ended(self, reason: str) -> None:
        for inputs in self._inputs.values():
            reason = inputs.masked(reason)
        log.warning("worker ended", extra={"function": self._name, "reason": reason})
        self.last_ending = reason
        self._on_news()

    def settle(self) -> None:
        """Starts and abandons workers so as to meet the demand, and wakes the routers that wait for news."""
        if not self.has_assignment:
            return
        calls = bool(self.demand.current(self._loop.time()))
        self._promote()
        serving, trial = self.assignment.serving, self.assignment.trial
        wanted: list[tuple[RevisionPlan, bool]] = []
        # The runtime of a deferred revision is the one with a warm pool, so a call tries that one first.
        trial_for_call = bool(trial and calls and self.assignment.deferred and not self._failed(trial))
        if serving and not trial_for_call and not self.assignment.refusal:
            wanted += [(serving, False)] * self._lacking(serving, calls)
        if trial and (trial_for_call or not self.assignment.deferred):
            covered = trial.identity == _identity(serving) and (wanted or trial.deployment)
            if short := self._stand_ins_short(trial):
                wanted += [(trial, True)] * (min(short, STAND_INS_AT_ONCE) - self._loading(trial))
            elif not covered and not self._paused(trial) and not self._loading(trial):
                wanted.append((trial, not trial_for_call))
        self._keep_starts(wanted)
        if serving or not self.assignment.hands_off:
            self._keep_groups(serving, calls)
        self._keep_preloaded(serving)
        if calls:
            self._settle_in(DEMAND_SECONDS)
        self.changed.set()
        self.changed = asyncio.Event()

    def _promote(self) -> None:
        """Calls move to a revision as soon as it has loaded, without waiting for the status to be written."""
        trial = self.assignment.trial
        if trial and self._fresh(trial) and not self._stand_ins_short(trial):
            self.assignment = Assignment(serving=trial)
            self._note(trial, TrialResult(trial.inputs.digest))
            self._review_all()

    def _stand_ins_short(self, plan: RevisionPlan) -> int:
        """How many more workers a revision that has passed its trial needs, to carry the calls of the present one."""
        serving = self.assignment.serving
        if not (serving and serving.deployment and plan.deployment) or plan.revision == serving.revision:
            return 0
        present = sum(each.worker.group == serving.deployment.name for each in self._fresh(serving))
        present = min(present, max(plan.spec.function.strategy.max_scale, plan.spec.function.strategy.min_scale))
        loaded, left = len(self._fresh(plan)), self._last_loaded + STAND_IN_SECONDS - self._loop.time()
        if not 0 < loaded < present or self._paused(plan) or (left <= 0 and not self._loading(plan)):
            return 0
        if left > 0:
            self._settle_in(left + 0.01)
        return present - loaded

    def _lacking(self, plan: RevisionPlan, calls: bool) -> int:
        """How many workers to take from a pool, beside those that are loading."""
        if self._paused(plan):
            return 0
        function, fresh, loading = plan.spec.function, self._fresh(plan), self._loading(plan)
        outdated = any(each.revision == plan.revision for each in self._serving()) and not fresh
        if plan.deployment:
            # A warm spare answers long before a pod of its own could.
            wanted = int(outdated or (calls and self._groups.has_spare(plan.pool)))
        else:
            names = {each.worker.name for each in fresh}
            most = None if plan.once_only else function.max_workers
            now = self._loop.time()
            used_up = self.demand.used_up(names, now) if plan.once_only else 0
            wanted = max(workers_wanted(self.demand.current(now), names, function.slots, most) - used_up, int(outdated))
        lacking = wanted - len(fresh) - loading
        return max(0, lacking if self._proven(plan) else min(lacking, 1 - loading))

    def _keep_starts(self, wanted: list[tuple[RevisionPlan, bool]]) -> None:
        """A start that has no worker yet is abandoned once it is not wanted."""
        waiting = [start for start in self._starts if not start.has_worker]
        for plan, trial in wanted:
            match = next((s for s in waiting if s.plan.identity == plan.identity and s.trial == trial), None)
            if match:
                waiting.remove(match)
            else:
                self._starts.add(self._starter.start(plan, self._finished, trial=trial))
        for start in waiting:
            self._starts.discard(start)
            start.cancel()

    def _keep_groups(self, plan: RevisionPlan | None, calls: bool) -> None:
        # A pool with no spare is kept while its workers run, so that we hear if it is no longer allowed.
        pooled = plan and not plan.deployment and (plan.pool.size or self._serving())
        groups: list[Group] = [plan.pool] if plan and pooled else []
        if plan and plan.deployment:
            groups.append(replace(plan.deployment, size=self._deployment_size(plan, calls)))
        self._groups.keep(self.uid, groups)
        if not plan or not plan.deployment or self._dozing or self.assignment.refusal:
            return
        for worker in self._groups.members(plan.deployment):
            busy = self._instances.is_used(worker) or any(start.worker == worker.name for start in self._starts)
            cautious = self._paused(plan) or (not self._proven(plan) and self._loading(plan))
            if worker.address and worker.encrypts and not busy and not cautious:
                self._starts.add(self._starter.fill(worker, plan, self._finished))

    def _keep_preloaded(self, plan: RevisionPlan | None) -> None:
        preloads = self._starter.preloads
        if not plan or self.assignment.deferred or self.assignment.refusal or self._groups.refusal(plan.pool):
            preloads.forget(self.uid)
            return
        for each in self._instances.of(self.owner):
            if each.revision == plan.revision and each.heavy is not None:
                self._heavy = each.revision, each.heavy
                break
        if self._heavy == (plan.revision, True):
            preloads.keep(plan)
        elif self._heavy == (plan.revision, False):
            preloads.forget(self.uid)

    def _deployment_size(self, plan: RevisionPlan, calls: bool) -> int | None:
        function, serving = plan.spec.function, self._serving()
        if function.strategy.min_scale > 0 or calls:
            self._dozing = False
            return max(function.strategy.min_scale, 1)
        if not serving:
            return 0 if self._dozing else None
        dozing = all(each.idle_seconds >= max(function.idle_seconds, LEAST_IDLE_SECONDS) for each in serving)
        if dozing != self._dozing:
            self._dozing = dozing
            self._review_all()
        return 1

    def _finished(self, start: Start, error: Exception | None) -> None:
        self._starts.discard(start)
        plan = start.plan
        if isinstance(error, LoadFailed | NoWorker):
            if not self._paused(plan):
                failures = self._pauses.get(plan.identity, (0, 0))[0] + 1
                self._pauses[plan.identity] = failures, self._loop.time() + backoff(failures, first=1, longest=60)
            self._note(plan, TrialResult.of(plan.inputs.digest, error))
            self._review_all()
        elif error:
            self._settle_in(EMPTY_RETRY_SECONDS)
            return
        else:
            self._pauses.pop(plan.identity, None)
            self._last_loaded = self._loop.time()
            if not self._stand_ins_short(plan):
                self._note(plan, TrialResult(plan.inputs.digest))
            for other in self._serving():
                if is_interim(other, plan) and self.patience(other) == 0:
                    self._instances.review(other)
        self.settle()

    def _note(self, plan: RevisionPlan, outcome: TrialResult) -> None:
        current = plan.identity in (_identity(self.assignment.serving), _identity(self.assignment.trial))
        if current and self.outcomes.get(plan.revision) != outcome:
            self.outcomes[plan.revision] = outcome
            self._on_news()

    def _settle_in(self, seconds: float) -> None:
        when = self._loop.time() + seconds
        if self._timer and self._due <= when:
            return
        if self._timer:
            self._timer.cancel()
        self._timer, self._due = self._loop.call_at(when, self._on_timer), when

    def _on_timer(self) -> None:
        self._timer = None
        self.settle()

    def _paused(self, plan: RevisionPlan) -> bool:
        left = self._pauses.get(plan.identity, (0, 0))[1] - self._loop.time()
        if left > 0:
            self._settle_in(left + 0.01)
        return left > 0

    def _proven(self, plan: RevisionPlan) -> bool:
        return self.outcomes.get(plan.revision) == TrialResult(plan.inputs.digest)

    def _failed(self, plan: RevisionPlan) -> bool:
        return plan.revision in self.outcomes and self.outcomes[plan.revision].failed

    def _holds_what_is_deleted(self, instance: Instance, plan: RevisionPlan) -> bool:
        """Old values may outlast a failure to load new ones, but not a key that has gone, nor what we cannot tell."""
        if instance.identity == plan.identity or not self._failed(plan):
            return False
        held = self._inputs.get(instance.inputs_digest)
        return held is None or not held.names <= plan.inputs.names

    def _serving(self) -> list[Instance]:
        return [each for each in self._instances.of(self.owner) if each.serving]

    def _fresh(self, plan: RevisionPlan) -> list[Instance]:
        return [each for each in self._serving() if each.identity == plan.identity]

    def _loading(self, plan: RevisionPlan) -> int:
        return sum(start.has_worker and start.plan.identity == plan.identity for start in self._starts)

    def _review_all(self) -> None:
        for instance in self._serving():
            self._instances.review(instance)

    def close(self) -> None:
        """The function is gone, or this executor no longer leads. Its workers are left as they are."""
        self.has_assignment = False
        self._keep_starts([])
        if self._timer:
            self._timer.cancel()


def _identity(plan: RevisionPlan | None) -> tuple[str, str] | None:
    return plan.identity if plan else None
