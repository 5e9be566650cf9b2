"""How long the CLI takes to start, and a saved edit to answer: `python -m benchmarks.commands`."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fissile.testing.node import PATIENCE_SECONDS, Node

RUNS = 21
EDITS = 9
FISSILE = str(Path(sys.executable).with_name("fissile"))


def start_times(variables: dict[str, str]) -> dict[str, float]:
    """The commands take turns, so that a change in the machine's speed falls on all of them."""
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "fissile --help": [FISSILE, "--help"],
        "fissile fn list": [FISSILE, "fn", "list"],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(RUNS):
        for name, command in commands.items():
            started = time.perf_counter()
            subprocess.run(command, env=variables, stdout=subprocess.DEVNULL, check=True)
            times[name].append(time.perf_counter() - started)
    return {name: statistics.median(taken) for name, taken in times.items()}


def edit_times(node: Node, code: Path) -> list[float]:
    def save_and_wait(text: str) -> float:
        started = time.perf_counter()
        code.write_text(f"def main():\n    return {text!r}\n")
        while node.call(f"/{code.stem}").text != text:
            if time.perf_counter() - started > PATIENCE_SECONDS:
                sys.exit("`fissile dev` did not deploy the edit")
            time.sleep(0.01)
        return time.perf_counter() - started

    code.write_text("def main(): ...")
    with subprocess.Popen([FISSILE, "dev", "-v0", code], env=node.variables) as dev:
        try:
            times = []
            for number in range(EDITS + 1):
                times.append(save_and_wait(f"edit {number}"))
                time.sleep(2)  # as a person would, which lets the pool refill
            return times[1:]
        finally:
            dev.terminate()


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Node(Path(folder, "home")) as node:
        cached = {name: value for name, value in node.variables.items() if name != "PYTHONDONTWRITEBYTECODE"}
        starts = start_times(cached)
        edits = edit_times(node, Path(folder, "edited.py"))
    for name, seconds in starts.items():
        print(f"{name}: {seconds * 1000:.0f} ms, {seconds / starts['python -c pass']:.1f} times Python's own start")
    print(f"From a save to its answer: {statistics.median(edits):.2f} s, and {max(edits):.2f} s at most")


if __name__ == "__main__":
    main()
