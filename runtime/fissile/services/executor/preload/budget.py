"""Which functions may have a preloaded worker, and which such workers the budget has room for."""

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
    """`wire.orders.Paused`, checked: a tenant can run a pod that answers anything."""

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


def within_budget(claims: Iterable[PreloadCandidate[K]], total: int, per_namespace: int) -> list[K]:
    """The most recently used that there is room for, in that order."""
    kept, spent = [], Counter[str]()
    for claim in sorted(claims, key=lambda each: -each.last_used):
        memory = max(claim.memory, LEAST_BYTES)
        if memory <= total and spent[claim.namespace] + memory <= per_namespace:
            kept.append(claim.key)
            total -= memory
            spent[claim.namespace] += memory
    return kept
