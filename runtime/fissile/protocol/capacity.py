"""The messages with which a router reports demand to the executor, and gets endpoints back."""

from typing import Protocol

from msgspec import Struct, field

# A report that is not renewed for this long no longer counts, so a dead router leaks nothing.
DEMAND_SECONDS = 3.0
# The executor replies within this long even when it has nothing new.
HOLD_SECONDS = 1.0


class Demand(Struct, frozen=True, kw_only=True):
    """One router's whole demand for one function. It replaces that router's earlier report.

    A router reports as soon as a call waits or the number waiting grows, even while an earlier report is
    still held; again after each reply while calls wait; and once with `waiting` 0, which withdraws it.
    """

    router: str
    sequence: int  # rises with each report, as they may overtake each other
    namespace: str
    function: str
    waiting: int
    running: int  # this router's calls that are in a worker now
    known: frozenset[str] = frozenset()  # workers that it has and found full
    gone: frozenset[str] = frozenset()  # those of `known` that refused for good, did not respond, or are used up


class WorkerAddress(Struct, frozen=True, kw_only=True):
    worker: str
    address: str
    revision: str
    slots: int  # 0 is unlimited
    once_only: bool = False


class EndpointSet(Struct, frozen=True, kw_only=True):
    """Every worker that takes the function's calls now; it comes once there is one that is not `known`."""

    endpoints: tuple[WorkerAddress, ...] = ()
    # Set when there is no worker and none can be started now: the waiting calls fail with 503.
    failure: str = ""
    contended: bool = field(default=False, name="rivals")  # another router has calls waiting for the function too


class CapacityUnavailable(Exception):
    """No executor replied. Waiting calls go on waiting for a slot, until their deadline."""


class Capacity(Protocol):
    async def report(self, demand: Demand) -> EndpointSet: ...
