"""Measures what a worker asks of the processors. Only the kernel is asked, as the function may be spinning."""

import asyncio
import functools
import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from time import monotonic, thread_time
from typing import NamedTuple

from fissile.agent.layout import Layout
from fissile.agent.runtime.server import CONTROL_SECONDS, Runtime
from fissile.base.cpu import runnable_seconds
from fissile.http.client import NoReply
from fissile.protocol.agent import LoadFailed, Usage

# A measurement runs on the event loop. Threads beyond this count with their process's CPU time, but not their waits.
MAX_PROCESSES, MAX_THREADS = 256, 256
SCAN_SHARE = 0.01
"""Of one core, at most, for listing the machine's processes."""
AGENT_SHARE = 1.5


class Sample(NamedTuple):
    cpu: float  # of the processes, with their ended threads and the children that they have reaped; in steps of 10 ms
    threads: dict[str, tuple[float, float]]  # the time that each has run, and has waited for a core


class Meter:
    """Adds samples up to a figure that never falls, though threads and processes come and go between them."""

    def __init__(self) -> None:
        self._threads: dict[str, tuple[float, float]] = {}
        self._ran = self._waited = self._unseen = 0.0

    def add(self, sample: Sample) -> float:
        for name, (ran, waited) in sample.threads.items():
            before = self._threads.get(name, (0.0, 0.0))
            is_new = ran < before[0] or waited < before[1]  # Its id was used again.
            self._ran += ran if is_new else ran - before[0]
            self._waited += waited if is_new else waited - before[1]
        self._threads = sample.threads
        self._unseen = max(self._unseen, sample.cpu - self._ran)
        return self._ran + self._waited + self._unseen


class PodMeter:
    """Adds the agent's time to the runtime's, as a short call costs it as much.

    It never adds more than AGENT_SHARE of the runtime's, or the cost of being measured would make a sleep look busy.
    """

    def __init__(self) -> None:
        self._runtime = self._agent = self._added = 0.0

    def add(self, runtime: float, agent: float) -> float:
        """Each is that one's total so far."""
        self._added += min(agent - self._agent, AGENT_SHARE * (runtime - self._runtime))
        self._runtime, self._agent = runtime, agent
        return runtime + self._added


def sample_of(proc: int, pids: Iterable[str]) -> Sample:
    """`proc` is a descriptor of a /proc folder."""
    ticks, threads = 0, dict[str, tuple[float, float]]()
    for pid in sorted(pids, key=int)[:MAX_PROCESSES]:
        with suppress(OSError, ValueError, IndexError):
            fields = _stat(proc, pid)
            ticks += sum(map(int, fields[11:15]))
            ids = [pid] if fields[17] == b"1" else _list(proc, f"{pid}/task")
            for thread in ids[: MAX_THREADS - len(threads)]:
                with suppress(OSError, ValueError):
                    ran, waited, _ = _read(f"{pid}/task/{thread}/schedstat", proc).split()
                    threads[thread] = int(ran) / 1e9, int(waited) / 1e9
    return Sample(ticks / os.sysconf("SC_CLK_TCK"), threads)


def sample_container(proc: int) -> Sample:
    """Of all the processes in a pid namespace."""
    return sample_of(proc, filter(str.isdecimal, _list(proc, ".")))


def sample_tree(leader: int) -> Sample:
    """Of a process of this machine, with its descendants and its session."""
    if table := _process_table():
        return sample_of(table.proc, table.tree(str(leader)))
    import psutil  # Only a node needs it, and only where there is no /proc.

    cpu = 0.0
    with suppress(psutil.Error):
        for process in [root := psutil.Process(leader), *root.children(recursive=True)][:MAX_PROCESSES]:
            with suppress(psutil.Error):
                cpu += sum(process.cpu_times()[:4])
    return Sample(cpu, {})


class _ProcessTable:
    """Who started whom on this machine. Not every kernel lists a process's children."""

    def __init__(self, proc: int) -> None:
        self.proc = proc
        self._known: dict[str, tuple[int, str, str]] = {}  # the inode of its folder, its parent and its session
        self._below: dict[str, list[str]] = {}
        self._next_scan = 0.0

    def tree(self, leader: str) -> set[str]:
        if monotonic() >= self._next_scan or (leader not in self._known and Path("/proc", leader).exists()):
            self._scan()
        tree, found = {leader}, [leader]
        while found:
            found = [pid for above in found for pid in self._below.get(above, ()) if pid not in tree]
            tree.update(found)
        return tree

    def _scan(self) -> None:
        began, known = thread_time(), self._known
        with os.scandir("/proc") as entries:
            inodes = {entry.name: entry.inode() for entry in entries if entry.name.isdecimal()}
        self._known, self._below = {}, {}
        for pid, inode in inodes.items():
            entry = known.get(pid)
            # An id that is used again has another inode, and an orphan gets another parent.
            if entry is None or entry[0] != inode or (entry[1] not in inodes and entry[1] != "0"):
                try:
                    fields = _stat(self.proc, pid)
                    entry = inode, fields[1].decode(), fields[3].decode()
                except (OSError, IndexError):
                    continue
            self._known[pid] = entry
            for above in entry[1:]:
                self._below.setdefault(above, []).append(pid)
        self._next_scan = monotonic() + min((thread_time() - began) / SCAN_SHARE, 1)


@functools.cache
def _process_table() -> _ProcessTable | None:
    return _ProcessTable(os.open("/proc", os.O_RDONLY)) if Path("/proc/self/stat").exists() else None


def machine_runnable() -> int:
    """The thread that asks is one of them."""
    with suppress(OSError, ValueError, IndexError):
        return int(_read("/proc/loadavg").split()[3].partition(b"/")[0])
    return 0


@functools.cache
def own_cores() -> float:
    """What this process and those that it starts may use: its affinity, and the CPU quotas of its cgroups."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError):
        return min([cores, *quotas(Path("/proc/self/cgroup").read_text(), Path("/sys/fs/cgroup"))])
    return cores


def quotas(memberships: str, root: Path) -> list[float]:
    """In cores, of the cgroups in `memberships` and all above them. A container may have its own mounted as `root`."""
    found = []
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        own = PurePosixPath(path.lstrip("/"))
        for group in (own, *own.parents):
            with suppress(OSError, ValueError):
                texts = [(root / ("cpu" if controllers else "") / group / name).read_text() for name in names]
                quota, period = map(int, " ".join(texts).split())
                found += [quota / period] if quota > 0 else []
    return found


def _stat(proc: int, pid: str) -> list[bytes]:
    """The fields from the third on. The name before them may hold anything."""
    return _read(f"{pid}/stat", proc).rpartition(b")")[2].split()


def _read(path: str, folder: int | None = None) -> bytes:
    file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folder)
    try:
        return os.read(file, 2048)
    finally:
        os.close(file)


def _list(folder: int, path: str) -> list[str]:
    opened = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        return os.listdir(opened)  # noqa: PTH208
    finally:
        os.close(opened)


class Gauge:
    """The Usage of one worker."""

    def __init__(self, layout: Layout) -> None:
        self._layout, self._meter, self._pod = layout, Meter(), PodMeter()
        self._pid = 0
        self._proc: int | None = None

    async def attach(self, runtime: Runtime) -> None:
        """A pod's agent sees none of the runtime's processes, so our servers pass it a descriptor of their /proc."""
        if self._layout.find_pid or "proc" not in runtime.features or not (folder := self._layout.socket_dir):
            return
        self.close()
        path = folder / "proc.sock"
        with suppress(OSError, NoReply, LoadFailed, ValueError), socket.socket(socket.AF_UNIX) as listener:
            path.unlink(missing_ok=True)
            listener.bind(str(path))
            try:
                path.chmod(0o666)  # The runtime may be another user.
                listener.listen()
                listener.setblocking(False)
                async with asyncio.timeout(CONTROL_SECONDS):
                    await runtime.post(b"/proc", {})
                with listener.accept()[0] as connection:
                    connection.setblocking(False)
                    self._proc = next(iter(socket.recv_fds(connection, 1, 1)[1]), None)
            finally:
                path.unlink()

    def close(self) -> None:
        if self._proc is not None:
            os.close(self._proc)
        self._proc = None

    async def read(self) -> Usage:
        find_pid = self._layout.find_pid
        # A pod's agent has a quota of its own, which says nothing of the function's.
        cores = own_cores() if find_pid else os.cpu_count() or 1
        usage: Usage = {"cores": cores, "machine_runnable": machine_runnable()}
        if find_pid and not self._pid:
            self._pid = await find_pid()
        with suppress(OSError):
            if self._pid:
                usage["runnable_seconds"] = self._meter.add(sample_tree(self._pid))
            elif self._proc is not None:
                runtime = self._meter.add(sample_container(self._proc))
                usage["runnable_seconds"] = self._pod.add(runtime, runnable_seconds())
        return usage
