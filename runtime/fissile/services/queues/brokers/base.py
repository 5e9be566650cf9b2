"""The interface that each message broker's adapter implements.

- A message that was received and not acknowledged comes again, here or to another consumer.
- Any error but one from `publish` or `backlog` ends the connection: the consumer closes the Broker and opens a new one.
- `receive` and `backlog` run beside the other methods, and `publish` beside itself.
"""

import asyncio
import ssl
import tempfile
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from fissile.services.queues.subscription import InvalidSpec, Subscription

T = TypeVar("T")

THREADS = 10
WAIT_SECONDS = 1
CONNECT_SECONDS = 10
PARTITION_WINDOW = 200

# Set in a consumer's task where some addresses are not for it. It is given each peer's, and raises TriggerError.
check_peer: ContextVar[Callable[[str], Awaitable[None]] | None] = ContextVar("check_peer", default=None)


@dataclass(eq=False, slots=True)
class Message:
    body: bytes
    receipt: Any  # the adapter's own
    headers: Sequence[tuple[str, bytes]] = ()
    key: bytes | None = None
    ordering_key: Hashable | None = None  # messages that share one are delivered one at a time, in order
    is_returnable: bool = True  # False where the broker may drop what is given back, so it is tried again in place
    is_revoked: bool = False  # set by the adapter once it has passed to another consumer
    id: str = ""  # the same for each delivery, where the broker has one
    calls: int = 0  # that may have run the function. Only SQS knows of those before this delivery


class Broker(ABC):
    """One connection to a broker, for one trigger."""

    # Such an adapter ignores `most`, and holds about PARTITION_WINDOW of each partition, so that none starves another.
    is_partitioned = False
    ack_interval_seconds = 0.02  # between two calls of `acknowledge`, so that one request stands for many messages
    backlog_omits_held = False  # the broker does not tell how many messages its consumers hold

    def __init__(self, subscription: Subscription) -> None:
        self.subscription = subscription
        self.lease_seconds: float = subscription.lease_seconds  # `open` may find that the broker gives less

    @abstractmethod
    async def open(self) -> None:
        """Whatever is published once this returns is received."""

    @abstractmethod
    async def receive(self, most: int) -> list[Message]:
        """Returns none after a few seconds without any."""

    @abstractmethod
    async def acknowledge(self, messages: Sequence[Message]) -> None:
        """Those that share an ordering key come in their order."""

    @abstractmethod
    async def extend(self, messages: Sequence[Message]) -> None:
        """Called three times per lease with all that are held, even if none is. Raises if the connection is lost."""

    @abstractmethod
    async def release(self, messages: Sequence[Message]) -> None:
        """Gives them back now, instead of when their lease ends."""

    async def backlog(self) -> int | None:
        """How many messages no consumer has acknowledged yet. None if the broker cannot tell."""
        return None

    async def unsubscribe(self) -> None:  # noqa: B027
        """For a broker that pushes. Called when a consumer stops, before it gives anything back, and perhaps again."""

    @abstractmethod
    async def publish(self, topic: str, body: bytes, headers: Mapping[str, str], key: bytes | None) -> None:
        """Returns once the broker has stored it."""

    @abstractmethod
    async def close(self) -> None:
        """Also after an `open` that failed."""


class ThreadedBroker(Broker):
    """A Broker on a blocking client. It has its own threads, as a long poll would hold one of the loop's few."""

    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription)
        self._threads = ThreadPoolExecutor(THREADS, f"queue {subscription.name}")

    async def in_thread(self, work: Callable[..., T], *arguments: Any, **named: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, partial(work, *arguments, **named))

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


@asynccontextmanager
async def broker_timeout(seconds: float) -> AsyncIterator[None]:
    """A timeout for each use of a Broker.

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


@contextmanager
def client_pair(subscription: Subscription) -> Iterator[str | None]:
    """A private file with `cert` and `key`, if there are any. OpenSSL takes them only from a file."""
    if not subscription.get("cert", "key"):
        yield None
        return
    with tempfile.NamedTemporaryFile("w") as pair:
        pair.write(f"{subscription.get('cert')}\n{subscription.get('key')}\n")
        pair.flush()
        yield pair.name


def tls_context(subscription: Subscription) -> ssl.SSLContext | None:
    """From the parameters `ca`, `cert`, `key` and `keyPassword`, which hold PEM text."""
    if not subscription.uses_tls:
        return None
    try:
        context = ssl.create_default_context(cadata=subscription.get("ca") or None)
        with client_pair(subscription) as pair:
            if pair:
                context.load_cert_chain(pair, password=lambda: subscription.get("keyPassword"))
    except (ssl.SSLError, TypeError, ValueError) as error:
        raise InvalidSpec(f"ca, cert and key must hold PEM text, and key must fit cert: {error}") from None
    return context
