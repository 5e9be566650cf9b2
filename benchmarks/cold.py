"""The first call to functions that have no worker, from a warm pool."""

import time

from benchmarks.node import Node
from benchmarks.processes import BenchmarkError

# It tells when it was imported, which proves that a call was cold: a deploy leaves its trial worker warm.
SOURCE = "import time\nLOADED = repr(time.time())\n\ndef main():\n    return LOADED\n"
IDLE_SECONDS = 1
TRIES = 4


def cold_starts_ms(node: Node, functions: int, pause: float) -> list[float]:
    names = [f"cold-{number}" for number in range(functions)]
    for name in names:
        node.deploy(name, SOURCE, "--idletimeout", str(IDLE_SECONDS))
    return [_cold_start_ms(node, name, pause) for name in names]


def _cold_start_ms(node: Node, name: str, pause: float) -> float:
    for attempt in range(TRIES):
        time.sleep(pause + attempt * 5)  # The pool refills, and an idle worker is reaped.
        sent_at, began = time.time(), time.perf_counter()
        status, body = node.get(f"/{name}")
        elapsed = time.perf_counter() - began
        if status != 200:
            raise BenchmarkError(f"a cold call to /{name} got {status}: {body!r}")
        if float(body) >= sent_at:
            return elapsed * 1000
    raise BenchmarkError(f"{name} kept its worker, although its idle timeout is {IDLE_SECONDS} s")
