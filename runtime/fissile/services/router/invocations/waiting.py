"""Long polls. A change that this router makes ends one at once, and another router's is found by asking again."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar

from fissile.base.aio import move_on_after
from fissile.base.retries import backoff

T = TypeVar("T")

MAX_WAITING = 2000  # beyond it, a poll is responded to at once
FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS = 0.05, 1


class LongPolls:
    def __init__(self, *, polls: bool) -> None:
        """Without `polls`, nobody else makes changes."""
        self._polls = polls
        self._waiting: dict[Hashable, set[asyncio.Event]] = {}
        self._count = 0
        self._is_stopping = False

    def notify(self, subject: Hashable) -> None:
        for event in self._waiting.get(subject, ()):
            event.set()

    def stop(self) -> None:
        """A router that drains must not wait for them."""
        self._is_stopping = True
        for subject in self._waiting:
            self.notify(subject)

    async def until(
        self, subject: Hashable, read: Callable[[], Awaitable[T]], is_done: Callable[[T], bool], seconds: float
    ) -> T:
        """What was read last."""
        if seconds <= 0 or self._count >= MAX_WAITING:
            return await read()
        deadline, event, reads = time.monotonic() + seconds, asyncio.Event(), 0
        self._waiting.setdefault(subject, set()).add(event)
        self._count += 1
        try:
            while not is_done(found := await read()) and (left := deadline - time.monotonic()) > 0:
                if self._is_stopping:
                    break
                reads += 1
                pause = backoff(reads, FIRST_POLL_SECONDS, LONGEST_POLL_SECONDS) if self._polls else left
                async with move_on_after(min(pause, left)):
                    await event.wait()
                event.clear()
            return found
        finally:
            self._count -= 1
            self._waiting[subject].discard(event)
            if not self._waiting[subject]:
                del self._waiting[subject]
