import random
from collections import Counter

import pytest

from fissile.client import manifests
from fissile.model.kinds import CANARY, HTTP_TRIGGER
from fissile.model.resources.canary import Step, Tally
from fissile.services.canary import steps
from fissile.services.canary.counters import Readings, tally_in
from fissile.services.router.metrics import RouterMetrics

SPEC = {"trigger": "shop", "oldfunction": "old", "newfunction": "new", "weightincrement": 30, "duration": "1m"}


def canary(step=None, **spec):
    status = {"status": "pending", "release": "shop: old to new", "step": step} if step else {}
    return CANARY.parse(CANARY.manifest("team", "one", spec=SPEC | {"failurethreshold": 10} | spec, status=status))


def route(old=70, new=30):
    return HTTP_TRIGGER.parse({"metadata": {}, "spec": manifests.route({"old": old, "new": new}, "/shop")}).spec


def text(counts, subject=("team", "new", "/shop")):
    """As a real router writes it."""
    metrics = RouterMetrics()
    for status, count in counts.items():
        metrics.hold(subject)[b"GET"].to_head[status].counts[0] = count
    return "".join(metrics.render())


def counting(weight=30, tally=(0, 0), **routers):
    before = {name: Tally(calls=calls, failures=failures) for name, (calls, failures) in routers.items()}
    total = Tally(calls=tally[0], failures=tally[1])
    return Step(
        weight=weight,
        since=1000,
        tally=total,
        routers=before,
        counted="new-4xx-5xx GET /shop",
        old_routers=dict.fromkeys(routers, Tally()),
    )


def observe(step, now=1060, silent=(), **routers):
    texts = {name: text(counts) for name, counts in routers.items()} | dict.fromkeys(silent)
    return steps.observe(canary(step), route(), Readings(texts, silent), now)


def test_which_calls_count():
    counts = {200: 1, 404: 10, 499: 100, 504: 1000}
    others = [("other", "new", "/shop"), ("team", "old", "/shop"), ("team", "new", "/shop2"), ("team", "new", "")]
    everything = text(counts) + "".join(text({500: 5}, subject) for subject in others)
    assert tally_in(everything, "team", "new", "/shop", "5xx") == Tally(calls=1011, failures=1000)
    assert tally_in(everything, "team", "new", "/shop", "4xx-5xx") == Tally(calls=1111, failures=1110)
    compared = Tally(calls=1111, failures=1000, client_errors={"404": 10, "499": 100})
    assert tally_in(everything, "team", "new", "/shop", "new-4xx-5xx") == compared
    assert tally_in(everything, "team", "new", "/shop", "5xx", ["POST"]) == Tally()
    odd = ("team", "new", '/{a:\\d"} code="}')
    assert tally_in(text(counts, odd), *odd, "5xx").calls == 1011


@pytest.mark.parametrize(("old", "new", "weight"), [(100, 0, 30), (90, 10, 10), (1, 1, 50), (0, 100, 100), (0, 0, 30)])
def test_the_first_step(old, new, weight):
    assert steps.begin(canary(), {"old": old, "new": new}).step == Step(weight=weight)


ROWS = {
    "too early to judge": (30, 1059, {500: 9}, (30, "", "InProgress")),
    "no traffic": (30, 9999, {}, (30, "", "WaitingForTraffic")),
    "too few calls": (30, 9999, {200: 19}, (30, "", "WaitingForTraffic")),
    "too few to blame": (30, 9999, {500: 2}, (30, "", "WaitingForTraffic")),
    "few, and past saving": (30, 1060, {500: 3}, (0, "failed", "InProgress")),
    "4xx, with nothing to compare": (30, 1060, {200: 17, 400: 3}, (0, "failed", "InProgress")),
    "4xx, before the old function's first call": (50, 1060, {404: 4}, (50, "", "WaitingForTraffic")),
    "healthy": (30, 1060, {200: 20}, (60, "", "InProgress")),
    "10.9% is not over 10": (30, 1060, {200: 891, 500: 109}, (60, "", "InProgress")),
    "11% is": (30, 1060, {200: 89, 500: 11}, (0, "failed", "InProgress")),
    "reaching 100 is not the end": (90, 1060, {200: 20}, (100, "", "InProgress")),
    "the last step passes": (100, 1060, {200: 20}, (100, "succeeded", "InProgress")),
    "the last step fails": (100, 1060, {503: 20}, (0, "failed", "InProgress")),
}


@pytest.mark.parametrize(("weight", "now", "counts", "expected"), ROWS.values(), ids=ROWS)
def test_a_step(weight, now, counts, expected):
    report = observe(counting(weight), now, a=counts)
    assert (report.step.weight, report.step.verdict, report.reason) == expected


def release(old, new, calls, step=20):
    """Plays a whole canary, with `calls` in each interval. `old` and `new` give the status of each call."""
    rng, counts = random.Random(1), {"old": Counter(), "new": Counter()}
    now, at = 1000, Step(weight=step)
    while not at.verdict:
        assert now < 9000, at
        both = "".join(text(counts[name], ("team", name, "/shop")) for name in counts)
        at = steps.observe(canary(at, weightincrement=step), route(), Readings({"a": both}), now).step
        for _ in range(calls if at.since else 0):
            name, answers = ("new", new) if rng.randrange(100) < at.weight else ("old", old)
            counts[name][rng.choice(answers)] += 1
        now += 60
    return at.verdict


@pytest.mark.parametrize("calls", [30, 1000])
@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ([200], [404], "failed"),
        ([200], [200, 200, 200, 400], "failed"),
        ([200], [200, 499], "failed"),
        ([200, 401], [200, 404], "failed"),
        ([200, 200, 200, 404], [200, 404, 404], "failed"),
        ([200, 500], [200, 500], "failed"),
        ([200, 404], [200, 404], "succeeded"),
        ([200, 400, 401, 404], [200, 400, 401, 404], "succeeded"),
        ([404], [404], "succeeded"),
        ([200, 404], [200], "succeeded"),
    ],
)
def test_a_release_is_blamed_only_for_the_4xx_that_it_adds(old, new, verdict, calls):
    assert release(old, new, calls) == verdict


def test_a_first_step_of_100_compares_with_what_the_old_function_gave_before():
    before = text({404: 50}, ("team", "old", "/shop"))
    step = steps.observe(canary(Step(weight=100)), route(), Readings({"a": before}), 1000).step
    assert observe(step, restarted={404: 20}).step.verdict == "succeeded"


def test_what_came_before_a_step_is_not_counted():
    assert observe(Step(weight=30), 1000, a={500: 7}).step == counting(a=(7, 7))
    assert observe(Step(weight=30), 1000, silent=("b",), a={500: 7}).step == Step(weight=30)


def test_counts_add_up_over_routers_that_stay_reset_come_go_and_fall_silent():
    before = counting(tally=(1000, 1), stays=(5, 1), resets=(50, 0), goes=(9, 9), quiet=(3, 3))
    now = {"stays": {200: 5, 500: 1}, "resets": {500: 10}, "comes": {200: 100}}
    after = counting(tally=(1111, 11), stays=(6, 1), resets=(10, 10), comes=(100, 0), quiet=(3, 3))
    assert observe(before, 1001, silent=("quiet",), **now).step == after


def test_a_silent_router_holds_up_a_step_but_not_a_rollback():
    assert observe(counting(), silent=("b",), a={200: 5}).reason == "WaitingForRouters"
    assert observe(counting(), silent=("b",), a={500: 5}).step.verdict == "failed"


def test_a_pass_that_was_cut_short_takes_no_step_twice():
    decided = canary(Step(weight=60))
    assert steps.weights_due(decided, route()) == {"old": 40, "new": 60}
    assert not steps.was_overruled(decided, route())
    assert steps.weights_due(decided, route(40, 60)) is None
