"""The preload policy: which functions may have a preloaded worker, and which fit the memory budget."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Annotated, Generic, TypeVar

from msgspec import Meta, Struct

from fissile.model import names
from fissile.services.executor.plan import RevisionPlan

K = TypeVar("K", bound=Hashable)

# What a worker counts for at least, as its libraries could make it report anything.
LEAST_BYTES = 32 * 1024 * 1024


class Paused(Struct, frozen=True):
    """The agent's reply to a preload request, validated: a tenant can run a pod that replies with anything."""

    key: Annotated[str, Meta(max_length=64)]
    memory: int
    unfit: Annotated[str, Meta(max_length=200)]


def may_preload(plan: RevisionPlan) -> bool:
    if plan.spec.function.executor != "poolmgr" or plan.shared or not plan.pool.size:
        return False
    return plan.function.annotations.get(names.PRELOAD, "").lower() != "false"


@dataclass(frozen=True)
class PreloadCandidate(Generic[K]):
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
