"""asyncio primitives that the standard library lacks."""

import asyncio
import contextvars
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

T = TypeVar("T")


@asynccontextmanager
async def move_on_after(seconds: float | None) -> AsyncIterator[None]:
    """Cancels the block after that long, with no error."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            yield


async def in_daemon_thread(work: Callable[[], T]) -> T:
    """As `asyncio.to_thread`, but in a thread of its own, which the process does not wait for as it exits."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except Exception as error:
            result.set_exception(error)

    result.set_running_or_notify_cancel()
    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return await asyncio.wrap_future(result)


class Signal:
    """Wakes every task that is waiting now. Unlike an Event it does not stay set, so check the state, then wait."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify(self) -> None:
        event, self._event = self._event, asyncio.Event()
        event.set()

    def next(self) -> asyncio.Event:
        """Set by the next `notify`. Take it before an await, so that a notification during that is not missed."""
        return self._event

    async def wait(self) -> None:
        await self._event.wait()

    async def wait_for(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._event.wait()


class Deadline:
    """A timer that calls back once, at the earliest of the times that it was set to."""

    __slots__ = ("_callback", "_handle", "when")

    def __init__(self, callback: Callable[[], object]) -> None:
        self._callback = callback
        self._handle: asyncio.Handle | None = None
        # By the loop's clock, or None if unset. uvloop's handle for a time that has passed has no `when()`.
        self.when: float | None = None

    def at(self, when: float) -> None:
        if self.when is None or when < self.when:
            self.cancel()
            self.when, self._handle = when, asyncio.get_running_loop().call_at(when, self._expire)

    def after(self, seconds: float) -> None:
        self.at(asyncio.get_running_loop().time() + seconds)

    def cancel(self) -> None:
        if self._handle:
            self._handle.cancel()
        self.when = self._handle = None

    def _expire(self) -> None:
        self.when = self._handle = None
        self._callback()
