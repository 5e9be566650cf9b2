"""The output of the scaling policy: what the scaler is to do."""

from dataclasses import dataclass

from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.scaling.starter import Start
from fissile.workers.base import Group, Worker


@dataclass(frozen=True)
class Promote:
    """Move the calls to the revision on trial, without waiting for the status to be written. Then decide again."""

    plan: RevisionPlan


@dataclass(frozen=True)
class StartWorker:
    """Take a worker from the pool, and specialize it."""

    plan: RevisionPlan
    trial: bool = False  # no call waits for it, so it queues behind the starts that calls need


@dataclass(frozen=True)
class CancelStart:
    start: Start


@dataclass(frozen=True)
class Specialize:
    """Specialize an empty worker of the function's Deployment."""

    worker: Worker
    plan: RevisionPlan


@dataclass(frozen=True)
class Resize:
    """Keep these groups at these sizes, and no others."""

    groups: tuple[Group, ...]


@dataclass(frozen=True)
class RetireIdle:
    """Ask each instance's agent how long it has been idle, and retire those that are past their `idle_timeout`."""


@dataclass(frozen=True)
class Preload:
    """Keep a preloaded worker for this plan, or none."""

    plan: RevisionPlan | None


@dataclass(frozen=True)
class MarkScaledToZero:
    value: bool


@dataclass(frozen=True)
class MarkOffered:
    """Note that routers can see these `onceOnly` workers, so that each counts as used up once it is gone."""

    workers: frozenset[str]


@dataclass(frozen=True)
class MarkPreloadable:
    """Remember the revision that can be preloaded, or "", for when it has no instance to say so."""

    revision: str


@dataclass(frozen=True)
class WakeAt:
    """Decide again by then."""

    when: float


Mark = MarkScaledToZero | MarkOffered | MarkPreloadable
Action = Promote | StartWorker | CancelStart | Specialize | Resize | RetireIdle | Preload | Mark | WakeAt
