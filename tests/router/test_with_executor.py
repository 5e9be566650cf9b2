"""Two routers, the real executor and real Python workers."""

import asyncio
import contextlib

import pytest

from fissile.agent.core import Agent
from fissile.base.tasks import run_together
from fissile.client import manifests
from fissile.client.packaging.archives import literal_of
from fissile.model.kinds import ENVIRONMENT, FUNCTION, PACKAGE
from fissile.services.executor import service
from fissile.settings.executor import ExecutorSettings
from fissile.settings.workers import WorkerSettings
from fissile.store.sqlite import SqliteStore
from fissile.workers.local.workers import LocalWorkers
from tests.support.routing import Site, function_spec
from tests.support.waiting import eventually

HANDLER = b"""
import time, uuid
from flask import request

WORKER, running = uuid.uuid4().hex, set()

def main():
    request.get_data()
    running.add(call := object())
    most, until = 0, time.monotonic() + float(request.args.get("seconds", 0))
    while most == 0 or time.monotonic() < until:
        most = max(most, len(running))
        time.sleep(0.005)
    running.discard(call)
    return {"worker": WORKER, "most": most}
"""


@pytest.fixture
async def site(tmp_path):
    async with contextlib.AsyncExitStack() as stack:
        store = await stack.enter_async_context(SqliteStore(tmp_path / "store.db"))
        workers = LocalWorkers(tmp_path, store)
        site = Site(tmp_path, stack, store, workers, None)
        context = site.context("executor")
        executor = service.run(context, ExecutorSettings(), WorkerSettings())
        jobs = {"shared": context.run(), "workers": workers.run(), "executor": executor}
        task = asyncio.create_task(run_together(jobs))
        stack.push_async_callback(asyncio.wait, [task])
        stack.callback(task.cancel)
        await eventually(context.all_ready.is_set, "the executor")
        site.capacity = context.capacity
        yield site


async def deploy(site, poolsize=1, **spec):
    environment = manifests.builtin_environment("python") | {"poolsize": poolsize}
    package = {"environment": manifests.reference("default", "python"), "deployment": literal_of(HANDLER)}
    await site.store.create(ENVIRONMENT, ENVIRONMENT.manifest("default", "python", spec=environment))
    await site.store.create(PACKAGE, PACKAGE.manifest("default", "hello", spec=package))
    function = FUNCTION.manifest("default", "hello", spec=function_spec("default", "hello", **spec))
    await site.seen(FUNCTION, await site.store.create(FUNCTION, function))
    await site.route("/hello")


def open_calls(site):
    """Of each worker that has code, the busiest first."""
    return sorted((agent.calls for agent in site.directory.agents.values() if agent.loaded), reverse=True)


def hold(site, router):
    """A call that runs for as long as its body is unfinished. Setting the event ends it."""
    finish = asyncio.Event()

    async def body():
        yield b"begun"
        await finish.wait()

    site.stack.callback(finish.set)
    return router.begin("/hello", data=body()), finish


async def test_requests_per_pod_and_concurrency_hold_across_two_routers_and_after_one_is_killed(site):
    first, second = await site.start_router(), await site.start_router()
    await deploy(site, requestsPerPod=2, concurrency=2)
    doomed = [hold(site, first) for _ in range(4)]
    await eventually(lambda: open_calls(site) == [2, 2], "the first router's calls to fill two workers")
    doomed += [hold(site, first) for _ in range(2)]
    waiting = [hold(site, second) for _ in range(6)]
    await first.holds(6)
    await second.holds(6)
    assert open_calls(site) == [2, 2]

    await first.kill()
    await asyncio.gather(*(call for call, _ in doomed), return_exceptions=True)
    for _, finish in waiting:
        finish.set()
    replies = [await call for call, _ in waiting]
    replies += await asyncio.gather(*(second.begin("/hello?seconds=0.05") for _ in range(12)))
    assert {reply.status for reply in replies} == {200}
    assert len({reply.json["worker"] for reply in replies}) <= 2
    assert max(reply.json["most"] for reply in replies) <= 2

    last = [hold(site, second) for _ in range(4)]
    await eventually(lambda: open_calls(site) == [2, 2], "every slot to be usable")
    for call, finish in last:
        finish.set()
        await call


async def test_a_cold_burst_over_two_routers_takes_no_more_workers_than_it_needs(site):
    routers = [await site.start_router(), await site.start_router()]
    await deploy(site, requestsPerPod=3)
    held = [hold(site, routers[number % 2]) for number in range(7)]
    await eventually(lambda: sum(open_calls(site)) == 7, "all seven calls to run")
    assert len(open_calls(site)) == 3
    for call, finish in held:
        finish.set()
        assert (await call).status == 200


async def test_each_once_only_call_gets_a_worker_of_its_own(site):
    routers = [await site.start_router(), await site.start_router()]
    await deploy(site, onceOnly=True)
    replies = [await routers[0].ask("/hello"), *await asyncio.gather(*(each.begin("/hello") for each in routers))]
    assert len({reply.json["worker"] for reply in replies}) == 3


async def test_a_cold_once_only_call_loads_one_worker_and_no_more(site, monkeypatch):
    router = await site.start_router()
    await deploy(site, poolsize=2, onceOnly=True)
    await router.ask("/hello")
    agents = site.directory.agents

    def spares():
        return [agent for agent in agents.values() if agent.listening and agent.accepting and not agent.loaded]

    await eventually(lambda: len(spares()) == len(agents) == 2, "a full pool and no other worker")
    loaded, specialize = [], Agent.specialize
    monkeypatch.setattr(Agent, "specialize", lambda agent, request: loaded.append(agent) or specialize(agent, request))
    assert (await router.ask("/hello")).status == 200
    await eventually(lambda: len(spares()) == len(agents) == 2, "its worker to go")
    assert len(loaded) == 1


def test_fn_test_reaches_a_function_with_no_route_on_a_whole_node(node):
    node.function("quiet", "def main(): return 'heard'", route=False)
    assert "heard" in node.cli("fn", "test", "--name", "quiet").stdout
    assert node.call("/fission-function/quiet").status == 404
