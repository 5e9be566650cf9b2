"""How long the CLI takes to start, and a saved edit to answer."""

import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.installs import PATIENCE_SECONDS, Install
from benchmarks.parts import Options
from benchmarks.processes import BenchmarkError

STARTS_PER_RUN = 7
EDITS_PER_RUN = 2
FISSILE = str(Path(sys.executable).with_name("fissile"))


def run(install: Install, options: Options) -> Iterator[Figure]:
    bare, overview, listing = _starts(install, STARTS_PER_RUN * options.runs)
    baseline = Figure("`python -c pass`", bare, "ms")
    yield Figure("`fissile --help`", overview, "ms", baseline, at_most=3)
    yield Figure("`fissile fn list`", listing, "ms", baseline)
    edits = _edits(install, EDITS_PER_RUN * options.runs)
    yield Figure("From a save under `dev` to its response", edits, "s", at_most=1)


def _starts(install: Install, count: int) -> list[list[float]]:
    """The commands take turns, so that a change in the machine's speed falls on all. The first turn writes bytecode."""
    commands = [sys.executable, "-c", "pass"], [FISSILE, "--help"], [FISSILE, "fn", "list"]
    variables = {name: value for name, value in install.variables.items() if name != "PYTHONDONTWRITEBYTECODE"}
    times: list[list[float]] = [[] for _ in commands]
    for _ in range(count + 1):
        for command, taken in zip(commands, times, strict=True):
            started = time.perf_counter()
            subprocess.run(command, env=variables, stdout=subprocess.DEVNULL, check=True)
            taken.append((time.perf_counter() - started) * 1000)
    return [taken[1:] for taken in times]


def _edits(install: Install, count: int) -> list[float]:
    def save_and_wait(text: str) -> float:
        started = time.perf_counter()
        code.write_text(f"def main():\n    return {text!r}\n")
        while install.get("/edited")[1] != text.encode():
            if time.perf_counter() - started > PATIENCE_SECONDS:
                raise BenchmarkError("`fissile dev` did not deploy the edit")
            time.sleep(0.01)
        return time.perf_counter() - started

    code = install.folder / "edited.py"
    code.write_text("def main(): ...")
    with subprocess.Popen([FISSILE, "dev", "-v0", code], env=install.variables) as dev:
        try:
            times = []
            for number in range(count + 1):
                times.append(save_and_wait(f"edit {number}"))
                time.sleep(1)  # as a person would, which lets the pool refill
            return times[1:]
        finally:
            dev.terminate()
