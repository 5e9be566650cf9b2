"""The Broker seam.

- A message that was received and not acknowledged comes again, here or to another consumer.
- Any error but one from `publish` ends the connection: the core closes the Broker and opens a new one.
- `receive` runs beside the other methods, and `publish` beside itself.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping, Sequence
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from fissile.services.queues.subscription import Subscription

WAIT_SECONDS = 1
CONNECT_SECONDS = 10
PARTITION_WINDOW = 200

# Set in a consumer's task where some addresses are not for it. It is given each peer's, and raises Unusable.
check_peer: ContextVar[Callable[[str], Awaitable[None]] | None] = ContextVar("check_peer", default=None)


@dataclass(eq=False, slots=True)
class Message:
    body: bytes
    receipt: Any  # the adapter's own
    headers: Sequence[tuple[str, bytes]] = ()
    key: bytes | None = None
    lane: Hashable | None = None  # those of one lane are delivered one at a time, in order
    is_returnable: bool = True  # False where the broker may drop what is given back, so it is tried again in place
    is_revoked: bool = False  # set by the adapter once it is another consumer's


class Broker(ABC):
    # Such an adapter ignores `most`, and holds about PARTITION_WINDOW of each partition, so that none starves another.
    is_partitioned = False
    settle_gap_seconds = 0.02  # between two calls of `acknowledge`, so that one request stands for many messages

    def __init__(self, subscription: Subscription) -> None:
        self.subscription = subscription
        self.lease_seconds: float = subscription.lease_seconds  # `open` may find that the broker gives less

    @abstractmethod
    async def open(self) -> None:
        """Whatever is published once this returns is received."""

    @abstractmethod
    async def receive(self, most: int) -> list[Message]:
        """Gives none after a few seconds without any."""

    @abstractmethod
    async def acknowledge(self, messages: Sequence[Message]) -> None:
        """Those of a lane come in their order."""

    @abstractmethod
    async def extend(self, messages: Sequence[Message]) -> None:
        """Called three times per lease with all that are held, even if none is. Raises if the connection is lost."""

    @abstractmethod
    async def release(self, messages: Sequence[Message]) -> None:
        """Gives them back now, instead of when their lease ends."""

    async def unsubscribe(self) -> None:  # noqa: B027
        """Before a stopping consumer settles anything, and perhaps again. For a broker that pushes messages."""

    @abstractmethod
    async def publish(self, topic: str, body: bytes, headers: Mapping[str, str], key: bytes | None) -> None:
        """Returns once the broker has stored it."""

    @abstractmethod
    async def close(self) -> None:
        """Also after an `open` that failed."""


@asynccontextmanager
async def asking(seconds: float) -> AsyncIterator[None]:
    """Around each use of a Broker.

    A client that loses its connection cancels its own tasks, and that can leak out. It would end ours without a word.
    """
    task = asyncio.current_task()
    assert task
    before = task.cancelling()
    try:
        async with asyncio.timeout(seconds):
            yield
    except asyncio.CancelledError:
        if task.cancelling() > before:
            raise
        raise ConnectionError("the client gave up") from None


def as_headers(values: Mapping[str, object] | None) -> list[tuple[str, bytes]]:
    return [
        (name, bytes(value) if isinstance(value, bytes | bytearray) else str(value).encode(errors="replace"))
        for name, value in (values or {}).items()
    ]
