"""The scaling policy, as pure functions of a Snapshot: no clock, no timer, no I/O and no mutation.

- A worker is started for calls only if it will shorten their wait, which `need` decides.
- A new revision, or new values of its Secrets, loads on one worker before any old worker is retired.
- A function with a Deployment gets as many surge workers of the new revision from a pool, before its calls move. They
  serve until its own workers are ready. Provisioned workers are replaced in the same way.
- Code that has not been seen to load is tried on one worker at a time, with backoff.

`decide` adds workers and sizes groups. Only a worker's agent knows how long it has been idle, so `Instances` retires
workers one by one, after asking the agent, by `idle_timeout`.
"""

import heapq
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from dataclasses import replace

from fissile.protocol.capacity import DEMAND_SECONDS, Demand
from fissile.services.executor.instances import Instance
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.scaling import actions, need, sizing
from fissile.services.executor.scaling.actions import Action
from fissile.services.executor.scaling.snapshot import Snapshot

# A worker must outlast the trip of the call that it was started for.
MIN_IDLE_SECONDS = 1
# With no `idletimeout`, a function's further workers leave this soon, or later if they are slow to start.
FURTHER_IDLE_SECONDS, FURTHER_IDLE_IN_STARTS = 15, 20
# A timer may fire a little early, and must find its deadline passed.
TIMER_SLACK_SECONDS = 0.01
MAX_SURGE_STARTS = 4  # at once
SURGE_SECONDS = 20  # when no further surge worker has come for this long, calls move to those that there are


def decide(snapshot: Snapshot, now: float) -> list[Action]:
    """The actions that bring the function to its desired state, in order. There are none once it is there."""
    trial = snapshot.assignment.trial
    if trial and snapshot.ready(trial) and not surge_missing(snapshot, trial, now):
        return [actions.Promote(trial)]
    return [*_starts(snapshot, now), *_groups(snapshot, now), *_preload(snapshot), *_wake(snapshot, now)]


def idle_timeout(snapshot: Snapshot, instance: Instance) -> float | None:
    """How long the instance may be idle before it is retired: 0 retires it now, and None never."""
    serving, trial = snapshot.assignment.serving, snapshot.assignment.trial
    if trial and trial is not serving and instance.identity == trial.identity:
        return None
    refused = snapshot.deployment_refused if serving and serving.deployment else snapshot.pool_refused
    if serving is None or refused or _holds_deleted_input(snapshot, instance, serving):
        return 0
    function, seconds = serving.spec.function, _idle_seconds(serving)
    if is_interim(instance, serving):
        size = snapshot.deployment_size or snapshot.assignment.provisioned
        return seconds if instance in still_needed(snapshot.serving, serving, size) else 0
    if serving.deployment is None:
        retained = snapshot.assignment.kept_workers
        first = oldest(snapshot.ready(serving), max(retained, 1))
        if instance in first:
            return None if retained else seconds
        further = max(FURTHER_IDLE_SECONDS, FURTHER_IDLE_IN_STARTS * snapshot.measured.start_seconds)
        return min(seconds, further) if function.idletimeout is None else seconds
    if serving.keeps_workers:
        return None
    # The autoscaler decides about single workers, so they are retired only when all have been idle.
    return seconds if snapshot.scaled_to_zero or instance.idle_seconds < seconds else instance.idle_seconds + 1


def _starts(snapshot: Snapshot, now: float) -> Iterator[Action]:
    """Starts workers from the pool. A start that has no worker yet is cancelled once it is not wanted."""
    serving, wanted = snapshot.assignment.serving, list[actions.StartWorker]()
    if serving and not (
        snapshot.assignment.error or _call_starts_trial(snapshot) or snapshot.backing_off(serving, now)
    ):
        wanted += [actions.StartWorker(serving)] * _workers_missing(snapshot, serving, now)
        if serving.once_only and snapshot.demand and (new := _names(snapshot.ready(serving)) - snapshot.offered):
            yield actions.MarkOffered(new)
    if trial := _active_trial(snapshot):
        wanted += _trial_starts(snapshot, trial, now, serving_starts=bool(wanted))
    pending = [start for start in snapshot.starts if not start.has_worker]
    for each in wanted:
        if match := next((s for s in pending if s.plan.identity == each.plan.identity and s.trial == each.trial), None):
            pending.remove(match)
        else:
            yield each
    yield from map(actions.CancelStart, pending)


def _workers_missing(snapshot: Snapshot, plan: RevisionPlan, now: float) -> int:
    """How many workers the serving revision needs from the pool, beside those that are loading."""
    function, ready, loading = plan.spec.function, snapshot.ready(plan), snapshot.loading(plan)
    if plan.deployment:
        # A warm spare responds long before a pod of its own could.
        wanted = int(snapshot.pool_has_spare and bool(snapshot.demand))
    elif plan.once_only:
        names = _names(ready)
        wanted = need.for_calls(snapshot.demand, names, 1) - used_up(snapshot.demand, names, snapshot.offered)
    else:
        wanted = sizing.pool_workers(snapshot, plan, now)
    if not ready and any(each.revision == plan.revision for each in snapshot.serving):
        wanted = max(wanted, 1)  # to take over from the workers that have old inputs
    missing = max(wanted, function.min_workers, snapshot.assignment.provisioned) - len(ready) - loading
    if not snapshot.has_loaded(plan):
        missing = min(missing, 1 - loading)
    elif not plan.once_only:
        # Starts that wait for a worker are not called off just because the machine has turned busy.
        pending = sum(not (start.has_worker or start.trial) for start in snapshot.starts)
        missing = min(missing, max(need.starts_at_once(snapshot.measured, snapshot.machines) - loading, pending))
    return max(0, missing)


def _call_starts_trial(snapshot: Snapshot) -> bool:
    """The runtime of a deferred revision is the one with a warm pool, so a call tries that one first."""
    trial = snapshot.assignment.trial
    return bool(trial and snapshot.assignment.deferred and snapshot.demand and not snapshot.has_failed(trial))


def _active_trial(snapshot: Snapshot) -> RevisionPlan | None:
    return snapshot.assignment.trial if not snapshot.assignment.deferred or _call_starts_trial(snapshot) else None


def _trial_starts(
    snapshot: Snapshot, trial: RevisionPlan, now: float, *, serving_starts: bool
) -> list[actions.StartWorker]:
    if missing := surge_missing(snapshot, trial, now):
        return [actions.StartWorker(trial, trial=True)] * (min(missing, MAX_SURGE_STARTS) - snapshot.loading(trial))
    serving = snapshot.assignment.serving
    # A first revision is tried by whichever worker is started to serve it.
    is_covered = serving and serving.identity == trial.identity and (serving_starts or trial.deployment)
    if is_covered or snapshot.backing_off(trial, now) or snapshot.loading(trial):
        return []
    return [actions.StartWorker(trial, trial=not _call_starts_trial(snapshot))]


def _groups(snapshot: Snapshot, now: float) -> Iterator[Action]:
    """Keeps the serving revision's pool or Deployment."""
    plan = snapshot.assignment.serving
    if plan and plan.deployment:
        yield from _deployment(snapshot, plan, now)
    elif plan or not snapshot.assignment.keep_running:
        # A pool with no spare is kept while its workers run, so that we hear if it is no longer allowed.
        groups = (plan.pool,) if plan and (plan.pool.size or snapshot.serving) else ()
        if groups != snapshot.groups:
            yield actions.Resize(groups)


def _deployment(snapshot: Snapshot, plan: RevisionPlan, now: float) -> Iterator[Action]:
    """Sets the floor of the Deployment's size, scales it to zero, and specializes its empty workers."""
    assert plan.deployment
    min_scale, to_zero = plan.spec.function.strategy.min_scale, snapshot.scaled_to_zero
    size: int | None
    if min_scale > 0 or snapshot.demand:
        size, to_zero = max(min_scale, 1), False
    elif snapshot.serving:
        # Its instances are retired first, so that no call is cut off.
        size, to_zero = 1, all(each.idle_seconds >= _idle_seconds(plan) for each in snapshot.serving)
        if to_zero != snapshot.scaled_to_zero:
            yield actions.RetireIdle()
    else:
        size = 0 if to_zero else None
    if size and not to_zero:
        size = max(size, sizing.deployment_workers(snapshot, plan, now))
    if to_zero != snapshot.scaled_to_zero:
        yield actions.MarkScaledToZero(to_zero)
    if (groups := (replace(plan.deployment, size=size),)) != snapshot.groups:
        yield actions.Resize(groups)
    if not (to_zero or snapshot.assignment.error or snapshot.backing_off(plan, now)):
        taken = {start.worker for start in snapshot.starts}
        empty = [worker for worker in snapshot.empty_workers if worker.name not in taken]
        most = None if snapshot.has_loaded(plan) else max(0, 1 - snapshot.loading(plan))
        yield from (actions.Specialize(worker, plan) for worker in empty[:most])


def _preload(snapshot: Snapshot) -> Iterator[Action]:
    """Keeps a preloaded worker for a serving revision with heavy libraries."""
    assignment, wanted = snapshot.assignment, None
    if (plan := assignment.serving) and not (assignment.deferred or assignment.error or snapshot.pool_refused):
        if snapshot.preloadable is None:
            wanted = plan if plan.revision == snapshot.preloadable_revision else snapshot.preloaded
        else:
            wanted = plan if snapshot.preloadable else None
            if (revision := plan.revision if wanted else "") != snapshot.preloadable_revision:
                yield actions.MarkPreloadable(revision)
    if wanted != snapshot.preloaded:
        yield actions.Preload(wanted)


def _wake(snapshot: Snapshot, now: float) -> Iterator[Action]:
    """For when time alone changes a decision: a backoff ends, a surge is given up, a peak or a report expires."""
    plans = filter(None, (snapshot.assignment.serving, _active_trial(snapshot)))
    deadlines = [snapshot.backoffs[plan.identity].until for plan in plans if snapshot.backing_off(plan, now)]
    if (trial := snapshot.assignment.trial) and surge_missing(snapshot, trial, now):
        deadlines.append(snapshot.last_loaded + SURGE_SECONDS)
    if (serving := snapshot.assignment.serving) and sizing.deployment_workers(snapshot, serving, now) > 1:
        deadlines.append(max(snapshot.measured.peak_ends, now + DEMAND_SECONDS))
    times = [deadline + TIMER_SLACK_SECONDS for deadline in deadlines if deadline > now]
    if snapshot.demand:
        times.append(now + DEMAND_SECONDS)
    if times:
        yield actions.WakeAt(min(times))


def _holds_deleted_input(snapshot: Snapshot, instance: Instance, plan: RevisionPlan) -> bool:
    """Old values may outlast a failure to load new ones, but not a deleted key, nor values that we do not know."""
    if instance.identity == plan.identity or not snapshot.has_failed(plan):
        return False
    held = snapshot.inputs.get(instance.inputs_digest)
    return held is None or not held.names <= plan.inputs.names


def _idle_seconds(plan: RevisionPlan) -> float:
    return max(plan.spec.function.idle_seconds, MIN_IDLE_SECONDS)


def _names(instances: Iterable[Instance]) -> frozenset[str]:
    return frozenset(each.worker.name for each in instances)


def surge_missing(snapshot: Snapshot, plan: RevisionPlan, now: float) -> int:
    """How many more workers a revision that has passed its trial needs, to carry the calls of the serving one."""
    serving, function = snapshot.assignment.serving, plan.spec.function
    if not serving or plan.revision == serving.revision:
        return 0
    if serving.deployment and plan.deployment:
        present = sum(each.worker.group == serving.deployment.name for each in snapshot.ready(serving))
        wanted = min(present, max(function.strategy.max_scale, function.strategy.min_scale))
    else:
        wanted = min(len(snapshot.ready(serving)), snapshot.assignment.provisioned, function.max_workers)
    loaded = len(snapshot.ready(plan))
    timed_out = now >= snapshot.last_loaded + SURGE_SECONDS and not snapshot.loading(plan)
    return wanted - loaded if 0 < loaded < wanted and not (timed_out or snapshot.backing_off(plan, now)) else 0


def is_interim(instance: Instance, plan: RevisionPlan) -> bool:
    """Whether it has other code or inputs, or is a surge worker."""
    is_surge = plan.deployment is not None and instance.worker.group != plan.deployment.name
    return is_surge or instance.identity != plan.identity


def still_needed(serving: Collection[Instance], plan: RevisionPlan, size: int) -> list[Instance]:
    """The interim workers that keep up the capacity. `size` is that of its Deployment, or its provisioned workers."""
    ready = [each for each in serving if each.identity == plan.identity]
    # Those of another revision get no calls.
    outdated = [each for each in serving if each.revision == plan.revision and each.identity != plan.identity]
    surge = [each for each in ready if is_interim(each, plan)]
    own = len(ready) - len(surge)
    return [
        *(oldest(outdated, size - size // 5 - len(ready)) if ready else outdated),
        *(oldest(surge, size - own) if own else surge),
    ]


def oldest(instances: Iterable[Instance], count: int) -> list[Instance]:
    return heapq.nsmallest(count, instances, key=lambda each: (each.since, each.worker.name))


def used_up(reports: Sequence[Demand], serving: Set[str], offered: frozenset[str]) -> int:
    """`onceOnly` workers that came and went since the last report. Each took a call that it still shows as waiting."""
    return len(offered.difference(serving, *(report.known for report in reports))) if reports else 0
