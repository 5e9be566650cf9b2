"""A router pod of two processes, beside one of one. It can gain only where cores are idle."""

from collections.abc import Iterator

from benchmarks.cluster import OnCluster, containers
from benchmarks.figures import Figure
from benchmarks.installs import ONE_WARM_WORKER
from benchmarks.load import Target, describe, measure_in_turn, rates
from benchmarks.parts import Options
from benchmarks.processes import resident_mb
from benchmarks.warm import HELLO
from fissile.settings.router import PUBLIC_PORT
from tests.cluster.routers import spare_router


def run(install: OnCluster, options: Options) -> Iterator[Figure]:
    worker = install.deploy("cores", HELLO, **ONE_WARM_WORKER).processes
    with spare_router(install.installed, "one") as one, spare_router(install.installed, "two", processes=2) as two:
        targets = [
            Target(
                f"http://{pod['status']['podIP']}:{PUBLIC_PORT}/cores",
                {**worker, "router": [pid for pids in containers(pod).values() for pid in pids]},
            )
            for pod in (one, two)
        ]
        runs = measure_in_turn([(target, 20) for target in targets], options.runs, options.seconds)
        notes = [
            f"{describe(each)}; {resident_mb(target.processes['router']):.0f} MB resident"
            for each, target in zip(runs, targets, strict=True)
        ]
    yield (single := Figure("1 process", rates(runs[0]), "/s", notes=notes[0]))
    yield Figure("2 processes", rates(runs[1]), "/s", single, notes=notes[1])
