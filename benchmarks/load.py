"""Load from wrk."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

from benchmarks.processes import BenchmarkError, cpu_seconds

REPORT = Path(__file__).with_name("report.lua")


@dataclass(frozen=True)
class Target:
    url: str
    proxy_pid: int


@dataclass(frozen=True)
class Run:
    per_second: float
    p99_ms: float
    failed: int
    proxy_cpu_us: float | None
    """For each request. Unlike the rate, this changes little when the machine is busy."""


def measure(target: Target, connections: int, seconds: int) -> Run:
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=10s", f"--script={REPORT}", target.url]
    before = cpu_seconds(target.proxy_pid)
    result = subprocess.run(command, capture_output=True, text=True)
    after = cpu_seconds(target.proxy_pid)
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
        proxy_cpu_us=None if before is None or after is None else (after - before) / report["requests"] * 1e6,
    )
