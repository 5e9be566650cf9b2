"""The interface between the executor and Workers that share one machine's memory. A cluster's scheduler needs none."""

from contextlib import AbstractAsyncContextManager
from typing import NamedTuple, Protocol, runtime_checkable

from fissile.model.schema.fields import Key
from fissile.workers.base import Group


class Wants(NamedTuple):
    """What the executor wants for one function."""

    serving: str = ""  # the revision
    called: bool = False  # calls wait
    kept: int = 0  # how many workers its user asked to keep
    unserved: frozenset[str] = frozenset()  # revisions for whose first worker a call, a trial or an update waits
    elsewhere: bool = False  # another runner serves it too


class Demand(Protocol):
    def wants(self, function_uid: str) -> Wants: ...

    def awaited(self, pool: Key) -> int:
        """How many of its members starts have taken or wait for. Any more are spares."""

    def is_called(self, pool: Key) -> bool:
        """Whether any of those starts is not a trial."""


class Admission(Protocol):
    def give_to(self, worker: Key) -> None:
        """The room is that worker's from now on."""


@runtime_checkable
class Room(Protocol):
    def follow(self, demand: Demand) -> None: ...

    def admit(self, function_uid: str, revision: str, pool: Group) -> AbstractAsyncContextManager[Admission]:
        """Waits, for as long as it takes, until there is room for one more worker, and holds it for the block.

        Raises Unrunnable.
        """

    def lacks_room(self, function_uid: str) -> str:
        """Why a start of the function waits, if it is for room."""

    def forget(self, function_uid: str) -> None: ...

    def metrics(self) -> str: ...
