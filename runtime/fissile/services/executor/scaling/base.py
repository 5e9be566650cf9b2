"""The scaler and the fleet as the reconcilers see them, whether the workers are this process's or on runners."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from fissile.model.schema.fields import Key, Metadata
from fissile.protocol.capacity import Demand, EndpointSet
from fissile.services.executor.groups import GroupsInterface
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.rollout import TrialResult


@dataclass(frozen=True)
class Assignment:
    """The desired state of one function: the revision that takes its calls, and the one to try."""

    serving: RevisionPlan | None = None
    trial: RevisionPlan | None = None  # may be `serving` itself, for a first revision
    deferred: bool = False  # the trial waits for a call
    error: str = ""  # why no worker may be started now
    keep_running: bool = False  # with no `serving`: its groups stay, as it may soon be back
    provisioned: int = 0  # workers of `serving` to start and keep now, with or without calls

    @property
    def keeps_workers(self) -> bool:
        """Whether it runs with no calls."""
        return bool(self.serving and (self.provisioned or self.serving.keeps_workers))

    @property
    def kept_workers(self) -> int:
        """How many workers are never retired for being idle."""
        if not (plan := self.serving):
            return 0
        function = plan.spec.function
        asked = function.strategy.min_scale if plan.deployment else function.retain_pods
        return max(asked, self.provisioned, int(plan.shared))

    @property
    def plans(self) -> list[RevisionPlan]:
        return [plan for plan in (self.serving, self.trial) if plan]


class BaseScaler(ABC):
    """Carries out one function's Assignment, and keeps what its status is made from."""

    def __init__(self, function: Metadata) -> None:
        self.uid = function.uid
        self.assignment = Assignment()
        self.has_assignment = False
        self.results: dict[str, TrialResult] = {}  # by revision
        self.last_termination = ""  # why a worker last ended by itself

    @property
    @abstractmethod
    def idle(self) -> bool:
        """Whether no worker takes its calls."""

    @property
    @abstractmethod
    def ready_workers(self) -> int:
        """How many run the serving revision."""

    @abstractmethod
    def assign(self, assignment: Assignment) -> None: ...

    def prune_results(self, plans: Iterable[RevisionPlan]) -> None:
        """Keeps those plans' results, but no failure with other inputs: new values may be just what it lacked."""
        self.results = {
            plan.revision: result
            for plan in plans
            if (result := self.results.get(plan.revision))
            and (not result.failed or result.inputs_digest == plan.inputs.digest)
        }


S = TypeVar("S", bound=BaseScaler)


class BaseFleet(ABC, Generic[S]):
    """The registry of scalers. A function that is created again under the same name gets a new one."""

    groups: GroupsInterface

    def __init__(self) -> None:
        self._by_uid: dict[str, S] = {}
        self._by_key: dict[Key, S] = {}
        self.on_demand: Callable[[Demand], None] = lambda _demand: None  # sees each report that has calls waiting

    def scaler(self, function: Metadata) -> S:
        if function.uid not in self._by_uid:
            key = function.namespace, function.name
            self.forget(key)
            self._by_uid[function.uid] = self._by_key[key] = self._create(function)
        return self._by_uid[function.uid]

    def forget(self, key: Key) -> None:
        if scaler := self._by_key.pop(key, None):
            del self._by_uid[scaler.uid]
            self._removed(scaler)

    @abstractmethod
    def _create(self, function: Metadata) -> S: ...

    @abstractmethod
    def _removed(self, scaler: S) -> None: ...


def has_update(reply: EndpointSet, demand: Demand) -> bool:
    """A router's report is held while calls wait, until there is a failure or an endpoint that it does not know."""
    return bool(reply.failure) or any(each.worker not in demand.known for each in reply.endpoints)
