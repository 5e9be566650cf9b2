"""The scaling policy against seeded traces. `make bench ARGS=simulated` prints the figures."""

import pytest

from tests.executor.simulator import TRACES, a_worker_for_each_call, by_need, oracle, trace

# The seconds that a call may wait beyond the oracle's, the most workers, and the most of the worker-seconds that a
# worker for each call takes.
BOUNDS = {
    "steady": (0.002, 20, 0.6),
    "bursts of short calls": (0.02, 2, 0.03),
    "a burst that waits": (0.4, 100, 0.3),
    "a burst that computes": (0.05, 2, 0.02),
    "mixed durations": (0.002, 20, 0.6),
    "a slow start": (0.6, 4, 0.2),
    "a slow start under steady load": (1, 16, 0.05),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", TRACES)
def test_calls_wait_little_longer_than_with_an_oracle_on_few_workers(name, seed):
    calls, (waiting, workers, share) = trace(name, seed), BOUNDS[name]
    ours, best = by_need(calls), oracle(calls)
    assert ours.waiting <= best.waiting + waiting
    assert ours.most_workers <= workers
    assert best.worker_seconds < ours.worker_seconds
    if seed == 0:  # a start for each call is slow to simulate
        assert ours.worker_seconds <= share * a_worker_for_each_call(calls).worker_seconds


@pytest.mark.parametrize("name", ["steady", "a burst that waits", "mixed durations"])
def test_workers_that_start_quickly_leave_once_the_load_has(name):
    outcome = by_need(trace(name, 0))
    assert outcome.most_workers > 5
    assert outcome.last_workers == 1
