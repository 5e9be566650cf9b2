import pytest

from fissile.protocol.capacity import DEMAND_SECONDS, Demand
from fissile.services.executor.scaling.need import for_calls
from fissile.services.executor.scaling.policy import used_up
from fissile.services.executor.scaling.scaler import DemandTracker
from tests.executor.samples import report


@pytest.mark.parametrize(
    ("situation", "reports", "serving", "slots", "wanted"),
    [
        ("no calls", [], "x", 1, 0),
        ("a cold burst", [report(7)], "", 3, 3),
        ("a cold burst over two routers", [report(4), report(2, router="b")], "", 3, 2),
        ("the same burst after its first worker", [report(4, running=3, known="x")], "x", 3, 3),
        ("one router has not yet heard of the worker", [report(3), report(3, known="x", router="b")], "x", 3, 2),
        ("a silent router fills the only worker", [report(1, known="x")], "x", 1, 2),
        ("calls on workers that are leaving", [report(1, running=5, known="vwxyz")], "", 1, 1),
        ("unlimited slots", [report(100)], "", 0, 1),
    ],
)
def test_workers_for_every_call_at_once(situation, reports, serving, slots, wanted):
    assert for_calls(reports, set(serving), slots) == wanted


def test_a_report_replaces_the_earlier_one_unless_it_was_overtaken():
    tracker = DemandTracker()
    tracker.record(report(5, sequence=2), now=0)
    tracker.record(report(9, sequence=1), now=0)
    assert [each.waiting for each in tracker.current(0)] == [5]
    tracker.record(report(0, sequence=3), now=0)
    assert tracker.current(0) == []


def test_the_demand_of_a_dead_router_expires():
    tracker = DemandTracker()
    tracker.record(report(5), now=0)
    tracker.record(report(2, router="b"), now=1)
    assert [each.router for each in tracker.current(DEMAND_SECONDS + 0.5)] == ["b"]


@pytest.mark.parametrize(
    ("situation", "steps", "expected"),
    [
        ("the worker has not been called yet", [report(1), "x"], 0),
        ("it took the call", [report(1), "x", ""], 1),
        ("two of three took theirs", [report(3), "x", "xy", "yz", "z"], 2),
        ("the report knew that it was full", [report(1, known="x"), "x", ""], 0),
        ("a newer report still has a call waiting", [report(1), "x", "", report(1, sequence=2), ""], 0),
        ("another router had the worker", [report(1), "x", "", report(0, router="b"), ""], 0),
        ("an overtaken report changes nothing", [report(1, sequence=2), "x", report(1), ""], 1),
        ("no call waited", ["x", ""], 0),
    ],
)
def test_once_only_workers_count_against_a_report_until_the_next_one(situation, steps, expected):
    tracker = DemandTracker()
    for step in steps:
        if isinstance(step, Demand):
            tracker.record(step, now=0)
        else:
            found = used_up(tracker.current(0), set(step), tracker.offered)
            tracker.offered |= set(step)
    assert found == expected
