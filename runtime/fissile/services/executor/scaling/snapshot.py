"""The input of the scaling policy: all that is known about one function at one moment."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from fissile.protocol.capacity import Demand
from fissile.services.executor.inputs import Inputs
from fissile.services.executor.instances import Instance
from fissile.services.executor.plan import Identity, RevisionPlan
from fissile.services.executor.rollout import TrialResult
from fissile.services.executor.scaling.base import Assignment
from fissile.services.executor.scaling.measurements import Measurements
from fissile.services.executor.scaling.starter import Start
from fissile.workers.base import Group, Worker


class Backoff(NamedTuple):
    failures: int = 0  # of starts, in a row
    until: float = -math.inf


class Snapshot(Struct, frozen=True, kw_only=True):
    """Its collections are the scaler's own and are not copied, so it is good only until something is changed."""

    assignment: Assignment
    demand: Sequence[Demand] = ()  # the reports of routers that have calls waiting
    overlapping: int = 0  # the calls that run now, as far as routers report them
    measured: Measurements = field(default_factory=Measurements)
    machines: int = 1  # that its workers and its pool's are on
    serving: Sequence[Instance] = ()  # those that take calls, of any revision
    starts: Collection[Start] = ()

    # How earlier starts went.
    results: Mapping[str, TrialResult] = {}  # by revision
    backoffs: Mapping[Identity, Backoff] = {}
    last_loaded: float = -math.inf
    inputs: Mapping[str, Inputs] = {}  # those that instances may hold, by digest

    # About `assignment.serving`.
    pool_has_spare: bool = False  # looked up only if it has a Deployment
    pool_refused: bool = False  # its workers may not run
    deployment_refused: bool = False
    deployment_size: int = 0  # the autoscaler's choice
    empty_workers: Sequence[Worker] = ()  # the Deployment's that could be specialized
    preloadable: bool | None = None  # as its instances say; None if none does

    # What earlier actions have set.
    groups: tuple[Group, ...] | None = None
    scaled_to_zero: bool = False  # or on its way there
    offered: frozenset[str] = frozenset()
    preloadable_revision: str = ""
    preloaded: RevisionPlan | None = None

    def ready(self, plan: RevisionPlan) -> list[Instance]:
        """Those that serve the plan's revision with its inputs."""
        revision, digest = plan.identity
        return [each for each in self.serving if each.revision == revision and each.inputs_digest == digest]

    def loading(self, plan: RevisionPlan) -> int:
        return sum(start.has_worker and start.plan.identity == plan.identity for start in self.starts)

    def has_loaded(self, plan: RevisionPlan) -> bool:
        return self.results.get(plan.revision) == TrialResult(plan.inputs.digest)

    def has_failed(self, plan: RevisionPlan) -> bool:
        return plan.revision in self.results and self.results[plan.revision].failed

    def backing_off(self, plan: RevisionPlan, now: float) -> bool:
        return plan.identity in self.backoffs and now < self.backoffs[plan.identity].until
