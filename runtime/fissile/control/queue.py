"""The work queue that drives a reconciler, with the semantics of client-go's rate-limited workqueue.

- A key that is added again while it waits runs once.
- A key is reconciled by one task at a time, and again if it was added meanwhile.
- A reconcile that raises is retried with backoff. One that returns seconds runs again then, unless sooner.
- Stopping loses no key: what was interrupted or delayed runs as soon as the queue runs again.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, NoReturn, TypeVar

from fissile.base.aio import Deadline
from fissile.base.retries import backoff
from fissile.base.tasks import run_together
from fissile.kube.errors import AlreadyExists, ApiError, Conflict, NotFound

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    def __init__(self, name: str, reconcile: Callable[[K], Awaitable[float | None]], concurrency: int = 4) -> None:
        self._name = name
        self._reconcile = reconcile
        self._concurrency = concurrency
        self._queue: asyncio.Queue[K] = asyncio.Queue()
        self._dirty: set[K] = set()  # still to be reconciled: in the queue, or added during their processing
        self._processing: set[K] = set()
        self._timers: dict[K, Deadline] = {}
        self._failures: dict[K, int] = {}

    def add(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._dirty:
            self._dirty.add(key)
            if key not in self._processing:
                self._queue.put_nowait(key)

    def add_after(self, key: K, seconds: float) -> None:
        if key not in self._dirty:
            self._timers.setdefault(key, Deadline(lambda: self.add(key))).after(seconds)

    async def run(self) -> NoReturn:
        try:
            await run_together({f"{self._name} {n}": self._work() for n in range(self._concurrency)})
        finally:
            unfinished = self._processing | self._timers.keys()
            self._dirty -= self._processing
            self._processing.clear()
            for key in unfinished:
                self.add(key)

    async def _work(self) -> NoReturn:
        while True:
            key = await self._queue.get()
            self._dirty.discard(key)
            self._processing.add(key)
            requeue_after = await self._process(key)
            self._processing.discard(key)
            if key in self._dirty:
                self._queue.put_nowait(key)
            elif requeue_after is not None:
                self.add_after(key, requeue_after)
            # A long queue of reconciles that never wait must not hold up the loop's other work.
            await asyncio.sleep(0)

    async def _process(self, key: K) -> float | None:
        try:
            requeue_after = await self._reconcile(key)
        except Exception as error:
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            # These three only mean that the cache was behind.
            stale = isinstance(error, Conflict | AlreadyExists | NotFound) and failures < 5
            log.log(
                logging.DEBUG if stale else logging.WARNING,
                "reconcile failed",
                exc_info=not isinstance(error, ApiError),
                extra={"queue": self._name, "key": key, "error": str(error)},
            )
            return backoff(failures, longest=15)
        self._failures.pop(key, None)
        return requeue_after
