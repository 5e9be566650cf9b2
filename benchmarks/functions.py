"""Many functions with no setting, deployed one after another on one node."""

import time
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.installs import Node
from benchmarks.parts import Options
from benchmarks.processes import PeakMemory, family

SIZES = 30, 300, 1000
GOAL_MB = 3000
SPREAD = 1.5  # of the time for each function, between few and many


def run(node: Node, options: Options) -> Iterator[Figure]:
    made, seconds, few = 0, 0.0, None
    with PeakMemory(lambda: family(node.pid)) as peak:
        for size in SIZES:
            began = time.perf_counter()
            for number in range(made, size):
                name = f"function-{number}"
                node.create([*node.function(name, f"def main():\n    return {name!r}\n"), node.route(name, name)])
                node.wait_for(f"/{name}", pause=0.01)
            made, seconds = size, seconds + time.perf_counter() - began
            # The oldest first, as those have had to make room.
            names = [f"function-{number}" for number in range(size)]
            failed = sum(node.get(f"/{name}") != (200, name.encode()) for name in names)
            peak.sample()
            notes = f"{failed} failed; {node.workers_started()} workers started"
            name, is_many = f"{size:,} functions deployed in a row", few is not None
            yield Figure(name, [peak.mb], "MB", at_most=GOAL_MB, notes=notes, is_headline=is_many, failed=failed)
            name, each = f"Time for each of {size:,}", [seconds / size * 1000]
            yield Figure(name, each, "ms", few, at_most=SPREAD).tenfold() if few else Figure(name, each, "ms")
            few = few or Figure(str(size), each, "ms")
