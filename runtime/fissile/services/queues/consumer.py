"""A queue trigger's consumer: receives, delivers and acknowledges messages, whatever the broker.

- A message is acknowledged only after `MessageProcessor.process` has said so, and in order for each ordering key.
- A bounded number is held, and their leases are extended for as long as they are.
- When the connection fails, all that is held is forgotten: the broker will give it out again.
- On stop no new call starts, open ones get the drain time, and the rest is given back.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import NoReturn

from fissile.auth.keys import Keyring
from fissile.base.aio import Signal, move_on_after
from fissile.base.retries import backoff
from fissile.dispatch.client import RouterClient
from fissile.dispatch.dispatcher import Dispatcher
from fissile.services.queues.activity import Report
from fissile.services.queues.brokers import adapter_for
from fissile.services.queues.brokers.base import Broker, Message, broker_timeout
from fissile.services.queues.health import Health
from fissile.services.queues.processor import MessageProcessor, describe_error
from fissile.services.queues.subscription import Subscription, TriggerError

log = logging.getLogger(__name__)

BROKER_SECONDS = 90  # for any one thing that is asked of the broker; joining a Kafka group takes the longest
CLOSE_SECONDS = 4
MEASURE_SECONDS = 3  # how long a report waits for the backlog
MEASURE_GAP_SECONDS = 0.5  # whoever reaches a pod can ask for it
MAX_PREFETCH = 200  # beyond twice the concurrency, and only while calls are that quick
MAX_UNACKNOWLEDGED = 1000


class Consumer:
    def __init__(
        self,
        subscription: Subscription,
        client: RouterClient,
        keys: Keyring,
        drain_seconds: float,
        on_change: Callable[[], None] = lambda: None,
    ) -> None:
        self.subscription = subscription
        self.health = Health(subscription, on_change)
        self._drain_seconds = drain_seconds
        self._stopping = asyncio.Event()
        self._processor = MessageProcessor(subscription, Dispatcher(client), keys, self.health, self._stopping)
        self._connection: _Connection | None = None

    def stop(self) -> None:
        self._stopping.set()

    async def report(self, *, with_backlog: bool) -> Report:
        connection = self._connection
        backlog = await connection.backlog() if connection and with_backlog else None
        return self.health.report(backlog, connection.uncounted if connection else 0)

    async def run(self) -> None:
        """Returns after `stop`, once it has drained."""
        work = asyncio.create_task(self._keep_connected(), name=f"consume {self.subscription.name}")
        try:
            await self._stopping.wait()
            if self._connection:
                await self._connection.drain(self._drain_seconds)
        finally:
            work.cancel()
            await asyncio.wait([work])

    async def _keep_connected(self) -> None:
        failures = 0
        while not self._stopping.is_set():
            began = time.monotonic()
            try:
                await self._connect_and_consume()
            except* Exception as errors:
                error = errors.exceptions[0]
                if isinstance(error, TriggerError):
                    self.health.set_ready(False, error.reason, str(error))
                else:
                    self.health.set_ready(False, "BrokerFailed", describe_error(error))
            failures = 1 if time.monotonic() - began > 60 else failures + 1
            await asyncio.sleep(backoff(failures, first=0.25, longest=10))

    async def _connect_and_consume(self) -> None:
        broker = (await asyncio.to_thread(adapter_for, self.subscription.type))(self.subscription)
        try:
            async with broker_timeout(BROKER_SECONDS):
                await broker.open()
            self.health.set_ready(True, "Consuming")
            self._connection = _Connection(broker, self._processor, self.health, self._stopping)
            await self._connection.run()
        finally:
            self._connection, self.health.held = None, 0
            with suppress(Exception):
                async with broker_timeout(CLOSE_SECONDS):
                    await broker.close()


class _Connection:
    """The messages held on one connection to the broker, and the tasks that work on them."""

    def __init__(self, broker: Broker, processor: MessageProcessor, health: Health, stopping: asyncio.Event) -> None:
        self._broker, self._processor, self._health, self._stopping = broker, processor, health, stopping
        self._min_window = 2 * broker.subscription.concurrency  # so that a freed slot need not wait for the broker
        self._window = self._min_window
        self._unfinished = 0
        self._held: dict[Message, None] = {}
        self._by_key: dict[Hashable, deque[Message]] = {}
        self._delivered: list[Message] = []
        self._undelivered: list[Message] = []
        self._room_freed, self._finished = Signal(), Signal()
        self._backlog: int | None = None
        self._backlog_wanted, self._measured = asyncio.Event(), Signal()
        self._tasks = asyncio.TaskGroup()
        self._is_receiving = self._is_alive = True

    async def run(self) -> None:
        try:
            async with self._tasks:
                self._tasks.create_task(self._receive(), name="receive")
                self._tasks.create_task(self._acknowledge(), name="acknowledge")
                self._tasks.create_task(self._extend(), name="extend leases")
                self._tasks.create_task(self._measure(), name="measure the backlog")
        finally:
            self._is_alive = False

    @property
    def uncounted(self) -> int:
        return len(self._held) if self._broker.backlog_omits_held else 0

    async def backlog(self) -> int | None:
        """A task of the connection asks: it has the consumer's `check_peer`, and our giving up cancels no request."""
        self._backlog_wanted.set()
        async with move_on_after(MEASURE_SECONDS):
            await self._measured.wait()
            return self._backlog
        return None

    async def drain(self, seconds: float) -> None:
        """A receive that is under way is awaited briefly, so that what it brings is given back."""
        began = time.monotonic()
        while self._is_alive and (waited := time.monotonic() - began) < seconds:
            if not self._held and (not self._is_receiving or waited > CLOSE_SECONDS):
                return
            await asyncio.sleep(0.02)

    async def _receive(self) -> None:
        while not self._stopping.is_set():
            room = self._room()
            if not room and not self._broker.is_partitioned:
                await self._room_freed.wait()
                continue
            async with broker_timeout(BROKER_SECONDS):
                messages = await self._broker.receive(room)
            for message in messages:
                self._held[message] = None
                key = message if message.ordering_key is None else message.ordering_key
                if key not in self._by_key:
                    self._by_key[key] = deque()
                    self._tasks.create_task(self._deliver(key), name="deliver")
                self._by_key[key].append(message)
            self._unfinished += len(messages)
            self._health.held = len(self._held)
        self._is_receiving = False

    def _room(self) -> int:
        room = self._window - self._unfinished
        # Until half is free every slot has work, and fewer, larger requests cost less.
        return room if room >= self._window // 2 and len(self._held) - self._unfinished < MAX_UNACKNOWLEDGED else 0

    async def _deliver(self, key: Hashable) -> None:
        waiting = self._by_key[key]
        while waiting:
            message = waiting.popleft()
            is_delivered = await self._processor.process(self._broker, message)
            if not (self._delivered or self._undelivered):
                self._finished.notify()
            (self._delivered if is_delivered else self._undelivered).append(message)
            self._unfinished -= 1
            if self._room():
                self._room_freed.notify()
        del self._by_key[key]

    async def _acknowledge(self) -> NoReturn:
        while True:
            await self._finished.wait_for(lambda: self._delivered or self._undelivered)
            delivered, undelivered = self._delivered, self._undelivered
            self._delivered, self._undelivered = [], []
            async with broker_timeout(BROKER_SECONDS):
                if self._stopping.is_set():
                    await self._broker.unsubscribe()
                if delivered:
                    await self._broker.acknowledge(delivered)
                if undelivered:
                    await self._broker.release(undelivered)
            for message in (*delivered, *undelivered):
                del self._held[message]
            self._health.held = len(self._held)
            # What ends within one gap shows the pace. Slow work stays with the broker, for other consumers.
            self._window = self._min_window + min(2 * max(len(delivered) - 1, 0), MAX_PREFETCH)
            self._room_freed.notify()
            if self._broker.ack_interval_seconds:
                await asyncio.sleep(self._broker.ack_interval_seconds)

    async def _measure(self) -> NoReturn:
        has_failed = False
        while True:
            await self._backlog_wanted.wait()
            try:
                async with broker_timeout(BROKER_SECONDS):
                    self._backlog, has_failed = await self._broker.backlog(), False
            except Exception as error:  # the credentials may allow consuming, and nothing else
                if not has_failed:
                    detail = self._broker.subscription.redacted(describe_error(error))
                    log.warning(
                        "the backlog is unknown", extra={"trigger": "/".join(self._health.key), "detail": detail}
                    )
                self._backlog, has_failed = None, True
            self._backlog_wanted.clear()
            self._measured.notify()
            await asyncio.sleep(MEASURE_GAP_SECONDS)

    async def _extend(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._broker.lease_seconds / 3)
            async with broker_timeout(BROKER_SECONDS):
                await self._broker.extend(list(self._held))
