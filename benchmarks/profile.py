"""Where a warm call's CPU time goes, in each process that it passes through. It needs Linux's `perf`, and root."""

import subprocess
from collections import Counter
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.installs import ONE_WARM_WORKER, Install
from benchmarks.load import measure
from benchmarks.parts import Options
from benchmarks.processes import BenchmarkError, program
from benchmarks.warm import HELLO

# By a word in the name of the file that holds the code. The extensions' names also have "python" in them.
PLACES = {"kernel": "kernel", "uvloop": "uvloop", "httptools": "llhttp", "libc": "libc", "python": "interpreter"}


def run(install: Install, options: Options) -> Iterator[Figure]:
    function, samples = install.deploy("profiled", HELLO, **ONE_WARM_WORKER), install.folder / "perf.data"
    jobs = {pid: job for job, pids in function.processes.items() for pid in pids}
    measure(function, 20, 1)
    cpu_us = measure(function, 20, options.seconds).cpu_us
    load = ["wrk", "-t1", "-c20", f"-d{options.seconds}s", function.url]
    _perf("record", "-N", "-e", "cpu-clock", "-F", "2000", "-o", samples, "-p", ",".join(map(str, jobs)), "--", *load)
    found = {job: Counter[str]() for job in cpu_us}
    for line in _perf("script", "-i", samples, "-F", "pid,ip,dso").splitlines():
        pid, _, file = line.split(maxsplit=2)
        found[jobs[int(pid)]][next((place for word, place in PLACES.items() if word in file), "other")] += 1
    for job, counts in found.items():
        shares = ", ".join(f"{place} {count / counts.total():.0%}" for place, count in counts.most_common(4))
        yield Figure(job, [cpu_us[job]], "µs", notes=shares)


def _perf(*arguments: object) -> str:
    done = subprocess.run([program("perf", "linux-perf"), *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"perf failed: {done.stderr}")
    return done.stdout
