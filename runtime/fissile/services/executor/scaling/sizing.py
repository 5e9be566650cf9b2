"""Applies `need` to a Snapshot: how many workers the serving revision should have for its load."""

import math

from fissile.base.units import parse_quantity
from fissile.model.resources.function import DEFAULT_CPU_PERCENT
from fissile.services.executor.plan import RevisionPlan
from fissile.services.executor.scaling import need
from fissile.services.executor.scaling.snapshot import Snapshot


def follows_cores(plan: RevisionPlan) -> bool:
    """Whether we add workers as their cores fill. On a cluster, a Deployment has an autoscaler for that."""
    function = plan.spec.function
    return plan.inline_inputs if plan.deployment else function.is_app and function.slots > 1


def pool_workers(snapshot: Snapshot, plan: RevisionPlan, now: float) -> int:
    """For a function whose workers come from a pool. Fewer than it has means only that none is to be started."""
    function, measured = plan.spec.function, snapshot.measured
    names = {each.worker.name for each in snapshot.ready(plan)}
    wanted: float = need.for_calls(snapshot.demand, names, function.slots)
    if wanted:
        call_seconds = need.call_seconds(snapshot.demand, len(names), measured)
        worth = need.worth_starting(int(wanted), len(names), call_seconds, measured, now)
        # To the nearest. A lone worker and its router only take turns, however busy the router looks.
        by_router = max(need.router_limit(len(names), measured, now) + 0.5, min(measured.machine_cores, 2))
        wanted = min(wanted, worth, _core_limit(snapshot, plan), by_router)
    if names and follows_cores(plan):
        wanted = max(
            wanted, _for_cores(snapshot, plan, min(busy_workers(snapshot, plan, now), snapshot.overlapping), now)
        )
    return int(min(wanted, function.max_workers))


def deployment_workers(snapshot: Snapshot, plan: RevisionPlan, now: float) -> int:
    """For a Deployment with no autoscaler, or else 0. It shrinks only once its peak is some time past."""
    if not (plan.deployment and plan.deployment.autoscaling and follows_cores(plan)):
        return 0
    wanted = need.for_cores_used(snapshot.measured.peak_cores(now), _worker_limit(plan), _full_worker(plan))
    return min(math.ceil(min(wanted, most_for_cores(snapshot, plan))), plan.deployment.autoscaling.maximum)


def busy_workers(snapshot: Snapshot, plan: RevisionPlan, now: float) -> float:
    """How many workers the cores that it uses now would keep busy."""
    if not (snapshot.overlapping and follows_cores(plan)):
        return 0
    return need.for_cores_used(snapshot.measured.sustained_cores(now), _worker_limit(plan), _full_worker(plan))


def sharing_workers(snapshot: Snapshot, plan: RevisionPlan, now: float) -> int:
    """How many of a pool's workers are to share the calls evenly. A load that comes back finds them as it left them."""
    if plan.deployment or not follows_cores(plan):
        return 0
    return math.ceil(need.for_cores_used(snapshot.measured.peak_cores(now), _worker_limit(plan)))


def most_for_cores(snapshot: Snapshot, plan: RevisionPlan) -> int:
    return math.ceil(snapshot.measured.machine_cores * snapshot.machines / min(_worker_limit(plan), 1))


def is_at_core_limit(snapshot: Snapshot, plan: RevisionPlan, now: float) -> bool:
    """Whether it has load, and as many workers as the cores have room for."""
    ready = len(snapshot.ready(plan))
    if snapshot.demand and not (plan.once_only or plan.deployment):
        return snapshot.measured.has_sampled and ready >= _core_limit(snapshot, plan)
    return busy_workers(snapshot, plan, now) > ready >= most_for_cores(snapshot, plan)


def _for_cores(snapshot: Snapshot, plan: RevisionPlan, wanted: float, now: float) -> int:
    by_router = need.router_limit(len(snapshot.ready(plan)), snapshot.measured, now)
    return math.ceil(min(wanted, most_for_cores(snapshot, plan), by_router))


def _core_limit(snapshot: Snapshot, plan: RevisionPlan) -> float:
    stalled = min((each.pace.stalled_seconds for each in snapshot.demand if each.pace), default=0)
    ready = len(snapshot.ready(plan))
    return need.core_limit(ready, snapshot.measured, snapshot.machines, _worker_limit(plan), stalled)


def _full_worker(plan: RevisionPlan) -> float:
    if plan.deployment is None:
        return need.FULL_WORKER
    percent = plan.spec.function.strategy.target_cpu_percent
    return (percent if 0 < percent < 100 else DEFAULT_CPU_PERCENT) / 100


def _worker_limit(plan: RevisionPlan) -> float:
    """A process is held to whole cores, and a pod to its limit."""
    limit = plan.pool.template.resources.get("limits", {}).get("cpu")
    cores = float(parse_quantity(str(limit))) if limit else 0
    return (math.ceil(cores) if plan.inline_inputs else cores) or math.inf
