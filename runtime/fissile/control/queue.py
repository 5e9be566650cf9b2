"""The work queue that drives a reconciler.

- A key that is added again while it waits runs once.
- A key is given to one pass at a time, and runs again if it was added meanwhile.
- A pass that raises is retried with backoff. One that returns seconds runs again then, unless sooner.
- Stopping loses no key: what was cut short or put off runs as soon as the queue runs again.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, NoReturn, TypeVar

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
        self._line: asyncio.Queue[K] = asyncio.Queue()
        self._due: set[K] = set()
        self._active: set[K] = set()
        # With its due time, which uvloop's handle for a time that has come cannot tell.
        self._timers: dict[K, tuple[float, asyncio.Handle]] = {}
        self._failures: dict[K, int] = {}

    def add(self, key: K) -> None:
        self._cancel_timer(key)
        if key not in self._due:
            self._due.add(key)
            if key not in self._active:
                self._line.put_nowait(key)

    def add_after(self, key: K, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        when = loop.time() + seconds
        if key in self._due or (key in self._timers and self._timers[key][0] <= when):
            return
        self._cancel_timer(key)
        self._timers[key] = when, loop.call_later(seconds, self.add, key)

    async def run(self) -> NoReturn:
        try:
            await run_together({f"{self._name} {n}": self._work() for n in range(self._concurrency)})
        finally:
            unfinished = self._active | self._timers.keys()
            self._due -= self._active
            self._active.clear()
            for key in unfinished:
                self.add(key)

    def _cancel_timer(self, key: K) -> None:
        if key in self._timers:
            self._timers.pop(key)[1].cancel()

    async def _work(self) -> NoReturn:
        while True:
            key = await self._line.get()
            self._due.discard(key)
            self._active.add(key)
            again = await self._pass(key)
            self._active.discard(key)
            if key in self._due:
                self._line.put_nowait(key)
            elif again is not None:
                self.add_after(key, again)
            # A long line of passes that never wait must not hold up the loop's other work.
            await asyncio.sleep(0)

    async def _pass(self, key: K) -> float | None:
        try:
            again = await self._reconcile(key)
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
        return again
