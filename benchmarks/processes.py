"""Child processes that a benchmark starts, waits for and always ends."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

import psutil

T = TypeVar("T")

PATIENCE_SECONDS = 60


class BenchmarkError(Exception):
    """No honest figure can be given."""


def program(name: str, packages: str = "nginx wrk") -> str:
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return found
    raise BenchmarkError(f"{name} is missing. Install it, as with `apt install {packages}`.")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


def accepts(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


@contextlib.contextmanager
def running(
    command: Sequence[str], log: Path, ready: Callable[[], bool], variables: Mapping[str, str] | None = None
) -> Iterator[int]:
    """Yields the process id once `ready` holds."""
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=variables)
    try:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise BenchmarkError(f"{' '.join(command)} did not start:\n{log.read_text()}")
            time.sleep(0.01)
        yield process.pid
    finally:
        process.terminate()
        try:
            process.wait(PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()


def until(condition: Callable[[], T], what: str, pause: float = 0.2) -> T:
    deadline = time.monotonic() + 2 * PATIENCE_SECONDS
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise BenchmarkError(f"gave up waiting for {what}")
        time.sleep(pause)
    return found


def cpu_seconds(pid: int) -> float | None:
    """Of all its threads so far, without its children's. None if it has ended, or on any system but Linux."""
    if sys.platform != "linux":
        return None
    try:
        return time.clock_gettime((~pid << 3) | 2)  # as clock_getcpuclockid does; /proc counts in steps of 10 ms
    except OSError:
        return None


def resident_mb(pids: Iterable[int]) -> float:
    """Together. It is 0 where there is no /proc."""
    pages = 0
    for pid in pids:
        with contextlib.suppress(OSError):
            pages += int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def pss_mb(pids: Iterable[int]) -> float:
    """Together, with a shared page divided between its users. macOS has no PSS, so there it is what is not shared."""
    total = 0
    for pid in pids:
        with contextlib.suppress(psutil.NoSuchProcess):
            used = psutil.Process(pid).memory_full_info()
            total += getattr(used, "pss", used.uss)
    return total / 1e6


class PeakMemory:
    """The most PSS that the processes had while this was open. Sampling takes a fiftieth of one core at most."""

    def __init__(self, pids: Callable[[], Iterable[int]]) -> None:
        self.mb, self._pids = 0.0, pids
        self._ended, self._thread = threading.Event(), threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        self.sample()

    def sample(self) -> None:
        now = pss_mb(self._pids())
        self.mb = max(self.mb, now)

    def _watch(self) -> None:
        cost = 0.0
        while not self._ended.wait(max(0.5, 50 * cost)):
            began = time.thread_time()
            self.sample()
            cost = time.thread_time() - began


def settle(pids: Callable[[], Iterable[int]], most_seconds: float = 15) -> None:
    """Waits until the processes are all but idle, so that the starts of one turn do not slow the next."""
    deadline, before = time.monotonic() + most_seconds, None
    while time.monotonic() < deadline:
        now = sum(cpu_seconds(pid) or 0 for pid in pids())
        if before is not None and abs(now - before) < 0.015:
            return
        before = now
        time.sleep(0.15)


def family(pid: int) -> list[int]:
    return [pid, *children(pid)]


def children(pid: int) -> list[int]:
    """And theirs in turn. There are none where there is no /proc."""
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, path.read_text().split())
    return [each for child in found for each in (child, *children(child))]
