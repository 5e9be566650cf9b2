"""The output of the scaling policy: what the scaler is to do."""

from msgspec import Struct

from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.scaling.starter import Start
from fissile.workers.base import Group, Worker


class Promote(Struct, frozen=True):
    """Move the calls to the revision on trial, without waiting for the status to be written. Then decide again."""

    plan: RevisionPlan


class StartWorker(Struct, frozen=True):
    """Take a worker from the pool, and specialize it."""

    plan: RevisionPlan
    trial: bool = False  # no call waits for it, so it queues behind the starts that calls need


class CancelStart(Struct, frozen=True):
    start: Start


class Specialize(Struct, frozen=True):
    """Specialize an empty worker of the function's Deployment."""

    worker: Worker
    plan: RevisionPlan


class Resize(Struct, frozen=True):
    """Keep these groups at these sizes, and no others."""

    groups: tuple[Group, ...]


class RetireIdle(Struct, frozen=True):
    """Ask each instance's agent how long it has been idle, and retire those that are past their `idle_timeout`."""


class Preload(Struct, frozen=True):
    """Keep a preloaded worker for this plan, or none."""

    plan: RevisionPlan | None


class MarkScaledToZero(Struct, frozen=True):
    value: bool


class MarkOffered(Struct, frozen=True):
    """Note that routers can see these `onceOnly` workers, so that each counts as used up once it is gone."""

    workers: frozenset[str]


class MarkPreloadable(Struct, frozen=True):
    """Remember the revision that can be preloaded, or "", for when it has no instance to say so."""

    revision: str


class WakeAt(Struct, frozen=True):
    """Decide again by then."""

    when: float


Mark = MarkScaledToZero | MarkOffered | MarkPreloadable
Action = Promote | StartWorker | CancelStart | Specialize | Resize | RetireIdle | Preload | Mark | WakeAt
