"""The scaling policy in virtual time, beside an oracle and beside a worker for each call."""

from collections.abc import Iterator

from benchmarks.figures import Figure, number
from benchmarks.installs import Install
from benchmarks.parts import Options
from tests.executor.simulator import TRACES, a_worker_for_each_call, by_need, oracle, trace


def run(_: Install, options: Options) -> Iterator[Figure]:
    for name in TRACES:
        traces = [trace(name, seed) for seed in range(options.runs)]
        ours, best, simple = ([policy(each) for each in traces] for policy in (by_need, oracle, a_worker_for_each_call))
        for what, unit, scale in (("waiting", "ms", 1000), ("worker_seconds", "", 1)):
            mine, *others = ([getattr(each, what) * scale for each in outcomes] for outcomes in (ours, best, simple))
            medians = [number(round(Figure(name, samples, unit).median, 1)) for samples in others]
            notes = "oracle {}; a worker for each call {}".format(*medians)
            yield Figure(f"{name.capitalize()}: {what.replace('_', '-')}", mine, unit, notes=notes)
