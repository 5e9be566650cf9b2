"""A node with little memory, through its API and its router."""

import re

import pytest

from fissile.services.router.messages.failures import NO_ROOM
from tests.support.node import Node
from tests.support.site import Site, probe

BUDGET_MIB = 256
# With its server, three of these fit in the budget, and four do not.
LARGE = f"{probe()}\nHELD = b'x' * (48 << 20)\n"


@pytest.fixture(scope="module")
def small_node(tmp_path_factory):
    with Node(tmp_path_factory.mktemp("home"), arguments=["--memory-budget", f"{BUDGET_MIB}Mi"]) as running:
        yield running
    print(running.output())


@pytest.fixture
def site(small_node):
    with Site(small_node.api, [small_node.url]) as site:
        yield site


def metric(node, name):
    with node.api.open("GET", "/metrics", None, {}) as reply:
        return sum(map(float, re.findall(rf"^{name}(?:{{.*}})? (\S+)$", reply.read().decode(), re.MULTILINE)))


def test_idle_workers_make_room_least_recently_used_first_and_every_function_answers(small_node, site):
    env = site.environment()
    used = site.deploy(env, LARGE)
    its_worker, others = site.call(used)["worker"], {}
    for _ in range(5):
        with site.steady_calls(used):
            name = site.deploy(env, LARGE)
            others[name] = site.call(name)["worker"]
    assert site.call(used)["worker"] == its_worker
    site.until(lambda: sum(len(site.workers(name)) for name in others) <= 3, "the evicted workers to go")
    assert not site.workers(next(iter(others)))
    assert site.call(oldest := next(iter(others)))["worker"] != others[oldest]
    assert all(site.call(name) and site.holds(name, "Ready") for name in others)
    assert metric(small_node, "fissile_node_memory_budget_bytes") == BUDGET_MIB << 20
    assert metric(small_node, "fissile_node_evictions_total") >= 2


def test_a_function_that_fills_the_node_locks_out_no_other_and_no_deploy(small_node, site):
    env = site.environment()
    quiet, flood = site.deploy(env, LARGE), site.deploy(env, LARGE)
    with site.gate() as gate:
        replies = gate.send(flood, 30)
        site.until(lambda: metric(small_node, "fissile_node_waiting_starts") and not site.workers(quiet), "a full node")
        site.until(lambda: len(gate.holding()) >= 3, "the flood's workers")
        assert len(site.workers(flood)) <= 4

        # Its calls end slowly, so it always has some that wait.
        def has_a_worker(name):
            gate.holding()
            gate.release()
            replies.extend(gate.send(flood, max(30 - sum(not each.done() for each in replies), 0)))
            return site.workers(name)

        (call,) = gate.send(quiet)
        site.until(lambda: has_a_worker(quiet) or call.done(), "room for the other function")
        new = site.deploy(env, LARGE, wait=False)
        site.until(lambda: has_a_worker(new) or site.status(new).loaded_revision, "room for the deploy")
        answered, _ = gate.drain([call, *replies])
    assert {each.status_code for each in answered} == {200}
    assert site.loaded(new) and site.holds(flood, "Ready")
    assert not metric(small_node, "fission_function_cold_start_errors_total")


def test_a_call_that_finds_no_room_in_time_is_told_so_and_the_next_is_not_held_back(small_node, site):
    env = site.environment()
    name = site.deploy(env, LARGE, functionTimeout=3)
    busy = site.deploy(env, f"{probe()}\nHELD = b'x' * (190 << 20)\n")
    with site.gate() as gate:
        (held,) = gate.send(busy)
        gate.wait_for(1)
        site.until(lambda: not site.workers(name), "the idle worker to go")
        refused = site.get(name)
        assert (refused.status_code, refused.json()["error"]) == (503, NO_ROOM.message)
    assert held.result().status_code == 200
    assert site.call(name) and site.holds(name, "Ready")
    assert not metric(small_node, "fission_function_cold_start_errors_total")
