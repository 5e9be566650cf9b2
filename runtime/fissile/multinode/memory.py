"""A runner's memory: how much it has, what a worker reserves, and which workers to evict. No clock."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from fissile.model.schema.fields import Key
from fissile.workers.base import Group
from fissile.workers.local.launch_spec import LaunchSpec, launch_spec_for

MIB = 1024 * 1024
DEFAULT_WORKER_BYTES = 128 * MIB  # reserved for one with no limit
# A worker must outlast the trip of the call that it was started for, and the gap between two calls of a stream.
MIN_IDLE_SECONDS = 0.5


class Reservation(NamedTuple):
    key: Key
    size: int
    state: Literal["starting", "spare", "loaded"]  # `starting`: a start waits for it, or is loading it
    function: str = ""
    idle_seconds: float = 0

    @property
    def is_idle(self) -> bool:
        return self.state == "loaded" and self.idle_seconds >= MIN_IDLE_SECONDS


def reserved_by(launch_spec: LaunchSpec) -> int:
    return launch_spec.memory or DEFAULT_WORKER_BYTES


def size_of(group: Group) -> int:
    """What each of its workers reserves. Raises Unrunnable."""
    return reserved_by(launch_spec_for(group.template, can_pin_cores=True))


def victims(
    reservations: Sequence[Reservation], lacking: int, starved: int, called: Collection[str], elsewhere: Collection[str]
) -> list[Reservation]:
    """Spares are evicted first, then the longest idle workers of the functions that are not `called`.

    The `called` ones have calls waiting. For the first `starved` bytes, the function with the most workers also gives
    up busy ones. It gives up its last only if it is served `elsewhere`.
    """
    spares = [each for each in reservations if each.state == "spare"]
    idle = [each for each in reservations if each.is_idle and each.function not in called]
    chosen: list[Reservation] = []
    freed = 0
    for each in [*spares, *sorted(idle, key=lambda each: -each.idle_seconds)]:
        if freed < lacking:
            chosen.append(each)
            freed += each.size
    busy = [each for each in reservations if each.state == "loaded" and each not in chosen]
    counts = Counter(each.function for each in busy)
    taken: list[Reservation] = []
    while freed < starved:
        able = [function for function, count in counts.items() if count > (function not in elsewhere)]
        if not able:
            return chosen  # it would not be enough
        function = max(able, key=counts.__getitem__)
        counts[function] -= 1
        taken.append(next(each for each in busy if each.function == function and each not in taken))
        freed += taken[-1].size
    return chosen + taken


def usable(machine: int, cap: int | None) -> int:
    """A tenth is left to the system, within bounds, but never more than half."""
    left = min(max(machine // 10, 256 * MIB), 5 * 1024 * MIB, machine // 2)
    return min(machine - left, cap or machine)


def machine_bytes(groups: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")) -> int:
    """The machine's memory, or the lowest limit of this process's control groups."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            own = Path(path.lstrip("/"))
            for folder in (own, *own.parents):
                with suppress(OSError, ValueError):  # `max` is no limit
                    limits.append(int((root / controllers / folder / name).read_text()))
    return min(limits)
