"""Where calls go, and which runner gives up a worker for them."""

import random

import pytest

from fissile.multinode.balancer.placement import (
    RunnerCapacity,
    next_for_cores,
    ranked,
    served_elsewhere,
    shares,
    surplus_bytes,
)
from fissile.multinode.protocol import FunctionState, RunnerStatus
from fissile.protocol.capacity import WorkerAddress


def node(name, free=0, idle=0, workers=0, full=None, capacity=4):
    return RunnerCapacity(name, capacity, free, idle, workers, workers if full is None else full)


@pytest.mark.parametrize(
    ("nodes", "waiting", "extra", "expected"),
    [
        pytest.param([node("a", 4), node("b", 4)], 3, {}, {"a": 3}, id="the first has room for all"),
        pytest.param([node("a", 1, workers=3), node("b", 4)], 3, {}, {"a": 1, "b": 2}, id="the rest spill over"),
        pytest.param([node("a", 1), node("b", 1)], 9, {}, {"a": 1, "b": 1}, id="what fits nowhere waits"),
        pytest.param([node("a", 1), node("b", 4)], 9, {"slots": 5}, {"a": 5, "b": 4}, id="a worker takes its slots"),
        pytest.param([node("a", 4), node("b", 4)], 9, {"most": 2}, {"a": 2, "b": 2}, id="concurrency is per runner"),
        pytest.param([node("a", idle=4), node("b", 1)], 2, {}, {"a": 1, "b": 1}, id="free memory before eviction"),
        pytest.param([node("a", workers=2, full=0), node("b", 4)], 2, {}, {"a": 2}, id="starts under way count"),
        pytest.param([node("a", -1, workers=2, full=0), node("b", 4)], 2, {}, {"a": 1, "b": 1}, id="promised twice"),
        pytest.param([node("a", 4), node("b", 4)], 9, {"slots": 0}, {"a": 9}, id="unlimited slots need one worker"),
        pytest.param([node("a", workers=4), node("b")], 2, {}, {}, id="a slot will come free"),
        pytest.param([node("a"), node("b")], 2, {}, {"a": 1}, id="no slot will, so others must give way"),
        pytest.param([node("a", capacity=1), node("b")], 1, {"size": 2}, {"b": 1}, id="but where it fits"),
        pytest.param(
            [node("a"), node("b")], 1, {"surplus": {"a": 0, "b": 1}.get}, {"b": 1}, id="and where a worker can"
        ),
        pytest.param([node("a", 4)], 1, {"size": 5}, {"a": 1}, id="a runner says that it never fits"),
        pytest.param(
            [node("a", 9, workers=2)._replace(at_core_limit=True), node("b", 9)],
            5,
            {},
            {"a": 1, "b": 5},
            id="full cores",
        ),
        pytest.param([], 1, {}, {}, id="no runner"),
    ],
)
def test_shares(nodes, waiting, extra, expected):
    assert shares(nodes, waiting, **{"size": 1, "slots": 1, "most": None, "surplus": lambda _: 0} | extra) == expected


@pytest.mark.parametrize(
    ("situation", "at_core_limit", "busy", "most", "free", "expected"),
    [
        ("its runner's cores are full", True, 2.6, 9, 1, "b"),
        ("its runner has more", False, 2.6, 9, 1, None),
        ("its workers are enough", True, 2, 9, 1, None),
        ("it may have no more", True, 2.6, 2, 1, None),
        ("no other runner has room", True, 2.6, 9, 0, None),
    ],
)
def test_an_app_takes_on_another_runner_for_its_cores(situation, at_core_limit, busy, most, free, expected):
    nodes = [node("a", 9, workers=2)._replace(at_core_limit=at_core_limit), node("b", free)]
    assert next_for_cores(nodes, busy, 1, most) == expected


def test_surplus_is_not_asked_for_while_idle_workers_can_make_room():
    assert shares([node("a"), node("b", idle=1)], 1, size=1, slots=1, most=None, surplus=pytest.fail) == {"b": 1}


def test_shares_never_exceed_the_calls_or_a_runner_and_leave_no_room_unused():
    chance = random.Random(9)
    for _ in range(500):
        nodes = [node(str(n), chance.randint(0, 9), chance.randint(0, 9), chance.randint(1, 3)) for n in range(4)]
        waiting, size, slots = chance.randint(1, 60), chance.randint(1, 4), chance.randint(1, 3)
        given = shares(nodes, waiting, size=size, slots=slots, most=None, surplus=pytest.fail)
        fits = {each.runner: (each.free + each.idle) // size * slots for each in nodes}
        assert all(calls <= fits[runner] for runner, calls in given.items())
        assert sum(given.values()) == min(waiting, sum(fits.values()))


def test_the_warm_come_first_and_a_lost_runner_moves_only_its_own_functions():
    nodes = [node(name) for name in "abc"]
    first = {function: ranked(nodes, function)[0].runner for function in map(str, range(90))}
    assert set(first.values()) == set("abc")
    assert all(ranked(nodes[:2], function)[0].runner == was for function, was in first.items() if was != "c")
    assert all(ranked([*nodes, node("warm", workers=1)], function)[0].runner == "warm" for function in first)


def status(idle=0, starved=False, **workers):
    def state(count):
        endpoint = WorkerAddress(worker="w", address="", revision="r", slots=1, once_only=False)
        return FunctionState(key=("", ""), digest="", endpoints=(endpoint,) * count, worker_bytes=10, idle_bytes=idle)

    return RunnerStatus(runner="", starved=starved, functions={uid: state(count) for uid, count in workers.items()})


@pytest.mark.parametrize(
    ("here", "there", "elsewhere", "surplus"),
    [
        pytest.param(status(a=1, b=1), status(c=2), set(), 0, id="each is its function's last"),
        pytest.param(status(a=3), status(), set(), 20, id="all but one"),
        pytest.param(status(a=1, b=1), status(b=1), {"b"}, 10, id="the last here is not the last"),
        pytest.param(status(a=1), status(a=0), set(), 0, id="known there, but with no worker"),
        pytest.param(status(a=0), status(), set(), 0, id="none here"),
        pytest.param(status(a=2, idle=10), status(a=1), {"a"}, 10, id="the idle are counted apart"),
    ],
)
def test_surplus(here, there, elsewhere, surplus):
    statuses = {"here": here, "there": there}
    assert (served_elsewhere(statuses, "here"), surplus_bytes(statuses, "here")) == (elsewhere, surplus)


def test_runners_that_starve_at_once_leave_each_function_a_worker_and_no_more():
    chance = random.Random(9)
    for _ in range(500):
        starved = {name: chance.random() < 0.7 for name in chance.sample("abcd", 4)}
        serving = {name for name in starved if chance.random() < 0.6}
        statuses = {name: status(starved=starved[name], f=int(name in serving)) for name in starved}
        giving_way = {name for name in serving if starved[name] and "f" in served_elsewhere(statuses, name)}
        content = {name for name in serving if not starved[name]}
        assert len(serving - giving_way) == (len(content) or min(1, len(serving))), statuses
