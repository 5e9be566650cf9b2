"""How measurements are taken in, and how many workers follow from them."""

import math
from dataclasses import replace

import pytest
from msgspec import structs

from fissile.protocol.capacity import Pace
from fissile.services.executor.scaling import need, sizing
from fissile.services.executor.scaling.actions import Resize, StartWorker, WakeAt
from fissile.services.executor.scaling.measurements import SCALE_IN_SECONDS, Measurements
from fissile.services.executor.scaling.policy import FURTHER_IDLE_SECONDS, decide, idle_timeout
from fissile.services.executor.scaling.starter import Start
from tests.executor.samples import function, plan, report
from tests.executor.test_policy import NOW, instances, state

HANDLER, APP = plan(function()), plan(function(style="app"))
NEWDEPLOY = {"ExecutorType": "newdeploy", "MinScale": 1, "MaxScale": 3}


def measured(cores_each, *, workers=1, seconds=2.0, cores=2, start=0.01, pace=None, run_queue=1, is_full=True):
    """After `seconds` in which each worker asked for `cores_each`, or for what cannot be seen."""
    result, steps = Measurements(), max(round(seconds / 0.02), 1)
    result.record_start(start, is_first=True)
    if pace:
        result.record_pace(pace, workers, NOW)
    for step in range(steps + 1):
        usage = {"cores": cores, "machine_runnable": run_queue}
        if cores_each is not None:
            usage["runnable_seconds"] = cores_each * step * seconds / steps
        sample = {str(number): usage for number in range(min(workers, 4))}
        result.record_usage(sample, NOW - seconds + step * seconds / steps, busy=workers, starts=0, is_full=is_full)
    return result


def queued(calls, workers, cores_each, *, of=HANDLER, machines=1, call=1.0, stood=0, stalled=0, router=0, **more):
    pace = Pace(call_seconds=call, queued_seconds=stood, stalled_seconds=stalled, router_load=router)
    names = [str(number) for number in range(workers)]
    demand = structs.replace(report(calls, workers * of.spec.function.slots, names), pace=pace)
    seen = measured(cores_each, workers=workers, pace=pace, **more)
    return state(of, running=instances(of, names), demand=[demand], measured=seen, machines=machines)


def overlapping(workers, cores_each, *, of=APP, calls=50, router=0, **more):
    seen = measured(cores_each, workers=workers, pace=Pace(call_seconds=0.01, router_load=router), **more)
    return state(of, running=instances(of, "abcdefgh"[:workers]), overlapping=calls, measured=seen)


def with_workers(count, snapshot):
    return structs.replace(snapshot, serving=instances(HANDLER, map(str, range(count))))


LIMITED = plan(function(resources={"limits": {"cpu": "250m"}}))
WORKERS = {
    "calls that sleep": (queued(99, 1, 0.001), 100),
    "but not on one glimpse of them": (queued(99, 1, 0, seconds=0.02), 4),
    "nor on workers that had no call": (queued(99, 1, 0, is_full=False), 2),
    "calls that compute": (queued(99, 1, 1), 2),
    "on a large machine": (queued(99, 1, 1, cores=20), 17),
    "on several machines": (queued(99, 1, 1, machines=5), 9),
    "with a quarter of a core each": (queued(99, 1, 1, of=LIMITED), 7),
    "calls that compute a tenth of the time": (queued(99, 1, 0.101), 17),
    "a worker that fills the machine alone": (queued(99, 1, 2), 1),
    "nothing has ended for two seconds": (queued(99, 2, 1, stalled=2), 3),
    "or for a minute": (queued(99, 2, 1, stalled=60), 4),
    "a queue that is gone before a start would end": (queued(99, 1, 0.3, call=0.0003), 1),
    "but which is always refilled": (queued(99, 1, 0.3, call=0.0003, stood=0.06), 2),
    "a slow start": (queued(19, 1, 0, call=0.1, start=3), 1),
    "a slow start, and a long queue": (queued(89, 1, 0, call=0.1, start=3), 3),
    "the router is full": (queued(99, 2, 0.1, call=0.001, stood=1, router=0.9), 2),
    "the router is half full": (queued(99, 2, 0.1, call=0.001, stood=1, router=0.5), 3),
    "a full router takes turns with a lone worker": (queued(99, 1, 0.1, call=0.001, stood=1, router=0.9), 2),
    "workers that its report did not know": (with_workers(3, queued(99, 2, 0.1, call=0.001, stood=1, router=0.5)), 3),
    "an image whose use of the cores cannot be seen": (queued(99, 1, None, run_queue=2), 100),
    "until its workers fill the run queue": (queued(99, 8, None, run_queue=9), 8),
    "concurrency is a bound": (queued(99, 1, 0, of=plan(function(concurrency=7))), 7),
    "a full app that waits": (queued(100, 1, 0.01, of=APP), 3),
    "a full app that computes": (queued(1000, 1, 1, of=APP), 2),
    "an app that has room, and half a core": (overlapping(1, 0.5), 1),
    "an app that has room, and a full core": (overlapping(1, 1), 2),
    "for a moment only": (overlapping(1, 1, seconds=0.5), 1),
    "behind a full router": (overlapping(1, 1, router=0.9), 1),
    "an app on all the cores": (overlapping(2, 1), 2),
    "an app on four of many": (overlapping(4, 1, cores=64, seconds=5), 6),
    "but no more workers than calls": (overlapping(4, 1, cores=64, calls=5), 5),
    "a handler's slots fill first": (overlapping(1, 1, of=plan(function(requestsPerPod=80))), 0),
}


@pytest.mark.parametrize(("snapshot", "expected"), WORKERS.values(), ids=WORKERS)
def test_pool_workers(snapshot, expected):
    assert sizing.pool_workers(snapshot, snapshot.assignment.serving, NOW) == expected


def test_an_apps_workers_share_its_calls_until_its_peak_is_some_time_past():
    snapshot = overlapping(2, 0.6)
    assert [sizing.sharing_workers(snapshot, APP, NOW + later) for later in (0, 30, SCALE_IN_SECONDS)] == [2, 2, 0]
    assert sizing.sharing_workers(snapshot, HANDLER, NOW) == 0


@pytest.mark.parametrize(
    ("snapshot", "expected"),
    [
        (queued(9, 2, 1), True),
        (queued(9, 1, 1), False),
        (queued(9, 2, 0), False),
        (queued(9, 2, None), False),
        (structs.replace(queued(9, 2, 1), measured=Measurements()), False),
        (overlapping(2, 1), True),
        (overlapping(2, 0.5), False),
    ],
)
def test_is_at_core_limit(snapshot, expected):
    assert sizing.is_at_core_limit(snapshot, snapshot.assignment.serving, NOW) == expected


@pytest.mark.parametrize(
    ("situation", "run_queue", "starts", "machines", "expected"),
    [
        ("a busy machine", 9, 4, 1, 4),
        ("starts that wait more than they compute", 1, 4, 1, 7),
        ("several machines", 9, 0, 3, 12),
        ("the bound", 0, 40, 1, need.MOST_STARTS),
    ],
)
def test_starts_at_once(situation, run_queue, starts, machines, expected):
    assert need.starts_at_once(Measurements(machine_runnable=run_queue, starts_then=starts), machines) == expected


def test_a_burst_starts_a_few_at_a_time_and_a_busy_machine_calls_none_off():
    snapshot = queued(99, 1, 0, run_queue=50)
    assert decide(snapshot, NOW).count(StartWorker(HANDLER)) == 4
    waiting = structs.replace(snapshot, starts=[Start(HANDLER) for _ in range(9)])
    assert [type(each) for each in decide(waiting, NOW)] == [WakeAt]


def test_a_new_spell_of_load_is_not_judged_by_the_last():
    seen = measured(0)
    seen.end_sampling()
    usage = {"cores": 2, "machine_runnable": 1, "runnable_seconds": 0}
    seen.record_usage({"0": usage}, NOW + 10, busy=1, starts=0, is_full=True)
    assert (seen.worker_cores, seen.has_sampled) == (1, False)


def test_one_slow_start_barely_counts_and_a_quick_one_counts_at_once():
    seen = measured(0, start=1)
    seen.record_start(10, is_first=False)
    assert seen.start_seconds == 1.25
    seen.record_start(0.1, is_first=False)
    assert seen.start_seconds == 0.1


@pytest.mark.parametrize(
    ("spec", "start", "expected"),
    [({}, 0.01, FURTHER_IDLE_SECONDS), ({}, 3, 60), ({}, 30, 120), ({"idletimeout": 120}, 0.01, 120)],
)
def test_further_workers_leave_sooner_unless_a_timeout_is_set(spec, start, expected):
    of = plan(function(**spec))
    snapshot = state(of, running=instances(of, "ab"), measured=measured(0, start=start))
    assert [idle_timeout(snapshot, each) for each in snapshot.serving] == [120, expected]


@pytest.mark.parametrize(
    ("situation", "is_local", "workers", "cores_each", "more", "later", "size"),
    [
        ("a quiet function", True, 1, 0.2, {}, 0, 1),
        ("a full core", True, 1, 1, {}, 0, 2),
        ("MaxScale", True, 3, 1, {}, 0, 3),
        ("a lower target", True, 1, 0.5, {"TargetCPUPercent": 20}, 0, 3),
        ("the load has just passed", True, 1, 1, {}, SCALE_IN_SECONDS - 1, 2),
        ("it passed some time ago", True, 1, 1, {}, SCALE_IN_SECONDS, 1),
        ("a cluster has an autoscaler", False, 1, 1, {}, 0, 1),
    ],
)
def test_a_deployment_on_a_node_follows_its_cores(situation, is_local, workers, cores_each, more, later, size):
    of = plan(function(strategy=NEWDEPLOY | more), inline=is_local)
    decided = decide(structs.replace(overlapping(workers, cores_each, of=of, cores=8), groups=None), NOW + later)
    assert Resize((replace(of.deployment, size=size),)) in decided
    wake = min((each.when for each in decided if isinstance(each, WakeAt)), default=math.inf)
    assert (wake < NOW + SCALE_IN_SECONDS + 5) == (size > 1)
