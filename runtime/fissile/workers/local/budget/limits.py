"""How much memory a node's workers may take, and what each one counts for."""

import os
import resource
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fissile.base.units import MIB
from fissile.workers.local.launch_spec import LaunchSpec

DEFAULT_WORKER_BYTES = 128 * MIB  # reserved for one with no limit
# Until a worker is measured.
FRESH_BYTES, FORK_BYTES = 32 * MIB, 8 * MIB
LEAST_IDLE_BYTES = 1024 * MIB
MAX_WORKERS = 4096
# What a worker takes of the node's limits, with as much again left for calls.
DESCRIPTORS_EACH, THREADS_EACH = 13, 16


@dataclass(frozen=True)
class Budget:
    """In bytes."""

    total: int
    idle: int  # how much of that idle workers keep while nothing else needs it
    reserves: bool = False  # a worker counts for its memory limit, and not for what it uses
    workers: int = MAX_WORKERS

    def counted(self, spec: LaunchSpec, used: int) -> int:
        """What a worker that uses that much counts for."""
        if self.reserves and spec.memory:
            size = spec.memory
        else:
            # A container's processes are not the node's to measure.
            used = used if spec.builtin else spec.memory or DEFAULT_WORKER_BYTES
            # Even one that is larger than the budget runs, and leaves room for others.
            size = min(used, self.total * 3 // 4)
            if self.reserves:
                size = max(size, DEFAULT_WORKER_BYTES)
        # This bounds their number, by the very rules that bound their memory.
        return max(size, self.total // self.workers)


def for_embedded_node(machine: int, given: int | None, workers: int = MAX_WORKERS) -> Budget:
    """It shares the machine with other programs, unless it is told how much is its own."""
    if given:
        return Budget(total := usable(machine, given), total, workers=workers)
    return Budget(machine // 2, min(max(machine // 12, LEAST_IDLE_BYTES), machine // 2), workers=workers)


def for_runner(machine: int, cap: int | None, workers: int = MAX_WORKERS) -> Budget:
    return Budget(total := usable(machine, cap), total, reserves=True, workers=workers)


def usable(machine: int, cap: int | None) -> int:
    """A tenth is left to the system, within bounds, but never more than half."""
    left = min(max(machine // 10, 256 * MIB), 5 * 1024 * MIB, machine // 2)
    return min(machine - left, cap or machine)


def machine_bytes(groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> int:
    """The machine's memory, or the lowest limit of this process's control groups."""
    limits = _group_limits("memory", "memory.limit_in_bytes", groups, root)
    return min([os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), *limits])


def most_workers(groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> int:
    """As many as the limits on this process's descriptors and threads allow."""
    descriptors, threads = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC))
    limits = [(descriptors, DESCRIPTORS_EACH), (threads, THREADS_EACH)]
    limits += [(limit, THREADS_EACH) for limit in _group_limits("pids", "pids.max", groups, root)]
    return min([MAX_WORKERS, *(max(limit // each, 1) for limit, each in limits if limit != resource.RLIM_INFINITY)])


def _group_limits(controller: str, version_1_file: str, groups: Path, root: Path) -> list[int]:
    limits = []
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", controller):
            name = version_1_file if controllers else f"{controller}.max"
            own = Path(path.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # `max` is no limit
                    limits.append(int((root / controllers / folder / name).read_text()))
    return limits
