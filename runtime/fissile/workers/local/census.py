"""What a worker's processes use, and the ones that have left its process group. These calls block."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

# Holds the worker's folder. Children inherit it, so it marks them wherever they go.
MARK = "FISSILE_WORKER_DIR"


class MemoryMeter:
    def __init__(self) -> None:
        # Asking for every process's parent several times a second would take the router's time.
        self._parents: dict[int, int] = {}

    def over(self, limits: Mapping[int, int]) -> set[int]:
        """Of the given leaders and their limits in bytes, those whose family uses more."""
        children = self._children(limits)
        over = set()
        for leader, limit in limits.items():
            family, found = {leader}, [leader]
            while found:
                found = [pid for parent in found for pid in children.get(parent, ()) if pid not in family]
                family.update(found)
            # The quick figure counts shared pages once for each process, so it can only acquit.
            if _memory(family, exact=False) > limit and _memory(family, exact=True) > limit:
                over.add(leader)
        return over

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


def _memory(pids: set[int], *, exact: bool) -> int:
    total = 0
    for pid in pids:
        with suppress(psutil.Error):
            process = psutil.Process(pid)
            used = process.memory_info().rss
            if exact:
                with suppress(psutil.AccessDenied):
                    full = process.memory_full_info()
                    used = getattr(full, "pss", full.uss)
            total += used
    return total


def end_strays(folder: Path) -> None:
    """Kills what still runs of the workers in or below `folder`."""
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)  # its `kill` refuses an id that has since been reused
            mark = process.environ().get(MARK)
            if mark and pid != os.getpid() and Path(mark).is_relative_to(folder):
                process.kill()
