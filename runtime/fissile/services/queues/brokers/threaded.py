"""What the adapters on blocking clients share."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from fissile.services.queues.brokers.base import Broker
from fissile.services.queues.subscription import Subscription

T = TypeVar("T")

THREADS = 10


class ThreadedBroker(Broker):
    """It has threads of its own, as a long poll would hold one of the few that the loop has."""

    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription)
        self._threads = ThreadPoolExecutor(THREADS, f"queue {subscription.name}")

    async def ask(self, work: Callable[..., T], *arguments: Any, **named: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, partial(work, *arguments, **named))

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
