"""How many workers would shorten the wait of a function's calls. Pure functions, like the policy that asks them.

Waiting calls get the fewest workers of these:
- one for each `requestsPerPod` calls;
- as many as would start before the queue has gone without them;
- as many as the cores have room for, at the share of a core that each has been seen to ask for;
- as many as it takes to keep the router busy.

A worker with many slots can fill its core long before its slots. So apps also get workers by the cores that they use.
"""

import math
from collections.abc import Sequence, Set

from fissile.protocol.capacity import Demand
from fissile.services.executor.scaling.measurements import Measurements

FULL_CORES = 0.85  # of a machine; the rest is for the platform, and for noise in the readings
FULL_ROUTER = 0.8
FULL_WORKER = 0.75  # of its core
UNMEASURED_CALL_SECONDS = 1.0
# Where workers' use of the cores cannot be seen, a long run queue is put down to them from this many for each core.
UNSEEN_WORKERS_PER_CORE = 4
STALL_SECONDS = 1.0
STARTS_PER_CORE = 2
MOST_STARTS = 32  # of one function at once


def for_calls(reports: Sequence[Demand], serving: Set[str], slots: int) -> int:
    """Enough for every call at once."""
    if not reports:
        return 0
    if slots == 0:
        return 1
    # Calls on a worker that is on its way out hold no slot that counts.
    calls = sum(report.waiting + min(report.running, len(report.known & serving) * slots) for report in reports)
    # A router with nothing waiting reports nothing, so its calls show only as workers that another found full.
    crowded = max(len(report.known & serving) + math.ceil(report.waiting / slots) for report in reports)
    return max(math.ceil(calls / slots), crowded)


def call_seconds(reports: Sequence[Demand], ready: int, measured: Measurements) -> float:
    """Calls that have never been measured count as slow, until a worker is there to measure them."""
    if measured.call_seconds is not None:
        return measured.call_seconds
    will_be_measured = ready and not any(report.known - report.gone for report in reports)
    return 0 if will_be_measured else UNMEASURED_CALL_SECONDS


def worth_starting(all_at_once: int, ready: int, call_seconds: float, measured: Measurements, now: float) -> int:
    """As many as keep the queue standing for the time of one start.

    A queue that is refilled lasts longer than its length says, so it is expected to last as long again as it has.
    """
    work = all_at_once * call_seconds + ready * measured.queued_seconds(now)
    return max(math.ceil(work / measured.start_cost), 1)


def core_limit(ready: int, measured: Measurements, machines: int, worker_limit: float, stalled: float) -> float:
    """The workers that the cores have room for. `worker_limit` is the most cores that one may use.

    Short calls must not wait for ever behind long ones. So each doubling of the time for which no call has ended
    allows one more worker, up to one for each core.
    """
    cores = measured.machine_cores * machines
    if measured.worker_cores is None:
        is_crowded = ready >= UNSEEN_WORKERS_PER_CORE * cores and measured.machine_runnable * machines >= ready
        return ready if is_crowded and worker_limit >= 1 else math.inf
    each = min(measured.worker_cores, worker_limit)
    extra = min(int(math.log2(max(stalled / STALL_SECONDS, 1))), math.ceil(cores))
    return math.ceil(FULL_CORES * cores / max(each, 1e-6)) + extra


def router_limit(ready: int, measured: Measurements, now: float) -> float:
    """As many as would fill the router, not rounded. Workers that came after its report had no part in its load."""
    load, workers = measured.router_load(now), min(ready, measured.router_workers)
    return workers * FULL_ROUTER / load if workers and load > 0.01 else math.inf


def for_cores_used(cores_used: float, worker_limit: float, full: float = FULL_WORKER) -> float:
    """Workers of one core each, or of their limit, that would be `full` with that load. It is not rounded."""
    return cores_used / (min(worker_limit, 1) * full)


def starts_at_once(measured: Measurements, machines: int) -> int:
    """Starts compete with calls for the cores, so there are more than a few only while the run queue is short."""
    few = math.ceil(STARTS_PER_CORE * measured.machine_cores)
    room = max(few - measured.machine_runnable, 0)
    return min(max(few * machines, measured.starts_then + room * machines), MOST_STARTS)
