"""Load from wrk."""

import json
import statistics
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.processes import BenchmarkError, cpu_seconds

REPORT = Path(__file__).with_name("report.lua")


@dataclass(frozen=True)
class Target:
    url: str
    processes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """Whose CPU time to count, by their job."""
    routes: int = 0
    """If not 0, the calls go to `/r0/ID`, `/r1/ID` and so on."""


@dataclass(frozen=True)
class Run:
    per_second: float
    p99_ms: float
    failed: int
    cpu_us: dict[str, float]
    """For each request, by job. Unlike the rate, this changes little when the machine is busy."""


def measure(target: Target, connections: int, seconds: int) -> Run:
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s", f"--script={REPORT}", target.url]
    before = _cpu_seconds(target)
    result = subprocess.run([*command, str(target.routes)], capture_output=True, text=True)
    after = _cpu_seconds(target)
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
        cpu_us={job: (after[job] - before[job]) / report["requests"] * 1e6 for job in after if after[job]},
    )


def measure_in_turn(loads: Sequence[tuple[Target, int]], runs: int, seconds: int) -> list[list[Run]]:
    """The runs of each target and count of connections. They take turns, so a change of speed falls on all."""
    rounds = [[measure(target, connections, seconds) for target, connections in loads] for _ in range(runs)]
    return [list(each) for each in zip(*rounds, strict=True)]


def rates(runs: Sequence[Run]) -> list[float]:
    return [round(run.per_second) for run in runs]


def describe(runs: Sequence[Run]) -> str:
    """For a figure's notes."""
    cpu = ", ".join(f"{job} {statistics.median(run.cpu_us[job] for run in runs):.0f}" for job in runs[0].cpu_us)
    p99, failed = statistics.median(run.p99_ms for run in runs), sum(run.failed for run in runs)
    return f"p99 {p99:.3g} ms; {failed} failed" + (f"; CPU µs: {cpu}" if cpu else "")


def _cpu_seconds(target: Target) -> dict[str, float]:
    return {job: sum(cpu_seconds(pid) or 0 for pid in pids) for job, pids in target.processes.items()}
