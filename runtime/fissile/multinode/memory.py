"""What a load balancer expects a worker to reserve on a runner."""

from fissile.workers.base import Group
from fissile.workers.local.budget.limits import DEFAULT_WORKER_BYTES
from fissile.workers.local.launch_spec import launch_spec_for

__all__ = ["DEFAULT_WORKER_BYTES", "size_of"]


def size_of(group: Group) -> int:
    """Raises Unrunnable."""
    return launch_spec_for(group.template, can_pin_cores=True).memory or DEFAULT_WORKER_BYTES
