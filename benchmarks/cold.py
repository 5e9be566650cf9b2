"""The first call to functions that have no worker, from a warm pool."""

import time
from collections.abc import Iterator

from benchmarks import installs
from benchmarks.figures import Figure
from benchmarks.installs import Install
from benchmarks.parts import Options
from benchmarks.processes import PATIENCE_SECONDS, BenchmarkError
from fissile.model.schema.fields import Json

# It tells when it was imported, which proves that a call was cold: a deploy leaves its trial worker warm.
SOURCE = "import time\nLOADED = repr(time.time())\n\ndef main():\n    return LOADED\n"
IDLE_SECONDS = 1
FUNCTIONS = 9
PAUSE_SECONDS = 3
REFILL_SECONDS = 10  # the nine deploys have emptied the pool
GOAL_MS = {"embedded": 10, "cluster": 10}
NODE_STARTS = 5


def run(install: Install, options: Options) -> Iterator[Figure]:
    names = [f"cold-{number}" for number in range(FUNCTIONS)]
    install.create([each for name in names for each in objects(install, name)])
    for name in names:
        install.wait_for(f"/{name}")
    time.sleep(REFILL_SECONDS)
    times = [cold_start_ms(install, name, PAUSE_SECONDS) for name in names]
    yield Figure("Cold start from the pool", times, "ms", at_most=GOAL_MS.get(install.target), is_headline=True)


def start(install: Install, options: Options) -> Iterator[Figure]:
    times = []
    # The node that this part was given has left the bytecode.
    for _ in range(NODE_STARTS):
        with installs.embedded() as node:
            times.append(node.start_seconds)
    yield Figure("`fissile start` to ready", times, "s", at_most=1.5)


def objects(install: Install, name: str) -> list[Json]:
    return [*install.function(name, SOURCE, idletimeout=IDLE_SECONDS), install.route(name, name)]


def cold_start_ms(install: Install, name: str, pause: float) -> float:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        time.sleep(pause)  # The pool refills, and an idle worker is reaped.
        sent_at, began = time.time(), time.perf_counter()
        status, body = install.get(f"/{name}")
        elapsed = time.perf_counter() - began
        if status != 200:
            raise BenchmarkError(f"a cold call to /{name} got {status}: {body!r}")
        if float(body) >= sent_at:
            return elapsed * 1000
        pause += 5
    raise BenchmarkError(f"{name} kept its worker, although its idle timeout is {IDLE_SECONDS} s")
