"""The scaling policy, in virtual time: each snapshot is decided at NOW."""

import random
from dataclasses import replace

import pytest
from msgspec import structs

from fissile.protocol.capacity import DEMAND_SECONDS
from fissile.services.executor.instances import Instance
from fissile.services.executor.rollout import TrialResult
from fissile.services.executor.scaling.actions import (
    CancelStart,
    MarkOffered,
    MarkPreloadable,
    MarkScaledToZero,
    Preload,
    Promote,
    Resize,
    RetireIdle,
    Specialize,
    StartWorker,
    WakeAt,
)
from fissile.services.executor.scaling.base import Assignment
from fissile.services.executor.scaling.measurements import Measurements
from fissile.services.executor.scaling.policy import (
    MAX_SURGE_STARTS,
    SURGE_SECONDS,
    TIMER_SLACK_SECONDS,
    decide,
    idle_timeout,
)
from fissile.services.executor.scaling.snapshot import Backoff, Snapshot
from fissile.services.executor.scaling.starter import Start
from tests.executor.samples import environment, function, plan, report, secret, worker

NOW = 1000.0
IDLE = 60
RECHECK = WakeAt(NOW + DEMAND_SECONDS)


def revision(number=1, values=None, poolsize=3, **spec):
    spec |= {"functionTimeout": number, "idletimeout": IDLE, "secrets": [{"namespace": "team", "name": "secret"}]}
    sources = {("Secret", "secret"): secret(values or {"key": b"old"})}
    return plan(function(**spec), environment(poolsize=poolsize), sources)


def newdeploy(number=1, least=0, most=8):
    return revision(number, strategy={"ExecutorType": "newdeploy", "MinScale": least, "MaxScale": most})


V1, V2, CAPPED, ONCE, NO_POOL = (
    revision(),
    revision(2),
    revision(concurrency=2),
    revision(onceOnly=True),
    revision(poolsize=0),
)
NEW_VALUES, KEY_DELETED = revision(values={"key": b"new"}), revision(values={"other": b"new"})
D1, D2, ALWAYS_ON = newdeploy(), newdeploy(2), newdeploy(least=2)
FLOOR = revision(retainPods=3, strategy={"MinScale": 3})
PENDING = Start(V1)
SLEEPS = Measurements(call_seconds=1, worker_cores=0)
EMPTY = [worker(D1.deployment, name) for name in "xy"]


def instances(of, names="a", *, surge=False, idle=0):
    group = of.pool if surge else of.deployment or of.pool
    return [
        Instance(worker(group, name), of.revision, of.function.uid, of.inputs.digest, since, "serving", idle)
        for since, name in enumerate(names)
    ]


def sized(of, size):
    return (replace(of.deployment, size=size),)


def failed(of):
    return {of.revision: TrialResult(of.inputs.digest, "LoadFailed", "bad")}


def backing_off(of, seconds):
    return {"results": failed(of), "backoffs": {of.identity: Backoff(1, NOW + seconds)}}


def after(seconds):
    return WakeAt(NOW + seconds + TIMER_SLACK_SECONDS)


def state(
    plan, trial=None, running=(), calls=0, *, deferred=False, error="", keep_running=False, provisioned=0, **more
):
    """Unless `more` says otherwise, the plan has loaded before and its group is as it should be."""
    defaults = {"demand": [report(calls)] if calls else [], "groups": ()}
    if plan:
        floor = max(plan.spec.function.strategy.min_scale, 1)
        defaults["groups"] = sized(plan, floor) if plan.deployment else (plan.pool,)
        defaults["results"] = {plan.revision: TrialResult(plan.inputs.digest)}
    assignment = Assignment(plan, trial, deferred, error, keep_running, provisioned)
    return Snapshot(assignment=assignment, serving=running, **defaults | more)


def surging(own, surge, seconds_ago=0, trial=D2, **more):
    running = instances(D1, "abcdefgh"[:own]) + instances(trial, "stuvwxyz"[:surge], surge=True)
    return state(D1, trial, running, last_loaded=NOW - seconds_ago, **more)


DECISIONS = {
    "a settled function": (state(V1, running=instances(V1)), []),
    "a settled function with no worker": (state(V1), []),
    "a settled Deployment": (state(ALWAYS_ON, running=instances(ALWAYS_ON, "ab")), []),
    "the fewest workers of a pool": (state(FLOOR, running=instances(FLOOR)), [StartWorker(FLOOR)] * 2),
    "retainPods alone starts none": (state(revision(retainPods=3)), []),
    "nor does MinScale alone": (state(revision(strategy={"MinScale": 3})), []),
    # Calls.
    "a cold call": (state(V1, calls=1), [StartWorker(V1), RECHECK]),
    "a cold burst": (state(V1, calls=3), [*[StartWorker(V1)] * 2, RECHECK]),
    "a cold burst of calls that are known to sleep": (
        state(V1, calls=3, measured=SLEEPS),
        [*[StartWorker(V1)] * 3, RECHECK],
    ),
    "a burst over the concurrency": (state(CAPPED, calls=9), [*[StartWorker(CAPPED)] * 2, RECHECK]),
    "two routers contend for one worker": (
        state(V1, running=instances(V1), demand=[report(1, 1, "a"), report(1, 0, "a", router="b")], measured=SLEEPS),
        [StartWorker(V1), StartWorker(V1), RECHECK],
    ),
    "starts in progress count": (state(V1, calls=2, starts=[PENDING, Start(V1, worker="a")]), [RECHECK]),
    "the calls have left": (state(V1, starts=[PENDING, Start(V1, worker="a")]), [CancelStart(PENDING)]),
    "a burst on code that has never loaded": (state(V1, calls=5, results={}), [StartWorker(V1), RECHECK]),
    "a call for a blocked function": (state(V1, calls=1, error="no"), [RECHECK]),
    "a onceOnly worker is offered": (
        state(ONCE, running=instances(ONCE), calls=1),
        [MarkOffered(frozenset("a")), RECHECK],
    ),
    "and is not replaced once it took the call": (state(ONCE, calls=1, offered=frozenset("a")), [RECHECK]),
    "provisioned workers start with no call": (state(V1, running=instances(V1), provisioned=3), [StartWorker(V1)] * 2),
    "and their successors load before calls move": (
        state(V1, V2, instances(V1, "abc") + instances(V2, "s"), provisioned=3, last_loaded=NOW),
        [*[StartWorker(V2, trial=True)] * 2, after(SURGE_SECONDS)],
    ),
    # Backoff.
    "a call during a backoff": (state(V1, calls=2, **backing_off(V1, 1)), [after(1)]),
    "a call as the backoff ends": (state(V1, calls=2, **backing_off(V1, 0)), [StartWorker(V1), RECHECK]),
    "a trial during a backoff": (state(V1, V2, **backing_off(V2, 8)), [after(8)]),
    # Trials.
    "a first revision": (state(V1, V1, results={}, groups=None), [StartWorker(V1, trial=True), Resize((V1.pool,))]),
    "a call is the trial of a first revision": (state(V1, V1, calls=1, results={}), [StartWorker(V1), RECHECK]),
    "an update is tried beside the calls": (
        state(V1, V2, calls=1),
        [StartWorker(V1), StartWorker(V2, trial=True), RECHECK],
    ),
    "its trial is loading": (state(V1, V2, starts=[Start(V2, True, "b")]), []),
    "its trial has loaded": (state(V1, V2, instances(V1) + instances(V2, "b")), [Promote(V2)]),
    "a deferred trial with no call": (state(V1, V2, deferred=True), []),
    "a call starts a deferred trial": (state(V1, V2, calls=1, deferred=True), [StartWorker(V2), RECHECK]),
    "but not one that failed": (state(V1, V2, calls=1, deferred=True, results=failed(V2)), [StartWorker(V1), RECHECK]),
    "a Secret has new values": (state(NEW_VALUES, running=instances(V1, "ab")), [StartWorker(NEW_VALUES)]),
    # Groups.
    "a pool of no size with no worker": (state(NO_POOL), [Resize(())]),
    "a pool of no size while a worker runs": (state(NO_POOL, running=instances(NO_POOL)), []),
    "nothing serves any more": (state(None, groups=sized(D1, 1)), [Resize(())]),
    "a missing input may come back": (state(None, groups=sized(D1, 1), keep_running=True), []),
    # Deployments.
    "a first Deployment is its own trial": (state(D1, D1, results={}, groups=None), [Resize(sized(D1, None))]),
    "it has empty workers": (state(D1, calls=1, empty_workers=EMPTY), [*(Specialize(w, D1) for w in EMPTY), RECHECK]),
    "empty workers, and code that has never loaded": (
        state(D1, calls=1, empty_workers=EMPTY, results={}),
        [Specialize(EMPTY[0], D1), RECHECK],
    ),
    "empty workers during a backoff": (state(D1, calls=1, empty_workers=EMPTY, **backing_off(D1, 1)), [after(1)]),
    "one of its workers is idle": (state(D1, running=instances(D1, idle=IDLE) + instances(D1, "b")), []),
    "all are idle": (state(D1, running=instances(D1, "ab", idle=IDLE)), [RetireIdle(), MarkScaledToZero(True)]),
    "all are idle under a MinScale": (state(ALWAYS_ON, running=instances(ALWAYS_ON, "ab", idle=IDLE)), []),
    "all have been retired": (state(D1, scaled_to_zero=True, empty_workers=EMPTY), [Resize(sized(D1, 0))]),
    "a call from zero": (
        state(D1, calls=1, scaled_to_zero=True, groups=sized(D1, 0)),
        [MarkScaledToZero(False), Resize(sized(D1, 1)), RECHECK],
    ),
    "a spare takes the calls until it is up": (state(D1, calls=5, pool_has_spare=True), [StartWorker(D1), RECHECK]),
    # Rolling updates.
    "an update of three workers": (surging(3, 1), [*[StartWorker(D2, trial=True)] * 2, after(SURGE_SECONDS)]),
    "of eight": (surging(8, 1), [*[StartWorker(D2, trial=True)] * MAX_SURGE_STARTS, after(SURGE_SECONDS)]),
    "the surge is complete": (surging(3, 3), [Promote(D2)]),
    "the new MaxScale bounds it": (surging(8, 2, trial=newdeploy(2, most=2)), [Promote(newdeploy(2, most=2))]),
    "no surge worker has come for long": (surging(3, 1, SURGE_SECONDS), [Promote(D2)]),
    "but one is loading": (surging(2, 1, SURGE_SECONDS, starts=[Start(D2, True, "t")]), []),
    "a surge worker has failed": (surging(3, 1, **backing_off(D2, 1)), [Promote(D2)]),
    # Preloading.
    "a worker reports heavy libraries": (state(V1, preloadable=True), [MarkPreloadable(V1.revision), Preload(V1)]),
    "that worker has been retired": (state(V1, preloadable_revision=V1.revision, preloaded=V1), []),
    "the next revision is light": (
        state(V2, preloadable=False, preloadable_revision=V1.revision, preloaded=V1),
        [MarkPreloadable(""), Preload(None)],
    ),
    "its pool is refused": (state(V1, preloadable=True, preloaded=V1, pool_refused=True), [Preload(None)]),
}


@pytest.mark.parametrize(("snapshot", "expected"), DECISIONS.values(), ids=DECISIONS)
def test_decide(snapshot, expected):
    assert decide(snapshot, NOW) == expected


RETAINS = revision(retainPods=1)
KNOWN = {V1.inputs.digest: V1.inputs}
IDLE_TIMEOUTS = {
    "pooled workers": (state(V1, running=instances(V1, "ab")), [IDLE, IDLE]),
    "the oldest is retained": (state(RETAINS, running=instances(RETAINS, "ab")), [None, IDLE]),
    "as are the provisioned": (state(V1, running=instances(V1, "abc"), provisioned=2), [None, None, IDLE]),
    "which keep old values until each has a successor": (
        state(NEW_VALUES, running=instances(V1, "ab") + instances(NEW_VALUES, "c"), provisioned=2),
        [IDLE, 0, None],
    ),
    "nothing serves": (state(None, running=instances(V1)), [0]),
    "the pool is refused": (state(V1, running=instances(V1), pool_refused=True), [0]),
    "which a Deployment outlasts": (state(D1, running=instances(D1), pool_refused=True), [IDLE]),
    "a worker on trial": (state(V1, V2, instances(V2)), [None]),
    "an earlier revision": (state(V2, running=instances(V1)), [0]),
    "old values, until new ones load": (state(NEW_VALUES, running=instances(V1)), [IDLE]),
    "and after": (state(NEW_VALUES, running=instances(V1) + instances(NEW_VALUES, "b")), [0, IDLE]),
    "new values fail": (state(NEW_VALUES, running=instances(V1), results=failed(V1), inputs=KNOWN), [IDLE]),
    "a deleted key fails": (state(KEY_DELETED, running=instances(V1), results=failed(V1), inputs=KNOWN), [0]),
    "a MinScale": (state(ALWAYS_ON, running=instances(ALWAYS_ON)), [None]),
    "a Deployment's only idle worker": (state(D1, running=instances(D1, idle=IDLE)), [IDLE + 1]),
    "a Deployment scales to zero": (state(D1, running=instances(D1, idle=IDLE), scaled_to_zero=True), [IDLE]),
    "a pod relieves one surge worker": (
        state(D1, running=instances(D1) + instances(D1, "st", surge=True), deployment_size=2),
        [IDLE, IDLE, 0],
    ),
}


@pytest.mark.parametrize(("snapshot", "expected"), IDLE_TIMEOUTS.values(), ids=IDLE_TIMEOUTS)
def test_idle_timeout(snapshot, expected):
    assert [idle_timeout(snapshot, each) for each in snapshot.serving] == expected


def applied(snapshot, action):
    """As the scaler would leave it."""
    match action:
        case Promote(plan):
            results = snapshot.results | {plan.revision: TrialResult(plan.inputs.digest)}
            change = {"assignment": Assignment(plan), "results": results}
        case StartWorker(plan, trial):
            change = {"starts": [*snapshot.starts, Start(plan, trial)]}
        case Specialize(empty, plan):
            change = {"starts": [*snapshot.starts, Start(plan, worker=empty.name)]}
        case CancelStart(start):
            assert not start.has_worker
            change = {"starts": [each for each in snapshot.starts if each is not start]}
        case Resize(groups):
            change = {"groups": groups}
        case Preload(plan):
            change = {"preloaded": plan}
        case MarkScaledToZero(value):
            change = {"scaled_to_zero": value}
        case MarkOffered(workers):
            change = {"offered": snapshot.offered | workers}
        case MarkPreloadable(name):
            change = {"preloadable_revision": name}
        case RetireIdle():
            change = {}
    return structs.replace(snapshot, **change)


def any_snapshot(chance):
    plans = chance.choice([[V1, V2, NEW_VALUES], [CAPPED, V2], [ONCE, NO_POOL], [D1, D2, ALWAYS_ON]])

    def some(items):
        return [each for each in items if chance.random() < 0.3]

    def rarely():
        return chance.random() < 0.2

    return state(
        chance.choice([None, *plans, *plans]),
        chance.choice([None, *plans]),
        [
            each
            for n, of in enumerate(plans)
            for each in some(instances(of, [f"{n}{letter}" for letter in "abcd"], idle=chance.choice([0, IDLE])))
        ],
        demand=some(report(chance.randint(1, 9), router=router) for router in "ab"),
        deferred=rarely(),
        error="no" * rarely(),
        starts=some(Start(of, rarely(), name) for of in plans for name in ("", "w")),
        results={of.revision: TrialResult(of.inputs.digest, "Failed" * rarely()) for of in plans if not rarely()},
        backoffs={of.identity: Backoff(1, NOW + chance.randint(-5, 5)) for of in some(plans)},
        last_loaded=NOW - chance.randint(0, 2 * SURGE_SECONDS),
        pool_has_spare=not rarely(),
        empty_workers=some(EMPTY),
        scaled_to_zero=rarely(),
        preloadable=chance.choice([None, True, False]),
    )


def test_actions_stay_within_bounds_and_reach_a_fixed_point():
    chance = random.Random(17)
    for _ in range(2000):
        snapshot = any_snapshot(chance)
        for _ in range(4):  # a promotion, the actions, and cancelling a start that a specialized worker made needless
            actions = decide(snapshot, NOW)
            assert all(each.when > NOW for each in actions if isinstance(each, WakeAt))
            if not (actions := [each for each in actions if not isinstance(each, WakeAt)]):
                break
            for action in actions:
                assert not (isinstance(action, StartWorker | Specialize) and snapshot.backing_off(action.plan, NOW))
                snapshot = applied(snapshot, action)
        assert not actions

        pending = [start for start in snapshot.starts if not start.has_worker]
        assert sum(start.trial for start in pending) <= MAX_SURGE_STARTS
        serving = snapshot.assignment.serving
        if serving and (count := sum(start.plan is serving and not start.trial for start in pending)):
            total = count + snapshot.loading(serving)
            assert total == 1 or snapshot.has_loaded(serving)
            assert total + len(snapshot.ready(serving)) <= serving.spec.function.max_workers
        if serving and serving.deployment and (floor := serving.spec.function.strategy.min_scale):
            assert snapshot.groups == sized(serving, floor)
