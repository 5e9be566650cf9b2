"""Measures the memory of a worker's process tree, and kills its orphaned processes. These calls block."""

import functools
import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from fissile.workers.local.sandbox.bubblewrap import SHARED_MEMORY
from fissile.workers.local.sandbox.mounts import SCRATCH, SOCKETS

# Holds the worker's folder. Children inherit it, so it marks them wherever they go.
WORKER_DIR_VARIABLE = "FISSILE_WORKER_DIR"


class MemoryLimit(NamedTuple):
    limit: int  # bytes
    folders: tuple[Path, ...]  # its own, whose files count if their filesystem is in memory


class MemoryMonitor:
    def __init__(self) -> None:
        # Asking for every process's parent several times a second would take the router's time.
        self._parents: dict[int, int] = {}

    def over_limit(self, limits: Mapping[int, MemoryLimit]) -> set[int]:
        """Of the given leaders, those whose process tree uses more than it is allowed."""
        children = self._children(limits)
        over = set()
        for leader, (limit, folders) in limits.items():
            tree = _tree(leader, children, limits)
            files, places = _files_in_memory(tree, folders)
            # The quick figure counts shared pages once for each process, so it can only show that there is room.
            if _resident(tree) > limit - files and sum(_proportional(pid, places) for pid in tree) > limit - files:
                over.add(leader)
        return over

    def used(self, folders: Mapping[int, tuple[Path, ...]], leaders: Collection[int]) -> dict[int, int]:
        """What the trees of the leaders in `folders` use. No tree includes another of `leaders`."""
        children, used = self._children(leaders), {}
        for leader, own in folders.items():
            tree = _tree(leader, children, leaders)
            files, places = _files_in_memory(tree, own)
            used[leader] = files + sum(_proportional(pid, places) for pid in tree)
        return used

    def _children(self, leaders: Collection[int]) -> dict[int, list[int]]:
        known, self._parents = self._parents, {}
        children = defaultdict(list)
        for pid in psutil.pids():
            with suppress(psutil.Error, OSError):
                parent = self._parents[pid] = known[pid] if pid in known else psutil.Process(pid).ppid()
                # An orphan no longer descends from the leader, but is still in its session.
                session = os.getsid(pid)
                children[session if session in leaders else parent].append(pid)
        return children


def _tree(leader: int, children: Mapping[int, list[int]], leaders: Collection[int]) -> set[int]:
    tree, found = {leader}, [leader]
    while found:
        found = [pid for parent in found for pid in children.get(parent, ()) if pid not in tree and pid not in leaders]
        tree.update(found)
    return tree


def _files_in_memory(tree: set[int], folders: tuple[Path, ...]) -> tuple[int, tuple[str, ...]]:
    """Their size, and the folders that they are in."""
    shared, own = _shared_memory(tree), sum(map(_size, filter(_in_memory, folders)))
    places = [*([SHARED_MEMORY] if shared else []), *([SCRATCH, SOCKETS, *folders] if own else [])]
    return shared + own, tuple(f"{place}/" for place in places)


def _resident(pids: set[int]) -> int:
    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            total += psutil.Process(pid).memory_info().rss
    return total


def _proportional(pid: int, counted: tuple[str, ...]) -> int:
    """Its share of what it has in memory, without the files below `counted`."""
    try:
        process = psutil.Process(pid)
        if counted:
            maps = process.memory_maps()
            return sum(each.pss for each in maps if not each.path.startswith(counted))
        full = process.memory_full_info()
        return int(getattr(full, "pss", full.uss))
    except psutil.Error:
        return _resident({pid})


def _shared_memory(pids: set[int]) -> int:
    """What the files in a sandbox's own /dev/shm take. The machine's is no worker's."""
    for pid in pids:
        with suppress(OSError):
            folder = os.open(f"/proc/{pid}/root{SHARED_MEMORY}", os.O_RDONLY | os.O_DIRECTORY)
            try:
                if os.fstat(folder).st_dev != Path(SHARED_MEMORY).stat().st_dev:
                    usage = os.fstatvfs(folder)
                    return (usage.f_blocks - usage.f_bfree) * usage.f_frsize
            finally:
                os.close(folder)
    return 0


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += os.lstat(f"{parent}/{name}").st_blocks * 512
    return total


@functools.cache
def _is_memory(device: int) -> bool:
    for partition in psutil.disk_partitions(all=True):
        with suppress(OSError):
            if partition.fstype in ("tmpfs", "ramfs") and Path(partition.mountpoint).stat().st_dev == device:
                return True
    return False


def _in_memory(folder: Path) -> bool:
    with suppress(OSError):
        return _is_memory(folder.stat().st_dev)
    return False


def server_of(leader: int, *, is_sandboxed: bool) -> psutil.Process | None:
    """In a sandbox it is the first child of the sandbox's init process, which is the leader's. Raises psutil.Error."""
    process: psutil.Process | None = psutil.Process(leader)
    for _ in range(2 * is_sandboxed):
        children = process.children() if process else []
        process = min(children, key=lambda child: (child.create_time(), child.pid), default=None)
    return process


def kill_orphans(folder: Path) -> None:
    """Kills what still runs of the workers in or below `folder`."""
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)  # its `kill` refuses an id that has since been reused
            mark = process.environ().get(WORKER_DIR_VARIABLE)
            if mark and pid != os.getpid() and Path(mark).is_relative_to(folder):
                process.kill()
