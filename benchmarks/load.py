"""Load from wrk."""

import json
import statistics
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.figures import Figure, number
from benchmarks.processes import BenchmarkError, PeakMemory, cpu_seconds, settle

REPORT = Path(__file__).with_name("report.lua")


@dataclass(frozen=True)
class Target:
    url: str
    processes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Whose CPU time to count, by their job."""
    routes: int = 0
    """If not 0, the calls go to `/r0/ID`, `/r1/ID` and so on."""
    find: Callable[[], Mapping[str, Sequence[int]]] | None = None
    """In place of `processes`, where they come and go. Their memory is measured too."""
    headers: Sequence[str] = ()

    def jobs(self) -> Mapping[str, Sequence[int]]:
        return self.find() if self.find else self.processes

    def pids(self) -> list[int]:
        return [pid for pids in self.jobs().values() for pid in pids]


@dataclass(frozen=True)
class Run:
    per_second: float
    p99_ms: float
    failed: int
    cpu_us: dict[str, float]
    """For each request, by job. Unlike the rate, this changes little when the machine is busy."""
    peak_mb: float


def measure(target: Target, connections: int, seconds: int) -> Run:
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s", f"--script={REPORT}", target.url]
    command[1:1] = [word for header in target.headers for word in ("-H", header)]
    before = {pid: cpu_seconds(pid) or 0 for pid in target.pids()}
    with PeakMemory(target.pids if target.find else tuple) as peak:
        result = subprocess.run([*command, str(target.routes)], capture_output=True, text=True)
        spent = {job: sum(_cpu_since(before, pid) for pid in pids) for job, pids in target.jobs().items()}
    if target.find:
        settle(target.pids)
    if result.returncode:
        raise BenchmarkError(f"wrk failed: {result.stdout}{result.stderr}")
    report = json.loads(result.stdout.splitlines()[-1])
    answered = report["requests"] - report["bad_status"]
    if not answered:
        raise BenchmarkError(f"no request to {target.url} succeeded")
    return Run(
        per_second=answered / report["microseconds"] * 1e6,
        p99_ms=report["p99"] / 1000,
        failed=report["bad_status"] + report["broken"],
        cpu_us={job: seconds / report["requests"] * 1e6 for job, seconds in spent.items() if seconds},
        peak_mb=peak.mb,
    )


def measure_in_turn(loads: Sequence[tuple[Target, int]], runs: int, seconds: int) -> list[list[Run]]:
    """The runs of each target and count of connections. They take turns, so a change of speed falls on all."""
    rounds = [[measure(target, connections, seconds) for target, connections in loads] for _ in range(runs)]
    return [list(each) for each in zip(*rounds, strict=True)]


def rates(runs: Sequence[Run]) -> list[float]:
    return [round(run.per_second) for run in runs]


def failures(runs: Sequence[Run]) -> int:
    return sum(run.failed for run in runs)


def describe(runs: Sequence[Run], workers: int = 0) -> str:
    """For a figure's notes."""
    jobs = {job: statistics.median(run.cpu_us.get(job, 0) for run in runs) for job in runs[0].cpu_us}
    peak_mb = max(run.peak_mb for run in runs)
    notes = (
        f"p99 {number(statistics.median(run.p99_ms for run in runs))} ms",
        f"{failures(runs)} failed",
        workers and f"{workers} worker{'s' * (workers > 1)}",
        peak_mb and f"{peak_mb:,.0f} MB",
        jobs and "CPU µs: " + ", ".join(f"{job} {spent:,.0f}" for job, spent in jobs.items()),
    )
    return "; ".join(str(note) for note in notes if note)


def rate(
    name: str, runs: Sequence[Run], baseline: Figure | None = None, at_least: float | None = None, workers: int = 0
) -> Figure:
    """Calls a second. With a goal, it is a headline."""
    notes, failed = describe(runs, workers), failures(runs)
    return Figure(name, rates(runs), "/s", baseline, at_least, notes=notes, failed=failed, is_headline=bool(at_least))


def _cpu_since(before: Mapping[int, float], pid: int) -> float:
    return max(0, (cpu_seconds(pid) or 0) - before.get(pid, 0))
