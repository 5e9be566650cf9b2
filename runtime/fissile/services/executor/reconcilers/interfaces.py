"""What the reconcilers need of a fleet, whether its workers are this process's or on runners."""

from collections.abc import Iterable
from typing import Protocol

from fissile.model.schema.fields import Metadata
from fissile.services.executor.rollout import TrialResult
from fissile.services.executor.scaling.groups import NoWorker
from fissile.services.executor.scaling.scaler import Assignment
from fissile.workers.base import Group, Key, Worker


class ScalerInterface(Protocol):
    assignment: Assignment
    has_assignment: bool
    outcomes: dict[str, TrialResult]
    last_ending: str

    @property
    def idle(self) -> bool: ...

    def assign(self, assignment: Assignment) -> None: ...


class GroupsInterface(Protocol):
    def keep(self, holder: str, groups: Iterable[Group]) -> None: ...

    def release(self, holder: str) -> None: ...

    def problem(self, group: Group) -> NoWorker | None: ...

    def refusal(self, group: Group) -> NoWorker | None: ...

    def unhonoured(self, group: Group) -> list[str]: ...

    def members(self, group: Group) -> list[Worker]: ...


class FleetInterface(Protocol):
    @property
    def groups(self) -> GroupsInterface: ...

    def scaler(self, function: Metadata) -> ScalerInterface: ...

    def forget(self, key: Key) -> None: ...
