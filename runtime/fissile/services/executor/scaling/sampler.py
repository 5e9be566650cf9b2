"""Reads how much of the processors a function's workers use, for as long as its calls queue or overlap."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from fissile.base.aio import move_on_after
from fissile.base.tasks import Background
from fissile.protocol.agent import AgentControl, AgentUnreachable, Usage
from fissile.protocol.capacity import report_interval
from fissile.workers.base import Worker

SAMPLE_SIZE = 4
REPLY_SECONDS = 1.0


class Sampler:
    def __init__(
        self,
        background: Background,
        agent_of: Callable[[Worker], AgentControl],
        workers: Callable[[], Sequence[Worker]],
        on_sample: Callable[[Mapping[str, Usage | None]], None],
        on_end: Callable[[], None],
    ) -> None:
        """`workers` gives those to read, and none once the load has passed."""
        self._background, self._agent_of, self._workers, self._on_sample = background, agent_of, workers, on_sample
        self._on_end = on_end
        self._task: asyncio.Task[object] | None = None
        self._loop = asyncio.get_running_loop()
        self._began = 0.0
        self._woken = asyncio.Event()

    def wake(self, *, hurry: bool = False) -> None:
        """With `hurry`, the readings come as quickly as at the start of a load."""
        if self._task is None or self._task.done():
            if self._workers():
                self._began = self._loop.time()
                self._task = self._background.spawn("sample workers", self._run())
        elif hurry:
            self._began = self._loop.time()
            self._woken.set()

    async def _run(self) -> None:
        while workers := self._workers():
            usages = await asyncio.gather(*map(self._read, workers))
            self._on_sample({worker.name: usage for worker, usage in zip(workers, usages, strict=True)})
            await asyncio.sleep(report_interval(0))
            self._woken.clear()
            async with move_on_after(report_interval(self._loop.time() - self._began) - report_interval(0)):
                await self._woken.wait()
        self._on_end()

    async def _read(self, worker: Worker) -> Usage | None:
        try:
            async with asyncio.timeout(REPLY_SECONDS):
                return await self._agent_of(worker).usage()
        except (AgentUnreachable, TimeoutError):
            return None
