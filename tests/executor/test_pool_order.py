import asyncio

from fissile.services.executor.groups import Groups
from fissile.workers.base import Worker
from tests.executor.samples import function, plan


async def test_a_spare_goes_to_the_function_with_the_fewest_workers_and_to_trials_last():
    groups, pool = Groups(None, lambda *_: False, lambda _: None), plan(function()).pool
    held, served = {"flooded": 0, "quiet": 0, "on trial": 0}, []

    async def start(name):
        await groups.take(pool, trial=name == "on trial", rank=lambda: held[name])
        held[name] += 1
        served.append(name)

    starts = {asyncio.create_task(start(name)) for name in ["on trial", "flooded", "flooded", "flooded", "quiet"]}
    await asyncio.sleep(0)
    while starts:
        marks = {"namespace": pool.namespace, "group": pool.name, "version": pool.version, "owner_uid": ""}
        groups.worker_changed(
            Worker(name=str(len(starts)), claimed=False, address="a", ready=True, **marks), gone=False
        )
        _, starts = await asyncio.wait(starts, return_when=asyncio.FIRST_COMPLETED)
    assert served == ["flooded", "quiet", "flooded", "flooded", "on trial"]
