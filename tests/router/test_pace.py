import pytest

from fissile.base.cpu import runnable_seconds
from fissile.protocol.capacity import Pace
from fissile.services.router.balancing.pace import PaceMeter


@pytest.mark.parametrize(
    ("situation", "readings", "expected"),
    [
        ("two workers end 100 calls", [(1, 2, 100, 0.05)], Pace(call_seconds=0.02, router_load=0.05)),
        ("none ends", [(1, 2, 0, 0), (3, 2, 0, 0)], Pace(call_seconds=3, stalled_seconds=3)),
        ("one ends after a stall", [(1, 2, 0, 0), (2, 2, 1, 0)], Pace(call_seconds=4)),
        ("the router is busy with other work", [(1, 1, 10, 1)], Pace(call_seconds=0.1, router_load=0.01)),
        ("only since the last reading", [(1, 1, 5000, 1), (2, 1, 5001, 1)], Pace(call_seconds=1)),
    ],
)
def test_pace(situation, readings, expected):
    meter = PaceMeter(0, 0, 0)
    assert [meter.read(*each) for each in readings][-1] == expected


def test_the_time_with_a_queue_is_counted_once():
    meter = PaceMeter(0, 0, 0)
    for now, is_queued in [(1, True), (2, False), (4, True)]:
        meter.set_queued(is_queued, now)
    assert [meter.read(now, 1, now, 0).queued_seconds for now in (6, 7)] == [3, 1]


def test_work_counts_as_runnable():
    before = runnable_seconds()
    sum(range(100_000))
    assert runnable_seconds() > before
