"""Calls to one warm worker, beside the baseline: nginx proxying to nginx."""

from collections.abc import Iterator

from benchmarks import nginx
from benchmarks.figures import Figure
from benchmarks.installs import ONE_WARM_WORKER, Install
from benchmarks.load import describe, measure, measure_in_turn, rate, rates
from benchmarks.parts import Options

HELLO = "def main():\n    return 'hello'\n"
SHARE_OF_BASELINE = {"embedded": 0.45, "cluster": 0.48}
# Fission's figures on a cluster, over the baseline of the same runs (26,900 a second), and then the aim.
ALONE_SHARE = round(1.5 * 1_900 / 26_900, 3)
P99_MS = 16 / 2


def run(install: Install, options: Options) -> Iterator[Figure]:
    function, on_cluster = install.deploy("warm", HELLO, **ONE_WARM_WORKER), install.target == "cluster"
    with nginx.baseline(install.folder) as proxy:
        measure(function, 500, 1)  # opens the connections behind the router
        loads = [(proxy, 20), (function, 20), (function, 1), (function, 500), (proxy, 500)]
        base, usual, alone, crowd, base_crowd = measure_in_turn(loads, options.runs, options.seconds)
    yield (baseline := rate("nginx", base))
    goal = SHARE_OF_BASELINE.get(install.target)
    yield rate("Warm, 20 connections", usual, baseline, goal)
    yield Figure("p99 at 20", [run.p99_ms for run in usual], "ms", at_most=P99_MS if on_cluster else None)
    goal = ALONE_SHARE if on_cluster else None
    yield Figure("1 connection", rates(alone), "/s", baseline, at_least=goal, notes=describe(alone))
    yield Figure("500 connections", rates(crowd), "/s", rate("20", usual), at_least=0.8, notes=describe(crowd))
    yield Figure("nginx at 500", rates(base_crowd), "/s", baseline, notes=describe(base_crowd))
    yield Figure("Failed calls", [sum(run.failed for run in (*usual, *alone, *crowd))], "", at_most=0)
