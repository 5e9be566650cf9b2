"""A node's memory budget: its size, what a worker counts for, who gets room, and who makes it."""

import random
import resource
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from fissile.base.units import MIB
from fissile.workers.local.budget import limits
from fissile.workers.local.budget.eviction import Need, Occupant, decide
from fissile.workers.local.budget.limits import Budget
from fissile.workers.local.launch_spec import launch_spec_for
from fissile.workers.room import Wants
from tests.support.workers import PYTHON

GIB = 1024 * MIB
# By a function's letter: its calls wait, it is served elsewhere, or one of its workers is to be kept.
WANTS = {"w": Wants(called=True), "e": Wants(elsewhere=True), "k": Wants(kept=1)}


def worker(name, idle=0.0, state="loaded", size=1, **more):
    return Occupant(("default", name), size, state, "" if state == "spare" else name[0], idle, **more)


def busy(*names):
    return [worker(name) for name in names]


def first(size=1, waited=0.0, function="n"):
    return Need(function, size, "first", waited)


def outcome(occupants, needs, free=0, idle=None, reused=()):
    total = sum(each.size for each in occupants) + free
    admitted, evicted = decide(Budget(total, idle or 999), occupants, needs, defaultdict(Wants, WANTS), reused)
    return admitted, [each.key[1] for each, _ in evicted]


@pytest.mark.parametrize(
    ("occupants", "need", "evicted"),
    [
        pytest.param([worker("a", 1), worker("b", 9), worker("c", 5)], first(2), ["b", "c"], id="the longest idle"),
        pytest.param([worker("a", 0.1), worker("s", state="held")], first(), [], id="none that is about to work"),
        pytest.param([worker("w", 9)], first(), [], id="none of a function whose calls wait"),
        pytest.param([worker("a", 9), worker("b", state="leaving")], first(), [], id="none while room is coming"),
        pytest.param(busy("a1", "a2"), first(), [], id="no busy one at once"),
        pytest.param(busy("b1", "a1", "a2"), first(waited=1), ["a1"], id="the largest gives way"),
        pytest.param(busy("a1", "a2", "b"), first(2, waited=1), [], id="but not its last, nor in vain"),
        pytest.param(busy("a", "e"), first(waited=1), ["e"], id="unless it is served elsewhere"),
        pytest.param(busy("e", "a1", "a2"), first(waited=1), ["a1"], id="which still comes after the largest"),
        pytest.param(busy("a1", "a2"), first(waited=1, function="a"), ["a1"], id="a trial displaces its own"),
        pytest.param(busy("a1", "a2", "a3", "w"), Need("w", 1, "called", 1), ["a1"], id="shares become equal"),
        pytest.param(busy("a1", "a2", "w"), Need("w", 1, "called", 99), [], id="and do not swing"),
        pytest.param([worker("k", 99), *busy("a1", "a2")], first(waited=1), ["a1"], id="a kept one goes last"),
        pytest.param([worker("k", 99)], first(waited=1), ["k"], id="but locks nobody out"),
        pytest.param([worker("k", 99), worker("w")], Need("w", 1, "called", 99), [], id="not for a further worker"),
        pytest.param([worker("k1", 9), worker("k2", 1)], first(), ["k1"], id="one beyond those kept is like any"),
        pytest.param([worker("k", 99), worker("a", 5)], Need("n", 1, "ahead", 99), [], id="keeping starts no fight"),
        pytest.param([worker("a", 10)], Need("k", 1, "ahead"), ["a"], id="but gets what is long idle"),
        pytest.param([worker("a", age=6), worker("b", age=9)], first(waited=5), ["b"], id="last workers take turns"),
        pytest.param([worker("a", age=4)], first(waited=99), [], id="and each has its turn"),
    ],
)
def test_who_makes_room_on_a_full_node(occupants, need, evicted):
    assert outcome(occupants, [need]) == ([], evicted)


def test_a_spare_keeps_no_start_waiting_and_goes_before_an_idle_worker():
    occupants = [worker("a", 9), worker("s", state="spare")]
    assert outcome(occupants, [first()]) == ([0], [])
    assert outcome([*occupants, worker("n", state="held")], [], free=-1) == ([], ["s"])


@pytest.mark.parametrize(
    ("needs", "free", "admitted"),
    [
        pytest.param([Need("a", 1, "called", 9), first()], 1, [1], id="a first worker before a further one"),
        pytest.param([first(waited=0.1), first(waited=0.2, function="m")], 1, [1], id="in their order"),
        pytest.param([Need("k", 1, "ahead", 9), Need("a", 1, "called")], 1, [1], id="calls before what is kept"),
        pytest.param([Need(name, 1, "called") for name in "aaabbb"], 3, [3, 0, 4], id="the one with the least"),
        pytest.param([first(9, 0.5), first(function="m")], 1, [1], id="one that cannot fit blocks nobody"),
    ],
)
def test_who_gets_free_room(needs, free, admitted):
    assert outcome(busy("a"), needs, free) == (admitted, [])


def test_room_that_is_being_made_for_a_large_worker_goes_to_no_later_one():
    assert outcome([worker("a", state="leaving")], [first(2, 0.5), first(function="m")], free=1) == ([], [])


def test_workers_that_have_grown_beyond_the_budget_are_cut_back_to_one_of_each_function():
    assert outcome([*busy("a1", "a2", "b"), worker("c", 1)], [], free=-9) == ([], ["c", "a1"])


def test_idle_workers_are_held_to_their_share_however_much_is_free():
    small = [worker(f"a{number}", 10 + number) for number in range(17)]
    assert outcome(small, [], free=999, idle=16) == ([], ["a16"])
    assert outcome([worker("b", 1, size=500), *small], [], free=999, idle=16) == ([], ["a15", "a16"])
    forks = [each._replace(shared=1) for each in small]
    assert outcome(forks, [], free=999, idle=32) == ([], ["a16"])
    spared = [worker("k", 99), worker("w", 99), worker("r", 99), worker("u", 99, is_measured=False)]
    assert outcome([*spared, *small], [], free=999, idle=16, reused={"r"}) == ([], ["a16"])


def test_no_decision_admits_beyond_the_budget_or_evicts_twice():
    chance = random.Random(19)
    for _ in range(500):
        states, seconds = ["spare", "held", "leaving", *["loaded"] * 5], [0, 0.7, 3, 20]
        occupants = [
            worker(f"{chance.choice('abwek')}{n}", chance.choice(seconds), chance.choice(states), chance.randint(1, 4))
            for n in range(chance.randint(0, 9))
        ]
        needs = [
            Need(chance.choice("awkn"), chance.randint(1, 4), urgency, chance.choice(seconds))
            for urgency in chance.choices(["first", "called", "ahead"], k=chance.randint(0, 5))
        ]
        total = chance.randint(4, 25)
        admitted, evicted = decide(Budget(total, total), occupants, needs, defaultdict(Wants, WANTS))
        taken = sum(each.size for each in occupants if each.state != "spare")
        assert sum(needs[place].size for place in admitted) <= max(total - taken, 0)
        assert all(count == 1 for count in Counter(each for each, _ in evicted).values())
        assert all(each.state in ("spare", "loaded") for each, _ in evicted)


@pytest.mark.parametrize(
    ("machine", "given", "embedded", "runner"),
    [
        (24 * GIB, None, (12 * GIB, 2 * GIB), 24 * GIB - 24 * GIB // 10),
        (4 * GIB, None, (2 * GIB, GIB), 4 * GIB - 4 * GIB // 10),
        (GIB, None, (512 * MIB, 512 * MIB), 768 * MIB),
        (120 * GIB, None, (60 * GIB, 10 * GIB), 115 * GIB),
        (256 * MIB, None, (128 * MIB, 128 * MIB), 128 * MIB),
        (10 * GIB, GIB, (GIB, GIB), GIB),
        (10 * GIB, 99 * GIB, (9 * GIB, 9 * GIB), 9 * GIB),
    ],
)
def test_the_size_of_the_budget(machine, given, embedded, runner):
    assert limits.for_embedded_node(machine, given) == Budget(*embedded)
    assert limits.for_runner(machine, given) == Budget(runner, runner, reserves=True)


@pytest.mark.parametrize(
    ("template", "used", "embedded", "runner"),
    [
        pytest.param({}, 30, 30, 128, id="no limit"),
        pytest.param({}, 900, 900, 900, id="a model"),
        pytest.param({}, 9999, 3072, 3072, id="larger than the budget"),
        pytest.param({}, 0, 1, 128, id="their number has a bound too"),
        pytest.param({"resources": {"limits": {"memory": "200Mi"}}}, 5, 5, 200, id="a limit"),
        pytest.param({"image": "example.org/perl"}, 5, 128, 128, id="a container"),
    ],
)
def test_what_a_worker_counts_for(template, used, embedded, runner):
    spec = launch_spec_for(replace(PYTHON, **template), can_pin_cores=True)
    budgets = [Budget(4 * GIB, GIB, reserves) for reserves in (False, True)]
    assert [each.counted(spec, used * MIB) // MIB for each in budgets] == [embedded, runner]


@pytest.mark.parametrize(
    ("lines", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max\n", "a/memory.max": "1000\n", "a/b/pids.max": "160\n"}),
        ("4:memory:/not/mounted\n5:pids:/", {"memory/memory.limit_in_bytes": "1000\n", "pids/pids.max": "160\n"}),
    ],
)
def test_a_control_group_limits_the_memory_and_the_workers(tmp_path, lines, files):
    for name, text in (files | {"cgroup": f"2:cpu:/\n{lines}\n"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert limits.machine_bytes(tmp_path / "cgroup", tmp_path) == 1000
    assert limits.most_workers(tmp_path / "cgroup", tmp_path) == 10
    assert limits.machine_bytes(tmp_path / "none", tmp_path) > 100 * MIB


@pytest.mark.parametrize(("limit", "workers"), [(resource.RLIM_INFINITY, 4096), (1024, 64)])
def test_the_limits_of_the_process_bound_the_workers(tmp_path, monkeypatch, limit, workers):
    monkeypatch.setattr(resource, "getrlimit", lambda _kind: (limit, limit))
    assert limits.most_workers(tmp_path / "none", tmp_path) == workers
