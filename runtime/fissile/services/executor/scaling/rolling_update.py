"""Which of a function's workers must stay while others take over from them."""

import heapq
from collections.abc import Collection, Iterable

from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.scaling.instances import Instance


def is_interim(instance: Instance, plan: RevisionPlan) -> bool:
    """It has other code or values, or came from a pool to stand in for the function's own workers."""
    stands_in = plan.deployment is not None and instance.worker.group != plan.deployment.name
    return stands_in or instance.identity != plan.identity


def still_needed(serving: Collection[Instance], plan: RevisionPlan, size: int) -> list[Instance]:
    """The interim workers that keep up the capacity. `size` is that of the function's own group, or 0."""
    fresh = [each for each in serving if each.identity == plan.identity]
    # Those of another revision get no calls.
    outdated = [each for each in serving if each.revision == plan.revision and each.identity != plan.identity]
    stand_ins = [each for each in fresh if is_interim(each, plan)]
    own = len(fresh) - len(stand_ins)
    return [
        *(oldest(outdated, size - size // 5 - len(fresh)) if fresh else outdated),
        *(oldest(stand_ins, size - own) if own else stand_ins),
    ]


def oldest(instances: Iterable[Instance], count: int) -> list[Instance]:
    return heapq.nsmallest(count, instances, key=lambda each: (each.since, each.worker.name))
