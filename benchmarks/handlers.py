"""Handlers with no setting, under more connections than there are cores."""

import os
import time
from collections.abc import Iterator

from benchmarks import cold, installs, nginx
from benchmarks.apps import HOLDS
from benchmarks.figures import Figure
from benchmarks.installs import ONE_WARM_WORKER, Install, Node
from benchmarks.load import measure, measure_in_turn, rate
from benchmarks.parts import Options
from benchmarks.warm import HELLO

SPINS = "def main():\n    return str(sum(number * number for number in range(200_000)))\n"
CLUSTER_SECONDS = 15


def run(install: Install, options: Options) -> Iterator[Figure]:
    return _on_a_node(install, options) if isinstance(install, Node) else _on_a_cluster(install, options)


def _on_a_node(node: Node, options: Options) -> Iterator[Figure]:
    function = node.target_at(node.deploy("hello", HELLO).url, "hello")
    # On a node of its own, so that its memory is not counted.
    with installs.embedded() as other:
        tuned = other.deploy("hello", HELLO, **ONE_WARM_WORKER)
        measure(tuned, 200, 1)
        before = node.memory_at_rest()
        base, usual = measure_in_turn([(tuned, 200), (function, 200)], options.runs, options.seconds)
    yield (baseline := rate("the tuned rate", base))
    yield rate("A handler, 200 connections", usual, baseline, 0.4, node.workers_started())
    added = max(run.peak_mb for run in usual) - before
    yield Figure("Memory that 200 connections add", [added], "MB", at_most=100, is_headline=True)
    (crowd,) = measure_in_turn([(function, 2000)], options.runs, 2 * options.seconds)
    yield rate("A handler, 2,000 connections", crowd, rate("200", usual), HOLDS, node.workers_started()).tenfold()
    added = max(run.peak_mb for run in crowd) - before
    yield Figure("Memory that 2,000 connections add", [added], "MB", at_most=1000).tenfold()


def _on_a_cluster(install: Install, options: Options) -> Iterator[Figure]:
    """One long run from one worker, so that it has all the starts in it. nginx runs before and after."""
    function = install.target_at(install.deploy("hello", HELLO).url, "hello")
    time.sleep(cold.REFILL_SECONDS)  # the deploy's own pods would slow both
    with nginx.baseline(install.folder) as proxy:
        base = [measure(proxy, 50, options.seconds)]
        usual = [measure(function, 50, CLUSTER_SECONDS)]
        workers = install.workers_started()
        base.append(measure(proxy, 50, options.seconds))
        crowd = [measure(function, 500, CLUSTER_SECONDS)]
        base.append(measure(proxy, 50, options.seconds))
    yield (baseline := rate("nginx", base))
    yield rate(f"A handler, 50 connections for {CLUSTER_SECONDS} s", usual, baseline, 0.16, workers)
    yield rate("A handler, 500 connections", crowd, rate("50", usual), HOLDS, install.workers_started()).tenfold()


def spin(node: Node, options: Options) -> Iterator[Figure]:
    """More workers than cores would add nothing but memory."""
    function, cores = node.target_at(node.deploy("spins", SPINS).url, "spins"), os.cpu_count() or 1
    with installs.embedded() as other:
        single, connections = other.deploy("spins", SPINS, concurrency=1), 25 * cores
        base, usual = measure_in_turn([(single, connections), (function, connections)], options.runs, options.seconds)
    yield (baseline := rate("one worker", base))
    yield rate(f"A CPU-bound handler, {connections} connections", usual, baseline, 0.8 * cores)
    workers = [node.workers_started()]
    yield Figure("Its workers", workers, "", at_most=cores + 1, notes=f"on {cores} cores", is_headline=True)
