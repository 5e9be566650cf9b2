"""The policy of rolling updates: how many surge workers to start, and which workers stay until others take over.

A surge worker comes from a pool, and serves a function that has a Deployment until its own workers are ready.
"""

import heapq
from collections.abc import Collection, Iterable

from fissile.services.executor.instances import Instance
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.scaling.snapshot import Snapshot

MAX_SURGE_STARTS = 4  # at once
SURGE_SECONDS = 20


def surge_missing(snapshot: Snapshot, plan: RevisionPlan, now: float) -> int:
    """How many more workers a revision that has passed its trial needs, to carry the calls of the serving one."""
    serving, strategy = snapshot.assignment.serving, plan.spec.function.strategy
    if not (serving and serving.deployment and plan.deployment) or plan.revision == serving.revision:
        return 0
    present = sum(each.worker.group == serving.deployment.name for each in snapshot.ready(serving))
    wanted, loaded = min(present, max(strategy.max_scale, strategy.min_scale)), len(snapshot.ready(plan))
    gave_up = snapshot.backing_off(plan, now) or (now >= surge_deadline(snapshot) and not snapshot.loading(plan))
    return wanted - loaded if 0 < loaded < wanted and not gave_up else 0


def surge_deadline(snapshot: Snapshot) -> float:
    """If no further surge worker has come by then, calls move to those that there are."""
    return snapshot.last_loaded + SURGE_SECONDS


def is_interim(instance: Instance, plan: RevisionPlan) -> bool:
    """Whether it has other code or inputs, or is a surge worker."""
    is_surge = plan.deployment is not None and instance.worker.group != plan.deployment.name
    return is_surge or instance.identity != plan.identity


def still_needed(serving: Collection[Instance], plan: RevisionPlan, size: int) -> list[Instance]:
    """The interim workers that keep up the capacity. `size` is that of the function's Deployment, or 0."""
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
