"""The fleet and its scalers, between a router's reports and scripted workers."""

import asyncio

import pytest

from fissile.base.tasks import running
from fissile.protocol.capacity import EndpointSet
from fissile.services.executor.scaling import fleet as fleet_module
from fissile.services.executor.scaling.base import Assignment
from fissile.services.executor.scaling.fleet import Fleet
from fissile.settings.executor import ExecutorSettings
from tests.executor.samples import function, plan, report
from tests.executor.scripted_workers import ScriptedWorkers
from tests.support.waiting import eventually

V1, V2 = plan(function(concurrency=1)), plan(function(concurrency=2))


@pytest.fixture
def workers():
    return ScriptedWorkers()


@pytest.fixture
async def fleet(workers, monkeypatch):
    monkeypatch.setattr(fleet_module, "HOLD_SECONDS", 60)
    fleet = Fleet(workers, ExecutorSettings(), lambda _namespace, _uid: True, lambda _uid: None)
    task = asyncio.create_task(fleet.run())
    yield fleet
    task.cancel()
    await asyncio.wait([task])


async def warm(fleet):
    fleet.scaler(V1.function).assign(Assignment(V1))
    (endpoint,) = (await fleet.report(report(1))).endpoints
    await fleet.report(report(0))
    return endpoint


async def test_a_report_waits_for_its_function_and_then_for_a_worker(fleet):
    held = asyncio.create_task(fleet.report(report(1)))
    await asyncio.sleep(0)
    fleet.scaler(V1.function).assign(Assignment(V1))
    assert [each.revision for each in (await held).endpoints] == [V1.revision]


async def test_a_report_with_no_waiting_call_is_not_held(fleet):
    assert await fleet.report(report(0)) == EndpointSet()


async def test_a_poll_that_times_out_tells_of_the_other_router(fleet, monkeypatch):
    endpoint = await warm(fleet)
    monkeypatch.setattr(fleet_module, "HOLD_SECONDS", 0)
    replies = [await fleet.report(report(1, known=[endpoint.worker], router=router)) for router in "ab"]
    assert replies == [EndpointSet(endpoints=(endpoint,), contended=contended) for contended in (False, True)]


async def test_code_that_does_not_load_fails_the_calls_and_is_tried_again_after_a_backoff(fleet, workers):
    workers.broken = lambda request: True
    scaler = fleet.scaler(V1.function)
    scaler.assign(Assignment(V1, V1))
    assert (await fleet.report(report(1))).failure == "SyntaxError: bad"
    workers.broken = lambda request: False
    await eventually(lambda: scaler.endpoints().endpoints, "the second try")


async def test_calls_move_to_a_revision_that_loads_and_the_old_worker_is_retired(fleet, workers):
    await warm(fleet)
    scaler = fleet.scaler(V1.function)
    scaler.assign(Assignment(V1, V2))
    await eventually(lambda: workers.loaded() == [V2.revision])
    assert scaler.assignment == Assignment(V2)


async def test_a_function_made_again_gets_a_new_scaler_and_none_of_the_old_workers(fleet, workers):
    await warm(fleet)
    assert fleet.scaler(function({"uid": "another"}).metadata).idle
    await eventually(lambda: not workers.loaded())


async def test_a_new_leader_adopts_a_loaded_worker(workers):
    def new_fleet():
        return Fleet(workers, ExecutorSettings(), lambda _namespace, _uid: False, lambda _uid: None)

    first = new_fleet()
    async with running({"fleet": first.run()}):
        endpoint = await warm(first)
        await eventually(lambda: any(each.revisions for each in workers.all()), "the claim")
    second = new_fleet()
    await second.instances.adopt()
    second.scaler(V1.function).assign(Assignment(V1))
    assert (await second.report(report(1))).endpoints == (endpoint,)
    assert workers.loaded() == [V1.revision]


async def test_the_oldest_workers_are_the_provisioned_ones(fleet):
    first, scaler = await warm(fleet), fleet.scaler(V2.function)

    def provisioned():
        return {each.worker.name for each in fleet.instances.of(scaler.owner) if scaler.is_provisioned(each)}

    scaler.assign(Assignment(V2, provisioned=1))
    (oldest,) = await eventually(provisioned)
    assert oldest != first.worker
    scaler.assign(Assignment(V2, provisioned=2))
    await eventually(lambda: len(provisioned()) == 2)
    scaler.assign(Assignment(V2, provisioned=1))
    assert provisioned() == {oldest}
    scaler.assign(Assignment(V2))
    assert not provisioned()
