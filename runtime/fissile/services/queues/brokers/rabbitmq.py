"""RabbitMQ, through aio-pika. A topic is a queue. The broker holds a message for as long as its channel lives.

A quorum queue counts how often a message has come back, and drops it at a limit that AMQP does not tell: 20 by default
since RabbitMQ 4. So a message that has come back once is exchanged for a copy, whose count starts again.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from urllib.parse import quote

import aio_pika
from aio_pika.abc import AbstractConnection, AbstractIncomingMessage
from aio_pika.exceptions import AMQPError, ChannelInvalidStateError, ChannelNotFoundEntity
from yarl import URL

from fissile.base.aio import move_on_after
from fissile.services.queues.brokers.base import CONNECT_SECONDS, WAIT_SECONDS, Broker, Message, as_headers, tls_context
from fissile.services.queues.subscription import InvalidSpec, Subscription

log = logging.getLogger(__name__)

_RETURNS = "x-delivery-count"
_NOT_COPIED = (_RETURNS, "x-acquired-count", "CC", "BCC")  # the last two would send the copy to further queues
# Not `user_id`, which the broker takes only from that user.
_PROPERTIES = (
    *("content_type", "content_encoding", "delivery_mode", "priority", "correlation_id", "reply_to"),
    *("expiration", "message_id", "timestamp", "type", "app_id"),
)


class RabbitMq(Broker):
    ack_interval_seconds = 0  # the broker sends the next message only after an acknowledgement
    backlog_omits_held = True

    def __init__(self, subscription: Subscription) -> None:
        super().__init__(subscription)
        self._connection: AbstractConnection | None = None
        self._arrived: asyncio.Queue[Message] = asyncio.Queue()
        self._is_subscribed = False

    async def open(self) -> None:
        subscription, url = self.subscription, self.subscription.amqp_url
        if not url.startswith(("amqp://", "amqps://")):
            raise InvalidSpec("host must be a URL such as amqp://USER:PASSWORD@HOST:5672/VHOST")
        self._connection = await aio_pika.connect(
            connection_url(subscription), ssl_context=tls_context(subscription), timeout=CONNECT_SECONDS
        )
        for name in filter(None, (subscription.topic, subscription.response_topic, subscription.error_topic)):
            await _ensure_queue(self._connection, name)
        self._channel = await self._connection.channel(on_return_raises=True)
        await self._channel.set_qos(prefetch_count=subscription.concurrency)
        # A channel of their own, as the broker closes one that may not publish, and takes back all that it holds.
        self._copies = await self._connection.channel(on_return_raises=True)
        self._queue = await self._channel.get_queue(subscription.topic)
        self._tag = await self._queue.consume(self._on_message)
        self._is_subscribed = True

    async def _on_message(self, received: AbstractIncomingMessage) -> None:
        has_come_back = bool(received.headers.get(_RETURNS))
        if has_come_back and await self._has_copied(received):
            await received.ack()
        else:
            headers = as_headers(received.headers)
            self._arrived.put_nowait(Message(received.body, received, headers, is_returnable=not has_come_back))

    async def _has_copied(self, received: AbstractIncomingMessage) -> bool:
        headers = {name: value for name, value in received.headers.items() if name not in _NOT_COPIED}
        properties = {name: getattr(received, name) for name in _PROPERTIES}
        copy = aio_pika.Message(received.body, headers=headers, **properties)
        try:
            await self._copies.default_exchange.publish(copy, self.subscription.topic, timeout=CONNECT_SECONDS)
        except (AMQPError, ChannelInvalidStateError, TimeoutError) as error:
            about = {"queue": self.subscription.topic, "error": type(error).__name__}
            log.warning("a message could not be queued again, and is held instead", extra=about)
            return False
        return True

    async def receive(self, most: int) -> list[Message]:
        await self.extend(())
        taken = []
        async with move_on_after(WAIT_SECONDS):
            taken.append(await self._arrived.get())
        taken += [self._arrived.get_nowait() for _ in range(min(most - len(taken), self._arrived.qsize()))]
        return taken

    async def acknowledge(self, messages: Sequence[Message]) -> None:
        for message in messages:
            await message.receipt.ack()

    async def extend(self, messages: Sequence[Message]) -> None:
        # Deleting a queue cancels its consumers, and leaves their channels open.
        tags = () if self._channel.is_closed else (await self._channel.get_underlay_channel()).consumers  # type: ignore[attr-defined]
        if self._is_subscribed and self._tag not in tags:
            raise ConnectionError("the broker ended the subscription")

    async def unsubscribe(self) -> None:
        """Or what is given back would come here again, and be counted twice."""
        if self._is_subscribed:
            self._is_subscribed = False
            await self._queue.cancel(self._tag)

    async def release(self, messages: Sequence[Message]) -> None:
        for message in messages:
            await message.receipt.reject(requeue=True)

    async def backlog(self) -> int | None:
        assert self._connection
        # A channel of its own, as the broker closes one that it refuses.
        async with self._connection.channel(publisher_confirms=False) as channel:
            queue = await channel.declare_queue(self.subscription.topic, passive=True)
            return queue.declaration_result.message_count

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
    url, get = URL(subscription.amqp_url), subscription.get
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
