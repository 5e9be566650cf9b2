"""Task supervision: every asyncio task has a name, and an owner that cancels it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine, Mapping
from contextlib import asynccontextmanager
from typing import Any, NoReturn

log = logging.getLogger(__name__)

Job = Coroutine[Any, Any, object]


async def run_together(jobs: Mapping[str, Job]) -> NoReturn:
    """Runs loops that are meant to last. When one ends, the others are cancelled and its error is raised."""
    tasks = [asyncio.create_task(job, name=name) for name, job in jobs.items()]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        first = done.pop()
        if not first.cancelled():
            first.result()
        raise RuntimeError(f"{first.get_name()} stopped")
    finally:
        await _cancel(tasks)


@asynccontextmanager
async def running(jobs: Mapping[str, Job]) -> AsyncIterator[None]:
    """Keeps the loops running for the length of the block, which is interrupted if one of them ends."""
    try:
        async with asyncio.TaskGroup() as group:
            task = group.create_task(run_together(jobs), name="+".join(jobs))
            yield
            task.cancel()
    except BaseExceptionGroup as errors:
        error = errors.exceptions[0]
        raise error from error.__cause__
    finally:
        for job in jobs.values():
            job.close()  # a block that never waits is over before they start


async def forever() -> NoReturn:
    while True:
        await asyncio.Event().wait()


class Background:
    """The owner of short tasks that nobody awaits. A failure is logged, and harms no other task."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[object]] = set()

    def spawn(self, name: str, job: Job) -> asyncio.Task[object]:
        task = asyncio.create_task(job, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def run(self) -> NoReturn:
        """Cancelling this cancels the tasks."""
        try:
            await forever()
        finally:
            # A task may spawn another as it ends.
            while self._tasks:
                await _cancel(list(self._tasks))
                self._tasks = {task for task in self._tasks if not task.done()}

    def _finished(self, task: asyncio.Task[object]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("task failed", exc_info=error, extra={"task": task.get_name()})


async def _cancel(tasks: list[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
