"""Runs every benchmark once and prints the tables, as Markdown."""

import argparse
import contextlib
import os
import platform
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import nginx, queues
from benchmarks.cold import cold_starts_ms
from benchmarks.load import Run, Target, measure
from benchmarks.node import Node, embedded
from benchmarks.processes import BenchmarkError, program
from fissile.environments.catalog import BUILTINS
from fissile.environments.conformance.server import Server

HELLO = "def main():\n    return 'hello'\n"
SLOTS = 500
YARDSTICK = "nginx to nginx (the yardstick)"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--runs", type=int, default=3, help="of each warm measurement; the median is shown")
    parser.add_argument("--seconds", type=int, default=5, help="of each run")
    parser.add_argument("--connections", type=int, nargs="+", default=[20, 1, 500], help="one table row for each")
    parser.add_argument("--cold", type=int, default=9, help="functions to cold-start; 0 for none")
    parser.add_argument("--pause", type=float, default=3, help="seconds before each cold start")
    parser.add_argument("--messages", type=int, default=10_000, help="in each queue's backlog; 0 for none")
    return parser.parse_args()


@contextlib.contextmanager
def warm_targets(node: Node) -> Iterator[dict[str, Target]]:
    router = node.deploy("warm", HELLO, "--requestsperpod", str(SLOTS), "--concurrency", "1", "--idletimeout", "3600")
    with Server(BUILTINS["python"].server_command()) as function, nginx.answering(node.folder) as backend:
        function.load(node.folder / "warm.py", slots=SLOTS)
        with (
            nginx.proxying(node.folder, backend.url.removeprefix("http://")) as yardstick,
            nginx.proxying(node.folder, f"unix:{function.calls}") as beside,
        ):
            yield {YARDSTICK: yardstick, "nginx to the function": beside, "Fissile to the function": router}


def measure_in_turn(targets: dict[str, Target], connections: int, runs: int, seconds: int) -> dict[str, list[Run]]:
    """The targets take turns, so that a change in the machine's speed falls on all of them."""
    for target in targets.values():
        measure(target, connections, 1)
    rounds = [{name: measure(target, connections, seconds) for name, target in targets.items()} for _ in range(runs)]
    return {name: [results[name] for results in rounds] for name in targets}


def warm_row(name: str, connections: int, runs: Sequence[Run], yardstick: Sequence[Run]) -> list[object]:
    rate, rates = statistics.median(run.per_second for run in runs), [run.per_second for run in runs]
    cpu = [run.proxy_cpu_us for run in runs if run.proxy_cpu_us is not None]
    return [
        connections,
        name,
        f"{rate:,.0f} ({min(rates):,.0f} to {max(rates):,.0f})",
        f"{rate / statistics.median(run.per_second for run in yardstick):.2f}",
        f"{statistics.median(run.p99_ms for run in runs):.2f} ms",
        f"{statistics.median(cpu):.0f} µs" if cpu else "unknown",
        sum(run.failed for run in runs),
    ]


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    print()
    for row in cells:
        print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|", flush=True)


def run(options: argparse.Namespace) -> None:
    for needed in ("nginx", "wrk"):
        program(needed)
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}, "
        f"load average {os.getloadavg()[0]:.1f} at the start"
    )
    with tempfile.TemporaryDirectory(prefix="fissile-bench-") as folder, embedded(Path(folder)) as node:
        starts = [["`fissile start` to ready, one run", f"{node.start_seconds:.2f} s"]]
        if options.cold:
            cold = cold_starts_ms(node, options.cold, options.pause)
            spread = f"{statistics.median(cold):.1f} ms ({min(cold):.1f} to {max(cold):.1f})"
            starts.append([f"Cold start from the pool, median of {len(cold)}", spread])
        print_table(["Start", "Time"], starts)
        rows = []
        with warm_targets(node) as targets:
            for connections in options.connections:
                results = measure_in_turn(targets, connections, options.runs, options.seconds)
                rows += [warm_row(name, connections, runs, results[YARDSTICK]) for name, runs in results.items()]
        print_table(["Connections", "Path", "Requests/s", "Of the yardstick", "p99", "Proxy's CPU", "Failed"], rows)
        if options.messages:
            print_table(queues.HEADER, queues.rows(node, options.messages, options.runs, options.seconds))


if __name__ == "__main__":
    try:
        run(parse_options())
    except BenchmarkError as error:
        sys.exit(str(error))
