"""RabbitMQ, through aio-pika. A topic is a queue. The broker holds a message for as long as its channel lives."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote

import aio_pika
from aio_pika.abc import AbstractConnection, AbstractIncomingMessage
from aio_pika.exceptions import ChannelNotFoundEntity
from yarl import URL

from fissile.triggers.queues.brokers.base import CONNECT_SECONDS, WAIT_SECONDS, Broker, Message, as_headers
from fissile.triggers.queues.brokers.tls import tls_context
from fissile.triggers.queues.subscription import Subscription, Unusable


class RabbitMq(Broker):
    settle_gap_seconds = 0  # the broker sends the next message only after an acknowledgement

    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription)
        self._connection: AbstractConnection | None = None
        self._arrived: asyncio.Queue[AbstractIncomingMessage] = asyncio.Queue()

    async def open(self) -> None:
        subscription, url = self.subscription, self.subscription.get("host")
        if not url.startswith(("amqp://", "amqps://")):
            raise Unusable("InvalidSpec", "host must be a URL such as amqp://USER:PASSWORD@HOST:5672/VHOST")
        context = tls_context(subscription) if url.startswith("amqps") else None
        self._connection = await aio_pika.connect(
            connection_url(subscription), ssl_context=context, timeout=CONNECT_SECONDS
        )
        for name in filter(None, (subscription.topic, subscription.response_topic, subscription.error_topic)):
            await _ensure_queue(self._connection, name)
        self._channel = await self._connection.channel(on_return_raises=True)
        await self._channel.set_qos(prefetch_count=subscription.concurrency)
        queue = await self._channel.get_queue(subscription.topic)
        self._tag = await queue.consume(self._arrived.put)

    async def receive(self, most: int) -> list[Message]:
        await self.extend(())
        taken = []
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                taken.append(await self._arrived.get())
        taken += [self._arrived.get_nowait() for _ in range(min(most - len(taken), self._arrived.qsize()))]
        return [Message(each.body, each, as_headers(each.headers)) for each in taken]

    async def acknowledge(self, messages: Sequence[Message]) -> None:
        for message in messages:
            await message.receipt.ack()

    async def extend(self, messages: Sequence[Message]) -> None:
        # Deleting a queue cancels its consumers, and leaves their channels open.
        if self._channel.is_closed or self._tag not in (await self._channel.get_underlay_channel()).consumers:  # type: ignore[attr-defined]
            raise ConnectionError("the broker ended the subscription")

    async def release(self, messages: Sequence[Message]) -> None:
        for message in messages:
            await message.receipt.reject(requeue=True)

    async def publish(self, topic: str, body: bytes, headers: Mapping[str, str], key: bytes | None) -> None:
        message = aio_pika.Message(
            body,
            headers=dict(headers),
            content_type=headers.get("Content-Type"),
            delivery_mode=aio_pika.DeliveryMode.PERSISTENT,
        )
        await self._channel.default_exchange.publish(message, topic, mandatory=True)

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()


def connection_url(subscription: Subscription) -> URL:
    """As in KEDA's scaler, these parameters replace the parts of `host`, so that both reach one queue."""
    url, get = URL(subscription.get("host")), subscription.get
    if get("username") and get("password"):
        url = url.with_user(get("username")).with_password(get("password"))
    if vhost := get("vhostName"):
        url = url.with_path(f"/{quote(vhost, safe='')}", encoded=True).with_query(url.query)
    return url


async def _ensure_queue(connection: AbstractConnection, name: str) -> None:
    """One that exists keeps its own arguments, which a plain declaration would have to repeat."""
    try:
        async with connection.channel() as channel:
            await channel.declare_queue(name, passive=True)
    except ChannelNotFoundEntity:
        async with connection.channel() as channel:
            await channel.declare_queue(name, durable=True)
