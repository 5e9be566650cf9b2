import asyncio
import inspect

import pytest

from fissile.base.retries import backoff
from fissile.base.tasks import Background, forever, run_together, running
from tests.support.waiting import eventually


async def fails():
    raise ValueError("broken")


async def returns():
    return


async def is_cancelled():
    asyncio.current_task().cancel()
    await forever()


async def lasts(ended):
    try:
        await forever()
    finally:
        await asyncio.sleep(0)
        ended.append(True)


@pytest.mark.parametrize(
    ("job", "error", "message"),
    [
        (fails, ValueError, "broken"),
        (returns, RuntimeError, "short stopped"),
        (is_cancelled, RuntimeError, "short stopped"),
    ],
)
async def test_when_one_loop_ends_the_others_have_ended_before_it_is_raised(job, error, message):
    ended = []
    with pytest.raises(error, match=message):
        await run_together({"long": lasts(ended), "short": job()})
    assert ended


async def test_a_loop_that_fails_interrupts_its_block():
    with pytest.raises(ValueError, match="broken"):
        async with running({"loop": fails()}):
            await forever()
    assert not asyncio.current_task().cancelling()


async def test_a_block_that_fails_ends_its_loops_and_raises_its_own_error():
    ended = []
    job = lasts(ended)
    with pytest.raises(ValueError, match="broken"):
        async with running({"loop": job}):
            await eventually(lambda: inspect.getcoroutinestate(job) == inspect.CORO_SUSPENDED)
            await fails()
    assert ended


async def test_a_block_that_never_waits_leaves_no_loop_unstarted():
    job = forever()
    async with running({"loop": job}):
        pass
    assert inspect.getcoroutinestate(job) == inspect.CORO_CLOSED


async def test_a_background_failure_is_logged_and_harms_no_other_task(caplog):
    background, ended = Background(), []
    async with running({"background": background.run()}):
        background.spawn("long", lasts(ended))
        background.spawn("short", fails())
        await eventually(lambda: [record.task for record in caplog.records] == ["short"])
        assert not ended
    assert ended


async def test_a_task_spawned_during_the_stop_is_not_left_behind():
    background, tasks, started = Background(), [], asyncio.Event()

    async def spawns_as_it_ends():
        try:
            started.set()
            await forever()
        finally:
            tasks.append(background.spawn("late", forever()))

    async with running({"background": background.run()}):
        background.spawn("first", spawns_as_it_ends())
        await started.wait()
        await asyncio.sleep(0)
    assert tasks[0].cancelled()


@pytest.mark.parametrize(("failures", "longest"), [(1, 0.1), (2, 0.2), (5, 1.6), (10, 30), (10**6, 30)])
def test_backoff_doubles_up_to_a_limit_with_jitter(failures, longest):
    pauses = {backoff(failures) for _ in range(20)}
    assert len(pauses) > 1
    assert all(longest * 0.79 <= pause <= longest for pause in pauses)
