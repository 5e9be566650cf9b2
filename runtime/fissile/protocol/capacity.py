"""The messages with which a router reports demand to the executor, and gets endpoints back."""

from typing import Protocol

from msgspec import Struct, field

# A report that is not renewed for this long no longer counts, so a dead router leaks nothing.
DEMAND_SECONDS = 3.0
# The executor replies within this long even when it has nothing new.
HOLD_SECONDS = 1.0


def report_interval(age: float) -> float:
    """The time until the next look at a load that has lasted for `age` seconds."""
    return min(max(age / 3, 0.02), 0.25)


class Pace(Struct, frozen=True, kw_only=True):
    """How a function's calls have fared in one router since its last report."""

    call_seconds: float  # for which one holds a slot
    queued_seconds: float = 0  # for which any waited
    stalled_seconds: float = 0  # since one last ended
    router_load: float = 0  # the share of the router's time that is taken, as far as these calls can account for it


class Demand(Struct, frozen=True, kw_only=True):
    """One router's whole demand for one function. It replaces that router's earlier report.

    A router reports while calls wait, even if an earlier report is still held, and while an app's calls overlap.
    A report with no call waiting and no pace withdraws it.
    """

    router: str
    sequence: int  # rises with each report, as they may overtake each other
    namespace: str
    function: str
    waiting: int
    running: int  # this router's calls that are in a worker now
    known: frozenset[str] = frozenset()  # workers that it has and found full
    gone: frozenset[str] = frozenset()  # those of `known` that refused for good, did not respond, or are used up
    pace: Pace | None = None  # None until it has had a worker to measure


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
    spread: int = 0  # calls are to be shared evenly by this many of the first endpoints, so that they use more cores
    at_core_limit: bool = False  # more workers would not serve the calls sooner
    lacks_room: str = ""  # why no more can be started for now, if a node is full


class CapacityUnavailable(Exception):
    """No executor replied. Waiting calls go on waiting for a slot, until their deadline."""


class Capacity(Protocol):
    async def report(self, demand: Demand) -> EndpointSet: ...
