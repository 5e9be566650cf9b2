import pytest

from fissile.canary import steps
from fissile.canary.counters import Readings, tally_in
from fissile.client import manifests
from fissile.model.kinds import CANARY, HTTP_TRIGGER
from fissile.model.resources.canary import Step, Tally
from fissile.router.meters import Meters

SPEC = {"trigger": "shop", "oldfunction": "old", "newfunction": "new", "weightincrement": 30, "duration": "1m"}


def canary(step=None, **spec):
    status = {"status": "pending", "release": "shop: old to new", "step": step} if step else {}
    return CANARY.parse(CANARY.manifest("team", "one", spec=SPEC | {"failurethreshold": 10} | spec, status=status))


def route(old=70, new=30):
    return HTTP_TRIGGER.parse({"metadata": {}, "spec": manifests.route({"old": old, "new": new}, "/shop")}).spec


def text(counts, subject=("team", "new", "/shop")):
    """As a real router writes it."""
    meters = Meters()
    for status, count in counts.items():
        meters.hold(subject)[b"GET"].to_head[status].counts[0] = count
    return "".join(meters.render())


def counting(weight=30, tally=(0, 0), **routers):
    before = {name: Tally(calls=calls, failures=failures) for name, (calls, failures) in routers.items()}
    total = Tally(calls=tally[0], failures=tally[1])
    return Step(weight=weight, since=1000, tally=total, routers=before, counted="5xx /shop")


def observe(step, now=1060, silent=(), **routers):
    texts = {name: text(counts) for name, counts in routers.items()} | dict.fromkeys(silent)
    return steps.observe(canary(step), route(), Readings(texts, silent), now)


def test_which_calls_count():
    counts = {200: 1, 404: 10, 499: 100, 504: 1000}
    others = [("other", "new", "/shop"), ("team", "old", "/shop"), ("team", "new", "/shop2"), ("team", "new", "")]
    everything = text(counts) + "".join(text({500: 5}, subject) for subject in others)
    assert tally_in(everything, "team", "new", "/shop", 500) == Tally(calls=1011, failures=1000)
    assert tally_in(everything, "team", "new", "/shop", 400) == Tally(calls=1111, failures=1110)
    odd = ("team", "new", '/{a:\\d"} code="}')
    assert tally_in(text(counts, odd), *odd, 500).calls == 1011


@pytest.mark.parametrize(("old", "new", "weight"), [(100, 0, 30), (90, 10, 10), (1, 1, 50), (0, 100, 100), (0, 0, 30)])
def test_the_first_step(old, new, weight):
    assert steps.begin(canary(), route(old, new)).step == Step(weight=weight)


ROWS = {
    "too early to judge": (30, 1059, {500: 9}, (30, "", "InProgress")),
    "no traffic": (30, 9999, {}, (30, "", "WaitingForTraffic")),
    "healthy": (30, 1060, {200: 1}, (60, "", "InProgress")),
    "10.9% is not over 10": (30, 1060, {200: 891, 500: 109}, (60, "", "InProgress")),
    "11% is": (30, 1060, {200: 89, 500: 11}, (0, "failed", "InProgress")),
    "reaching 100 is not the end": (90, 1060, {200: 1}, (100, "", "InProgress")),
    "the last step passes": (100, 1060, {200: 1}, (100, "succeeded", "InProgress")),
    "the last step fails": (100, 1060, {503: 1}, (0, "failed", "InProgress")),
}


@pytest.mark.parametrize(("weight", "now", "counts", "expected"), ROWS.values(), ids=ROWS)
def test_a_step(weight, now, counts, expected):
    report = observe(counting(weight), now, a=counts)
    assert (report.step.weight, report.step.verdict, report.reason) == expected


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
